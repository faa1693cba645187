description: Fine-tuning that shrinks and perturbs the weights before each task.
methods: [shrink-perturb]
