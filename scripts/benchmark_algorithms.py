"""Each algorithm's training speed beside stock SB3's and SBX's, with the same hyperparameters, on one Linux core.

Each contestant runs in a process of its own. They take turns, and the median round counts.
Needs the `peers`, `mujoco` and `atari` extras.
"""

from statistics import median
from typing import Annotated, Any

import gymnasium as gym
import peers
import sb3_contrib
import stable_baselines3
import torch
import typer
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from timing import alone, on_one_core, steps_per_second

import clrl
from clrl.config.resolve import resolve_sequence
from clrl.envs.building import training_envs
from clrl.envs.making import make_env
from clrl.evaluation import find_facts
from clrl.experiment.machine import limited_threads, repeatable

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"
# So that no contestant is timed on cheaper, random steps.
STEADY = {"learning_starts": 0}
STEADY_DQN = STEADY | {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
SB3_PPO = {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4, "ent_coef": 0.0}
SB3_DQN = {"batch_size": 32, "gradient_steps": 1, "n_steps": 1, "target_update_interval": 10_000, "learning_rate": 1e-4}
SB3_SAC = {
    "batch_size": 256,
    "train_freq": 1,
    "gradient_steps": 1,
    "learning_rate": 3e-4,
    "policy_kwargs": {"net_arch": [256, 256]},
}
WORKLOADS = {
    "PPO on CartPole, clrl's defaults": ("CartPole-v1", {}),
    "PPO on CartPole, SB3's defaults": ("CartPole-v1", {"n_envs": 1, "hyperparameters": SB3_PPO}),
    "DQN on DoorKey-5x5, clrl's defaults": (DOOR_KEY, {"algorithm": "dqn", "hyperparameters": STEADY_DQN}),
    "DQN on DoorKey-5x5, SB3's defaults": (
        DOOR_KEY,
        {"algorithm": "dqn", "n_envs": 1, "hyperparameters": STEADY_DQN | SB3_DQN},
    ),
    "SAC on Pendulum, clrl's defaults": ("Pendulum-v1", {"algorithm": "sac", "hyperparameters": STEADY}),
    "SAC on Pendulum, SB3's defaults": (
        "Pendulum-v1",
        {"algorithm": "sac", "n_envs": 1, "hyperparameters": STEADY | SB3_SAC},
    ),
    "PPO on HalfCheetah, clrl's defaults": ("HalfCheetah-v5", {}),
    "SAC on HalfCheetah, clrl's defaults": ("HalfCheetah-v5", {"algorithm": "sac", "hyperparameters": STEADY}),
    "PPO on DoorKey-8x8 from pixels": ("MiniGrid-DoorKey-8x8-v0", {"pixels": True}),
    "PPO on Atari's Space Invaders": (resolve_sequence("atari").tasks[0], {}),
    "Recurrent PPO on DoorKey-5x5": (DOOR_KEY, {"algorithm": "recurrent-ppo"}),
}


def started(task: "str | clrl.Task", settings: dict[str, Any], device: str) -> "clrl.agents.Agent":
    sequence, config = clrl.Sequence(tasks=[task], steps=10**9), clrl.AgentConfig(**{"blank_inputs": True} | settings)
    facts, stretch = {sequence.names[0]: find_facts(sequence.tasks[0])}, sequence.stretches()[0]
    agent = clrl.agents.Agent(config, facts, 0, torch.device(device))
    envs = training_envs(sequence, stretch, agent.learner.adapters, agent.learner.config.n_envs, 0, 0)
    envs.reset()
    agent.start(stretch, envs)
    return agent


def chunk_steps(config: "clrl.AgentConfig") -> int:
    return config.n_envs * config.hyperparameters.n_steps if config.algorithm.endswith("ppo") else 256


def time_clrl(workload: str, device: str, seconds: float) -> float:
    return training_speed(started(*WORKLOADS[workload], device), seconds)


def training_speed(agent: "clrl.agents.Agent", seconds: float) -> float:
    def chunk() -> None:
        until = agent.learner.steps + chunk_steps(agent.learner.config)
        while agent.learner.steps < until:
            agent.learn_rollout()
        agent.learner.take_logged()

    with limited_threads(1), repeatable(agent.learner.device):
        return steps_per_second(chunk, chunk_steps(agent.learner.config), seconds)


def peer_arguments(config: "clrl.AgentConfig") -> dict[str, Any]:
    """The same hyperparameters. A schedule stays at its start, as clrl's does in so long a stretch."""
    given = config.hyperparameters.model_dump(exclude={"policy_kwargs"}, exclude_none=True)
    given = {key: value["start"] if isinstance(value, dict) else value for key, value in given.items()}
    return given | {"policy_kwargs": {"net_arch": config.hyperparameters.policy_kwargs.net_arch}}


def time_peer(library: str, workload: str, device: str, seconds: float) -> float:
    task, config = WORKLOADS[workload][0], started(*WORKLOADS[workload], "cpu").learner.config
    torch.distributions.Distribution.set_default_validate_args(False)

    def make() -> gym.Env:
        if config.pixels:
            return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make(task, disable_env_checker=True)))
        return peers.OneHotView(task) if task == DOOR_KEY else make_env(clrl.Task.model_validate(task))

    arguments, module = peer_arguments(config), stable_baselines3 if library == "SB3" else __import__("sbx")
    policy, envs = "MlpPolicy", DummyVecEnv([make] * config.n_envs)
    if len(envs.observation_space.shape) > 1:
        policy = "CnnPolicy"
        arguments["policy_kwargs"] |= {"activation_fn": torch.nn.ReLU} if library == "SB3" else {}
    if (library, config.algorithm) == ("SBX", "dqn"):
        del arguments["max_grad_norm"]  # It does not clip.
    if (library, config.algorithm) == ("SBX", "sac"):
        del arguments["target_update_interval"]  # It is always 1.
    if config.algorithm == "recurrent-ppo":
        # One LSTM for the actor and the critic, as in clrl.
        arguments["policy_kwargs"] |= {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
        model = sb3_contrib.RecurrentPPO("MlpLstmPolicy", envs, device=device, **arguments)
    else:
        model = getattr(module, config.algorithm.upper())(policy, envs, device=device, **arguments)
    model.set_logger(Logger(None, []))
    with limited_threads(1):
        steps = chunk_steps(config)
        return steps_per_second(lambda: model.learn(steps, reset_num_timesteps=False), steps, seconds)


def main(
    only: Annotated[str, typer.Option(help="Time the workloads whose names have this.")] = "",
    device: str = "cpu",
    sbx: bool = True,
    seconds: float = 4,
    rounds: int = 3,
) -> None:
    on_one_core()
    print("| Steps a second | clrl | SB3 | SBX | Times SB3's | Times SBX's |\n|---|---|---|---|---|---|")
    for workload in (name for name in WORKLOADS if only in name):
        libraries = ["SB3", "SBX"] if sbx and "Recurrent" not in workload else ["SB3"]
        timings = [(time_clrl,), *((time_peer, library) for library in libraries)]
        measured = [[alone(*timing, workload, device, seconds) for timing in timings] for _ in range(rounds)]
        ours, *theirs = map(median, zip(*measured, strict=True))
        blank = ["-"] * (2 - len(theirs))
        cells = [
            workload,
            *(f"{speed:,.0f}" for speed in (ours, *theirs)),
            *blank,
            *(f"{ours / speed:.1f}" for speed in theirs),
            *blank,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


if __name__ == "__main__":
    typer.run(main)
