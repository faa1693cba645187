description: Five fixed mazes, three times round.
steps: 750_000
cycles: 3
tasks:
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-111, levels: [111]}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-129, levels: [129]}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-112, levels: [112]}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-105, levels: [105]}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-155, levels: [155]}
