"""A batch of episodes of one task. Training and evaluation decide when each starts, and with what seed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from minigrid.minigrid_env import MiniGridEnv
from numba import njit

from clrl.envs.spaces import VIEW_CHANNELS, TaskSpaces, mission_in, seen_part
from clrl.errors import TrainingError, naming_environment


def is_patched(env: gym.Env) -> bool:
    """Whether one of its methods was replaced on the object itself."""
    return any(callable(getattr(type(env), name, None)) for name in vars(env))


def not_finite(name: str) -> TrainingError:
    return TrainingError(f"{name} returned an observation or reward that is not finite")


@njit(cache=True)
def _add_rewards(
    rows: np.ndarray, rewards: np.ndarray, returns: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> bool:
    """Returns whether any of the episodes ended."""
    ended = False
    for row in rows:
        returns[row] += rewards[row]
        ended |= terminated[row] | truncated[row]
    return ended


class Simulator(ABC):
    """The arrays have one row per game, and each call overwrites the rows that it touches.

    `features` are the floats beside a picture, and `missions` hold for a whole episode.
    """

    has_infos = False

    def __init__(self, envs: list[gym.Env], size: int, spaces: TaskSpaces) -> None:
        self.envs, self.size, self.spaces = envs, size, spaces
        self.observations = np.zeros((size, *spaces.shape), spaces.observation_space.dtype)
        self.features = np.zeros((size, spaces.features), np.float32)
        self.missions = [""] * size
        self.rewards = np.zeros(size)
        self.returns = np.zeros(size)
        self.terminated = np.zeros(size, bool)
        self.truncated = np.zeros(size, bool)

    @abstractmethod
    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        """Begin episodes as `reset(seed=...)` would."""

    @abstractmethod
    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        """Take one action in each of `rows`, and return the rows whose episodes ended."""

    def _finish_step(self, rows: np.ndarray) -> list[int]:
        if not _add_rewards(rows, self.rewards, self.returns, self.terminated, self.truncated):
            return []
        return rows[(self.terminated | self.truncated)[rows]].tolist()

    def info(self, row: int) -> dict[str, Any]:
        """The environment's own `info` from the row's last step."""
        return {}

    def success(self, row: int) -> float | None:
        """Whether the row's episode was won, or None if the task does not say."""
        info = self.info(row)
        told = info.get("is_success", info.get("success"))
        if told is not None:
            return float(told)
        return float(self.returns[row] > 0) if isinstance(self.envs[0].unwrapped, MiniGridEnv) else None

    def close(self) -> None:
        for env in self.envs:
            env.close()


class Wrapping(Simulator):
    """Another simulator, changed. It has observations of its own, and shares all other arrays."""

    def __init__(self, inner: Simulator, spaces: TaskSpaces | None = None) -> None:
        super().__init__(inner.envs, inner.size, spaces or inner.spaces)
        self._inner, self.has_infos, self.missions = inner, inner.has_infos, inner.missions
        self.rewards, self.returns = inner.rewards, inner.returns
        self.terminated, self.truncated = inner.terminated, inner.truncated

    def info(self, row: int) -> dict[str, Any]:
        return self._inner.info(row)

    def close(self) -> None:
        self._inner.close()


class PlainSimulator(Simulator):
    """Runs environments as themselves."""

    has_infos = True

    def __init__(self, name: str, envs: list[gym.Env], spaces: TaskSpaces) -> None:
        super().__init__(envs, len(envs), spaces)
        self._name = name
        self._infos: list[dict[str, Any]] = [{} for _ in envs]

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        with naming_environment(self._name):
            for row, seed in zip(rows, seeds, strict=True):
                self._see(row, observation := self.envs[row].reset(seed=seed)[0])
                self.missions[row] = mission_in(observation)
                self.returns[row] = 0
        self._check()

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        if self.spaces.continuous:
            own = list(actions.astype(self.envs[0].action_space.dtype).reshape(-1, *self.envs[0].action_space.shape))  # type: ignore[misc]
        else:
            own = (actions + self.spaces.first_action).tolist()
        with naming_environment(self._name):
            for row, action in zip(rows.tolist(), own, strict=True):
                observation, reward, terminated, truncated, self._infos[row] = self.envs[row].step(action)
                self._see(row, observation)
                self.rewards[row], self.terminated[row], self.truncated[row] = reward, terminated, truncated
        self._check()
        return self._finish_step(rows)

    def _see(self, row: int, observation: Any) -> None:
        if self.spaces.parts:
            self.observations[row], self.features[row] = self.spaces.read(observation)
        else:
            self.observations[row] = seen_part(observation)

    def _check(self) -> None:
        floats = self.observations if self.spaces.observation == "vector" else self.features
        if not (np.isfinite(floats).all() and np.isfinite(self.rewards).all()):
            raise not_finite(self._name)
        if self.spaces.observation == "view" and (self.observations >= VIEW_CHANNELS).any():
            raise TrainingError(f"{self._name} returned an image that is not a symbolic MiniGrid view")

    def info(self, row: int) -> dict[str, Any]:
        return self._infos[row]
