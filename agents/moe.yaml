description: A new expert for each task, and a gate that runs the top two.
methods: [moe]
