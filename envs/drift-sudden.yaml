description: A stream with no boundaries told, whose task changes at once.
steps: 150_000
told: nothing
tasks: [MiniGrid-DoorKey-5x5-v0, MiniGrid-LavaGapS6-v0, MiniGrid-Unlock-v0]
