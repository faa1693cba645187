description: The classic tasks in episodes of 100 steps, as in Continual-Dreamer.
steps: 750_000
tasks:
  - id: MiniGrid-DoorKey-8x8-v0
    kwargs: {max_steps: 100}
  - id: MiniGrid-LavaCrossingS9N1-v0
    kwargs: {max_steps: 100}
  - id: MiniGrid-SimpleCrossingS9N1-v0
    kwargs: {max_steps: 100}
