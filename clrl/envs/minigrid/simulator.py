"""The simulator that steps MiniGrid in the kernels."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.envs.minigrid import kernels
from clrl.envs.minigrid.layouts import read_game, return_generator
from clrl.envs.simulator import Simulator
from clrl.envs.spaces import TaskSpaces


def _lay_out(env: Any, seed: int | None) -> tuple[np.ndarray, str]:
    # The kernels draw the first view, which is much of the cost of a reset.
    env.gen_obs = dict
    try:
        env.reset(seed=seed)
    finally:
        del env.gen_obs
    return read_game(env), env.mission


class CompiledSimulator(Simulator):
    """One real environment makes the layouts, and the `cached_layouts` most recently used are kept."""

    def __init__(self, env: gym.Env, size: int, spaces: TaskSpaces, cached_layouts: int) -> None:
        super().__init__([env], size, spaces)
        self._env, self._tells_mission = env.unwrapped, isinstance(env.observation_space, gym.spaces.Dict)
        self._layout = lru_cache(cached_layouts)(partial(_lay_out, self._env))
        self._games = np.tile(_lay_out(self._env, 0)[0], (size, 1))
        self._views = self.observations.reshape(size, -1)
        self._ended = np.zeros(size, np.int64)
        # A reset without a seed goes on with the row's generator, as a real environment's would.
        self._generators: list[np.random.Generator | int] = list(range(size))

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        for row, seed in zip(rows, seeds, strict=True):
            if seed is None:
                layout, mission = self._next_layout(row)
            else:
                (layout, mission), self._generators[row] = self._layout(seed), seed
            self.missions[row] = mission if self._tells_mission else ""
            kernels.begin(self._games, row, layout, self._views, self.returns)

    def _next_layout(self, row: int) -> tuple[np.ndarray, str]:
        generator = self._generators[row]
        if isinstance(generator, np.random.Generator):
            self._env.np_random = generator
        else:
            _lay_out(self._env, generator)
            self._generators[row] = self._env.np_random
        return_generator(self._games[row], self._env.np_random)
        return _lay_out(self._env, None)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        count = kernels.step(
            self._games,
            rows,
            actions,
            self._views,
            self.rewards,
            self.returns,
            self.terminated,
            self.truncated,
            self._ended,
        )
        return self._ended[:count].tolist() if count else []
