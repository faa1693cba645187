description: EWC with one decayed sum of Fisher information.
methods: [online-ewc]
