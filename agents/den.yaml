description: Retrains a few units, and grows when learning stalls.
methods: [den]
