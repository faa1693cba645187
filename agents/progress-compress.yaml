description: An active column learns each task, and is distilled into a protected base.
methods: [progress-compress]
