description: A key, lava and a wall. The first reward is hard to find.
steps: 750_000
tasks:
  - MiniGrid-DoorKey-8x8-v0
  - MiniGrid-LavaCrossingS9N1-v0
  - MiniGrid-SimpleCrossingS9N1-v0
