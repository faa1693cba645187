description: The agent to start with. Cloning, with a bonus for novelty.
methods:
  - clone: {strength: 0.3, batch_size: 128}
  - novelty
