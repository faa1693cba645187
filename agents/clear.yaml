description: Replays pieces of episodes with V-trace, and clones their policy and values.
methods: [clear]
