description: Three classic control tasks, each with other observations and actions.
steps: 200_000
tasks: [CartPole-v1, Acrobot-v1, MountainCar-v0]
