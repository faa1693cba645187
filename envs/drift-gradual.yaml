description: A stream with no boundaries told, in which episodes of the next task grow ever more common.
steps: 150_000
told: nothing
drift: gradual
tasks: [MiniGrid-DoorKey-5x5-v0, MiniGrid-LavaGapS6-v0, MiniGrid-Unlock-v0]
