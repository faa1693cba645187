description: Tasks that look the same and want different behaviour. No policy without a label can serve them all.
steps: 200_000
# Swapping only left and right would be no conflict: a policy that always turns the same way serves both.
tasks:
  - {id: MiniGrid-LavaGapS6-v0, name: lava}
  # The actions for left, right and forward move round by one place, and then by two.
  - {id: MiniGrid-LavaGapS6-v0, name: lava-rewired, actions: [2, 0, 1, 3, 4, 5, 6]}
  - {id: MiniGrid-LavaGapS6-v0, name: lava-rewired-again, actions: [1, 2, 0, 3, 4, 5, 6]}
  # What looks like lava is the goal, and the other way round.
  - {id: MiniGrid-LavaGapS6-v0, name: lava-disguised, looks: {goal: lava, lava: goal, green: red, red: green}}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: maze}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: maze-rewired, actions: [2, 0, 1, 3, 4, 5, 6]}
