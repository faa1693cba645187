description: CORA's six Atari games, once each, for 50 million frames a game. Needs the atari extra.
steps: 12_500_000
evaluation: {episodes: 10, curve_episodes: 4}
tasks:
  - &game
    id: ALE/SpaceInvaders-v5
    kwargs: {frameskip: 1, repeat_action_probability: 0, full_action_space: true}
    wrappers:
      - AtariPreprocessing
      - FrameStackObservation: {stack_size: 4}
  - {<<: *game, id: ALE/Krull-v5}
  - {<<: *game, id: ALE/BeamRider-v5}
  - {<<: *game, id: ALE/Hero-v5}
  - {<<: *game, id: ALE/StarGunner-v5}
  - {<<: *game, id: ALE/MsPacman-v5}
