description: Each task finds a path of modules by tournaments, and freezes it.
methods: [pathnet]
