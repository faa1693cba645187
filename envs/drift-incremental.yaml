description: A stream with no boundaries told, in which a room with a locked door grows and grows.
steps: 150_000
told: nothing
drift: incremental
tasks:
  - {id: MiniGrid-DoorKey-5x5-v0, name: size-5, kwargs: {size: 5}}
  - {id: MiniGrid-DoorKey-5x5-v0, name: size-8, kwargs: {size: 8}}
  - {id: MiniGrid-DoorKey-5x5-v0, name: size-11, kwargs: {size: 11}}
