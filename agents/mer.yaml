description: Replay, with Reptile steps.
methods: [mer]
