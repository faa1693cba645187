description: All tasks at once, for the same total steps.
methods: [multitask]
