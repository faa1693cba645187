description: An expert for each task, and autoencoders that pick one for each episode with no label.
methods: [expert-gate, novelty]
