description: The agent to start with. Cloning, with a bonus for novelty. It reads the label where tasks look alike.
task_input: auto
methods:
  - clone: {strength: 0.3, batch_size: 128}
  - novelty
