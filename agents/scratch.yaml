description: A fresh network for each task, all kept.
methods: [scratch]
