description: Fine-tuning that tries every action until a task starts to succeed.
methods: [loosen]
