description: Each task branches off a frozen trunk of the most similar one.
methods: [branch]
