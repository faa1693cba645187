description: Four small tasks, for a first run.
steps: 150_000
tasks:
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-LavaGapS6-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-MultiRoom-N2-S4-v0
