description: A pull toward earlier weights, by how much each lowered the loss.
methods: [si]
