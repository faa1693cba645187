description: The agent to start with. It is clone.
methods: [clone]
