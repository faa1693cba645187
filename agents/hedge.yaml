description: A head at every depth, mixed by Hedge weights.
methods: [hedge]
