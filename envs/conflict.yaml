description: Tasks that look the same and want different behaviour. No policy without a label can serve them all.
steps: 200_000
tasks:
  - {id: MiniGrid-LavaGapS6-v0, name: lava}
  # Left and right change places.
  - {id: MiniGrid-LavaGapS6-v0, name: lava-mirrored, actions: [1, 0, 2, 3, 4, 5, 6]}
  - {id: MiniGrid-DoorKey-5x5-v0, name: door}
  # Left moves forward, right turns left, forward turns right, and picking up changes places with opening.
  - {id: MiniGrid-DoorKey-5x5-v0, name: door-rewired, actions: [2, 0, 1, 5, 4, 3, 6]}
  # What looks like lava is the goal, and the other way round.
  - {id: MiniGrid-LavaGapS6-v0, name: lava-disguised, looks: {goal: lava, lava: goal, green: red, red: green}}
  - {id: MiniGrid-LavaGapS6-v0, name: lava-rewired, actions: [2, 0, 1, 3, 4, 5, 6]}
