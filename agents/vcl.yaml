description: Gaussian weights, with each posterior as the next prior.
methods: [vcl]
