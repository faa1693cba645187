description: Four tasks with little in common, six times over, to see whether an agent stays able to learn.
steps: 100_000
cycles: 6
tasks:
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-LavaGapS7-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-MultiRoom-N2-S4-v0
