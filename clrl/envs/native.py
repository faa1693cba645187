"""CartPole through Gymnasium's own vector environment, the only one that it has in NumPy."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv

from clrl.envs.simulator import Simulator
from clrl.envs.spaces import TaskSpaces


def is_native(env: Any) -> bool:
    """Whether the vector environment does exactly what this one does."""
    if type(env) is not gym.wrappers.TimeLimit:
        return False
    layers: list[Any] = [env, env.env]
    while type(layers[-1]) in (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker):
        layers.append(layers[-1].env)
    is_patched = any(callable(getattr(type(layer), name, None)) for layer in layers for name in vars(layer))
    return type(layers[-1]) is CartPoleEnv and env.render_mode is None and not is_patched


class NativeSimulator(Simulator):
    """The vector environment only steps. Its own resets come a step late and share one seed, so a single
    environment starts each episode, and lends its physics."""

    def __init__(self, env: Any, size: int, spaces: TaskSpaces) -> None:
        super().__init__([env], size, spaces)
        self._single = env.unwrapped
        self._vector: Any = CartPoleVectorEnv(size, env._max_episode_steps)
        physics = {name: value for name, value in vars(self._single).items() if np.isscalar(value)}
        vars(self._vector).update(physics)
        self._vector.reset(seed=0)
        self._generators = [np.random.default_rng(row) for row in range(size)]

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        for row, seed in zip(rows, seeds, strict=True):
            self._single.np_random = self._generators[row]
            self.observations[row] = self._single.reset(seed=seed)[0]
            self._generators[row] = self._single.np_random
            self._vector.state[:, row] = self._single.state
            self._vector.steps[row] = self.returns[row] = 0

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        vector = self._vector
        state, steps, pushes = vector.state, vector.steps.copy(), np.zeros(self.size, np.int64)
        pushes[rows], vector.prev_done[:] = actions, False
        outcome = vector.step(pushes)[:4]
        # Every row has moved, and only `rows` were meant to.
        state[:, rows], steps[rows] = vector.state[:, rows], vector.steps[rows]
        vector.state, vector.steps = state, steps
        for array, new in zip((self.observations, self.rewards, self.terminated, self.truncated), outcome, strict=True):
            array[rows] = new[rows]
        return self._finish_step(rows)
