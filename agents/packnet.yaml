description: Each task keeps the largest of the free weights.
methods: [packnet]
