description: Each task uses a random share of the units.
methods: [taskdrop]
