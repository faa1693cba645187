description: Pendulum with other gravities and masses.
steps: 20_000
tasks:
  - {id: Pendulum-v1, name: standard}
  - {id: Pendulum-v1, name: heavy, physics: {m: 1.5}}
  - {id: Pendulum-v1, name: low-gravity, physics: {g: 4}}
  - {id: Pendulum-v1, name: light, physics: {m: 0.3}}
