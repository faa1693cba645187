description: Keeps episodes' first states and actions, and regenerates the states between.
methods: [sler]
