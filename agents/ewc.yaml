description: A pull toward each earlier task's weights, by their Fisher information.
methods: [ewc]
