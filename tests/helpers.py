import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

import clrl
from clrl.agents import Agent, AgentConfig
from clrl.agents.registry import built_in
from clrl.config.resolve import resolve_agent
from clrl.envs.sequence import Sequence
from clrl.envs.vec import training_envs
from clrl.experiment import checkpoint
from clrl.experiment.stored import find_facts

ROOT = Path(__file__).parent.parent
EMPTY, DOOR_KEY, LAVA = "MiniGrid-Empty-Random-5x5-v0", "MiniGrid-DoorKey-5x5-v0", "MiniGrid-LavaGapS5-v0"
OBSTACLES = "MiniGrid-Dynamic-Obstacles-5x5-v0"
SMALL = {"n_envs": 8, "n_steps": 16, "batch_size": 64, "policy_kwargs.net_arch": [16]}
BRIEF = {"evaluation.episodes": 6, "evaluation.curve_points": 2, "evaluation.max_episode_steps": 40}


def brief_options(kind):
    """Options that cut a method's work at a boundary to a moment."""
    return {key: value for key, value in {"fit_steps": 5, "generated_states": 200}.items() if hasattr(kind, key)}


def quick(sequence=(EMPTY, DOOR_KEY), agent="finetune", out="run", steps=640, overrides=None, **options):
    """A run of a fraction of a second."""
    names = [name for method in resolve_agent(agent).methods if isinstance(method, dict) for name in method]
    briefly = {f"{name}.{key}": value for name in names for key, value in brief_options(built_in()[name]).items()}
    overrides = SMALL | BRIEF | briefly | (overrides or {})
    return clrl.train(sequence, agent, out=out, steps=steps, overrides=overrides, progress=False, **options)


def started(tasks=(EMPTY,), steps=2048, device="cpu", **settings):
    """An agent at the start of its first stretch, and the sequence."""
    sequence = Sequence(tasks=list(tasks), steps=steps)
    spaces = {task.label: find_facts(task) for task in sequence.distinct}
    agent = Agent(AgentConfig(**settings), spaces, 0, torch.device(device))
    start(agent, sequence, 0)
    return agent, sequence


def start(agent, sequence, index):
    stretch = agent.schedule(sequence.stretches())[index]
    envs = training_envs(sequence, stretch, agent.learner.config.n_envs, 0, index)
    envs.reset()
    agent.start(stretch, envs)


def finish(agent):
    while agent.learner.steps_left > 0:
        agent.learn_rollout()
    agent.end()


def final_state(run):
    """The agent in the run's last checkpoint, as bytes that are equal only if every bit of it is."""
    last = max(Path(run, "checkpoints").glob("*.safetensors"))
    return checkpoint.encode(checkpoint.read(last, torch.device("cpu"))["agent"])


def final_weights(run):
    return clrl.load(run, trust=True).learner.weights


def outcome(run):
    results = json.loads(Path(run, "results.json").read_text())
    del results["seconds"]
    return results, final_state(run)


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


class Corridor(gym.Env):
    """Walk right to be paid `prize`, after a random start. An episode is cut off after 12 steps."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(2)), 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.place / 4, self.steps / 12], np.float32)

    def step(self, action):
        self.place, self.steps = max(self.place + 2 * int(action) - 1, 0), self.steps + 1
        won = self.place == 4
        return self.observe(), self.prize * won, won, self.steps == 12, {"is_success": won}
