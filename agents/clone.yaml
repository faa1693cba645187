description: Rehearses the policy's own outputs on stored states of earlier tasks.
methods: [clone]
