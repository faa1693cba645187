description: Fine-tuning that recycles dormant units.
methods: [redo]
