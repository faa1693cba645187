"""Build a sequence and an agent from Python objects. An argument sets the steps per task."""

import sys

from minigrid.envs import DoorKeyEnv

import clrl
from clrl.agents.methods import EWC, Clone


def wider_room() -> DoorKeyEnv:
    return DoorKeyEnv(size=7)


sequence = clrl.Sequence(
    name="doors",
    steps=sys.argv[1] if len(sys.argv) > 1 else 200_000,
    tasks=[
        "MiniGrid-DoorKey-5x5-v0",
        clrl.Task(id="MiniGrid-SimpleCrossingS9N1-v0", name="one-maze", levels=[860]),
        wider_room,
    ],
)
agent = clrl.AgentConfig(name="both", methods=[Clone(memory=5000), EWC(strength=10)])
result = clrl.train(sequence, agent, reference=True)
print(dict(zip(result.tasks, result.scores[-1].round(2).tolist(), strict=True)))
print(f"learning transfer: {result.metrics['learning_transfer']:.2f}")
