"""Train two agents on a preset, then play an episode with one. An argument sets the steps per task."""

import sys

import gymnasium as gym

import clrl

steps = sys.argv[1] if len(sys.argv) > 1 else None
for agent in "finetune", "default":
    result = clrl.train("starter", agent, steps=steps)
    print(f"{agent}: final {result.metrics['final_performance']:.2f}, forgetting {result.metrics['forgetting']:.2f}")

task = result.tasks[0]
policy, env = clrl.load(result.path).policy(task), gym.make(task)
observation, _ = env.reset(seed=1)
state, total, over = None, 0.0, False
while not over:
    action, state = policy.predict(observation, state)
    observation, reward, terminated, truncated, _ = env.step(action)
    total, over = total + float(reward), terminated or truncated
print(f"One episode of {task} returned {total:.2f}")
