description: A new column for each task, which reads the earlier, frozen ones.
methods: [progressive]
