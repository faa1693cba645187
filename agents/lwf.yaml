description: Holds earlier heads' outputs on the new task's states, and stores none.
methods: [lwf]
