description: An even pull toward each earlier task's weights.
methods: [l2]
