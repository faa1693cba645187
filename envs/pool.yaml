description: The tasks of ladder as a pool. The agent picks each next one, and moves on once it has learned it or stalled.
order: learning-progress
move_on_at: 0.8
patience: 50_000
probe_steps: 1024
cycles: 2
steps: 500_000
tasks:
  - MiniGrid-DoorKey-5x5-v0
  - MiniGrid-DoorKey-6x6-v0
  - MiniGrid-DoorKey-8x8-v0
  - MiniGrid-Unlock-v0
  - MiniGrid-KeyCorridorS3R1-v0
  - MiniGrid-KeyCorridorS3R2-v0
  - MiniGrid-KeyCorridorS3R3-v0
  - MiniGrid-UnlockPickup-v0
  - MiniGrid-MultiRoom-N2-S4-v0
  - MiniGrid-MultiRoom-N4-S5-v1
  - MiniGrid-MultiRoom-N6-v0
  - MiniGrid-DoorKey-16x16-v0
