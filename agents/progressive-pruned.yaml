description: Progressive columns, shrunk by a group lasso.
methods: [progressive-pruned]
