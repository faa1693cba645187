description: Eight unlike tasks, each easy alone. It measures forgetting.
steps: 300_000
tasks:
  - MiniGrid-Empty-Random-6x6-v0
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-SimpleCrossingS9N1-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-LavaGapS7-v0
  - MiniGrid-KeyCorridorS3R1-v0
  - MiniGrid-MultiRoom-N2-S4-v0
  - MiniGrid-DoorKey-6x6-v0
