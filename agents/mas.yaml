description: A pull toward earlier weights, by how much each moves the outputs.
methods: [mas]
