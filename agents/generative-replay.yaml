description: Rehearses generated states of earlier tasks, and keeps no real one.
methods: [generative-replay]
