description: Fine-tuning from the earlier network that does best on the new task.
methods: [best-start]
