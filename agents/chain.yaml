description: One network, refitted after each task to the new policy and to its former self.
methods: [chain]
