description: Each task learns gates on the units, and freezes those that it uses.
methods: [hat]
