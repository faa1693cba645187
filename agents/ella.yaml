description: Each task's policy is a sparse mix of a shared basis.
methods: [ella]
