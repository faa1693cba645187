"""Other libraries on the reference workload, set up to be as fast as they can. Needs the `peers` extra."""

from typing import Any

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from timing import steps_per_second

N_ENVS = 64
ONE_HOT = gym.spaces.Box(0, 1, (7 * 7 * 20,), np.float32)
_CHANNEL_STARTS = np.add.outer(np.arange(1024 * 49) * 20, (0, 11, 17)).reshape(-1, 7, 7, 3)


def workload(n_envs: int = N_ENVS, width: int = 64) -> dict[str, Any]:
    """Four minibatches in a rollout at any size."""
    return {"n_steps": 32, "batch_size": 8 * n_envs, "n_epochs": 4, "policy_kwargs": {"net_arch": [width, width]}}


def one_hot(views: np.ndarray) -> np.ndarray:
    inputs = np.zeros((len(views), *ONE_HOT.shape), np.float32)
    inputs.reshape(-1)[_CHANNEL_STARTS[: len(views)] + views] = 1
    return inputs


def make_pool(task: str, n_envs: int = N_ENVS) -> Any:
    import envpool

    return envpool.make_gymnasium(task, num_envs=n_envs, num_threads=1)


class PoolVecEnv(VecEnv):
    """The least that SB3 needs around EnvPool. It skips `info` and final observations, in the peer's favour."""

    def __init__(self, task: str, n_envs: int = N_ENVS) -> None:
        self._pool, self._no_infos = make_pool(task, n_envs), [{}] * n_envs
        super().__init__(n_envs, ONE_HOT, gym.spaces.Discrete(self._pool.action_space.n))

    def reset(self) -> np.ndarray:
        observations, _ = self._pool.reset()
        return one_hot(observations["image"])

    def step(self, actions: np.ndarray) -> tuple:
        observations, rewards, *endings, _ = self._pool.step(actions.astype(np.int32))
        return one_hot(observations["image"]), rewards, np.logical_or(*endings), self._no_infos

    def _nothing(self, *args: Any, **kwargs: Any) -> list[None]:
        return [None] * self.num_envs

    step_async = step_wait = close = get_attr = set_attr = env_method = env_is_wrapped = _nothing


class OneHotView(gym.ObservationWrapper):
    def __init__(self, task: str) -> None:
        super().__init__(gym.make(task, disable_env_checker=True))
        self.observation_space = ONE_HOT

    def observation(self, observation: dict) -> np.ndarray:
        return one_hot(observation["image"][None])[0]


def _training(algorithm: Any, envs: VecEnv, seconds: float, width: int = 64) -> float:
    torch.distributions.Distribution.set_default_validate_args(False)
    torch.set_num_threads(1)
    model = algorithm("MlpPolicy", envs, device="cpu", **workload(envs.num_envs, width))
    chunk = max(4 * N_ENVS, envs.num_envs) * model.n_steps
    return steps_per_second(lambda: model.learn(chunk, reset_num_timesteps=False), chunk, seconds)


def sbx_on_envpool(task: str, seconds: float, n_envs: int = N_ENVS, width: int = 64) -> float:
    import sbx

    return _training(sbx.PPO, PoolVecEnv(task, n_envs), seconds, width)


def sb3_on_envpool(task: str, seconds: float) -> float:
    return _training(stable_baselines3.PPO, PoolVecEnv(task), seconds)


def sb3_on_minigrid(task: str, seconds: float) -> float:
    return _training(stable_baselines3.PPO, DummyVecEnv([lambda: OneHotView(task)] * N_ENVS), seconds)
