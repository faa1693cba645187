description: The tasks of cw10, twice. Needs the metaworld extra.
steps: 1_000_000
cycles: 2
evaluation: {episodes: 20, curve_episodes: 10}
tasks:
  - {id: ContinualWorld/hammer-v3, scored_by: success}
  - {id: ContinualWorld/push-wall-v3, scored_by: success}
  - {id: ContinualWorld/faucet-close-v3, scored_by: success}
  - {id: ContinualWorld/push-back-v3, scored_by: success}
  - {id: ContinualWorld/stick-pull-v3, scored_by: success}
  - {id: ContinualWorld/handle-press-side-v3, scored_by: success}
  - {id: ContinualWorld/push-v3, scored_by: success}
  - {id: ContinualWorld/shelf-place-v3, scored_by: success}
  - {id: ContinualWorld/window-close-v3, scored_by: success}
  - {id: ContinualWorld/peg-unplug-side-v3, scored_by: success}
