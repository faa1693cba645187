description: One network, with no protection.
methods: []
