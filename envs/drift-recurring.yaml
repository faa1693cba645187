description: A stream with no boundaries told, whose tasks come back.
steps: 150_000
cycles: 2
told: nothing
tasks: [MiniGrid-DoorKey-5x5-v0, MiniGrid-LavaGapS6-v0, MiniGrid-Unlock-v0]
