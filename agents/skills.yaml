description: Each task leaves a skill that later tasks' controllers can run.
methods: [skills]
