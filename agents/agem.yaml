description: Never steps against the gradient on stored states.
methods: [agem]
