description: CartPole with other pole lengths and gravities.
steps: 100_000
tasks:
  - {id: CartPole-v1, name: standard}
  - {id: CartPole-v1, name: short-pole, physics: {length: 0.1}}
  - {id: CartPole-v1, name: high-gravity, physics: {gravity: 40}}
  - {id: CartPole-v1, name: long-pole, physics: {length: 2.5}}
