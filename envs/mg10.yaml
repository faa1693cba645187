description: Five crossing tasks, on one fixed level and then on another.
steps: 256_000
tasks:
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-860, levels: [860]}
  - {id: MiniGrid-SimpleCrossingS9N2-v0, name: SimpleCrossingS9N2-860, levels: [860]}
  - {id: MiniGrid-SimpleCrossingS9N3-v0, name: SimpleCrossingS9N3-860, levels: [860]}
  - {id: MiniGrid-LavaCrossingS9N1-v0, name: LavaCrossingS9N1-860, levels: [860]}
  - {id: MiniGrid-LavaCrossingS9N2-v0, name: LavaCrossingS9N2-860, levels: [860]}
  - {id: MiniGrid-SimpleCrossingS9N1-v0, name: SimpleCrossingS9N1-861, levels: [861]}
  - {id: MiniGrid-SimpleCrossingS9N2-v0, name: SimpleCrossingS9N2-861, levels: [861]}
  - {id: MiniGrid-SimpleCrossingS9N3-v0, name: SimpleCrossingS9N3-861, levels: [861]}
  - {id: MiniGrid-LavaCrossingS9N1-v0, name: LavaCrossingS9N1-861, levels: [861]}
  - {id: MiniGrid-LavaCrossingS9N2-v0, name: LavaCrossingS9N2-861, levels: [861]}
