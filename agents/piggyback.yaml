description: Each task learns a mask over the first task's weights.
methods: [piggyback]
