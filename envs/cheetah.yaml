description: MuJoCo's HalfCheetah with other gravity, mass and friction. Needs the mujoco extra.
steps: 1_000_000
evaluation: {episodes: 10, curve_episodes: 4}
tasks:
  - {id: HalfCheetah-v5, name: standard}
  - {id: HalfCheetah-v5, name: low-gravity, physics: {model.opt.gravity: {times: 0.5}}}
  - id: HalfCheetah-v5
    name: heavy
    physics: {model.body_mass: {times: 1.5}, model.body_inertia: {times: 1.5}}
  - {id: HalfCheetah-v5, name: slippery, physics: {model.geom_friction: {times: 0.25}}}
