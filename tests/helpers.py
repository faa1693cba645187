import copy
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete

import clrl
from clrl.agents import Agent, AgentConfig
from clrl.agents.registry import built_in
from clrl.config.resolve import resolve_agent
from clrl.envs.building import training_envs
from clrl.envs.sequence import Sequence
from clrl.evaluation import find_facts
from clrl.experiment import checkpoint, loop

ROOT = Path(__file__).parent.parent
EMPTY, DOOR_KEY, LAVA = "MiniGrid-Empty-Random-5x5-v0", "MiniGrid-DoorKey-5x5-v0", "MiniGrid-LavaGapS5-v0"
OBSTACLES = "MiniGrid-Dynamic-Obstacles-5x5-v0"
SMALL = {"n_envs": 8, "n_steps": 16, "batch_size": 64, "policy_kwargs.net_arch": [16]}
SMALL_OFF_POLICY = {
    "n_envs": 8,
    "train_freq": 8,
    "gradient_steps": 2,
    "learning_starts": 64,
    "batch_size": 16,
    "policy_kwargs.net_arch": [16],
}
BRIEF = {"evaluation.episodes": 6, "evaluation.curve_points": 2, "evaluation.max_episode_steps": 40}


def small(algorithm):
    return SMALL if algorithm.endswith("ppo") else SMALL_OFF_POLICY


def brief_options(kind):
    """Options that cut a method's work at a boundary to a moment."""
    return {key: value for key, value in {"fit_steps": 5, "generated_states": 200}.items() if hasattr(kind, key)}


def quick(sequence=(EMPTY, DOOR_KEY), agent="finetune", out="run", steps=640, overrides=None, **options):
    """A run of a fraction of a second."""
    names = [name for method in resolve_agent(agent).methods if isinstance(method, dict) for name in method]
    briefly = {f"{name}.{key}": value for name in names for key, value in brief_options(built_in()[name]).items()}
    overrides = small((overrides or {}).get("algorithm", "ppo")) | BRIEF | briefly | (overrides or {})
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
    envs = training_envs(sequence, stretch, agent.learner.adapters, agent.learner.config.n_envs, 0, index)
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


class Toy(gym.Env):
    """Random observations from any space, and pay for the first action or for a large one. It keeps its actions."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.taken = copy.deepcopy(observation_space), action_space, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(action)
        self.steps += 1
        paid = action == self.action_space.start if isinstance(self.action_space, Discrete) else action.flat[0]
        return self.observation_space.sample(), float(paid), False, self.steps == 6, {}


def toy(name, observation_space, action_space):
    # On a busy machine, its steps are slow enough to be given workers, which take seconds to start.
    return clrl.Task(name=name, make=lambda: Toy(observation_space, action_space), score_range=(0, 6), workers=0)


def picture(*shape):
    return Box(0, 255, shape, np.uint8)


# For each kind of observation, those of two tasks that need padding to share an agent.
OBSERVATIONS = {
    "vector": (Box(-3, 3, (2,)), Dict(place=Discrete(3), speed=Box(0, 1, (2,)))),
    "picture": (picture(5, 5, 2), Dict(camera=picture(6, 6, 1), speed=Box(0, 1, (2,)))),
}
ACTIONS = {"discrete": (Discrete(3, start=-1), Discrete(2)), "continuous": (Box(-2, 4, (1,)), Box(-1, 1, (2,)))}
BACKENDS = {"discrete": ("ppo", "recurrent-ppo", "dqn"), "continuous": ("ppo", "recurrent-ppo", "sac")}
SETTINGS = [
    (algorithm, observations, actions)
    for observations in ("view", *OBSERVATIONS)
    for actions, algorithms in BACKENDS.items()
    for algorithm in algorithms
    if (observations, actions) != ("view", "continuous")
]


def unlike_tasks(observations, actions):
    if observations == "view":
        return [EMPTY, OBSTACLES]
    return list(map(toy, "ab", OBSERVATIONS[observations], ACTIONS[actions]))


def tiny(algorithm):
    """Overrides for `quick`."""
    sizes = {"policy_kwargs.lstm_hidden_size": 4, "policy_kwargs.features_extractor_kwargs.features_dim": 8}
    rollout = {"n_steps": 8, "n_epochs": 1} if algorithm.endswith("ppo") else {"learning_starts": 16}
    return {"algorithm": algorithm, "n_envs": 4, "batch_size": 16, "evaluation.curve_points": 0} | sizes | rollout


class Killed(BaseException):
    pass


def train_with_kills(monkeypatch, owner, name, every, **options):
    """Dies at every so many calls of `owner.name`, and starts again until the run is finished."""
    original, calls, deaths = getattr(owner, name), [], 0

    def mortal(*args, **kwargs):
        calls.append(None)
        if len(calls) % every == 0:
            raise Killed
        return original(*args, **kwargs)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(owner, name, mortal)
    while True:
        try:
            quick(out="killed", **options)
            return deaths
        except Killed:
            deaths += 1
            assert deaths < 50
