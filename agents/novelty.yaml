description: Fine-tuning with a fading bonus for new observations.
methods: [novelty]
