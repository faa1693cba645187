description: MinAtar's five games. Needs the minatar extra.
steps: 1_000_000
evaluation: {episodes: 32, curve_episodes: 8, max_episode_steps: 10_000}
tasks:
  - MinAtar/Breakout-v1
  - MinAtar/SpaceInvaders-v1
  - MinAtar/Freeway-v1
  - MinAtar/Asterix-v1
  - MinAtar/Seaquest-v1
