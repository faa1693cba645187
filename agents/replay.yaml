description: Rehearses stored states with the actions taken in them.
methods: [replay]
