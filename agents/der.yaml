description: Rehearses stored logits and actions.
methods: [der]
