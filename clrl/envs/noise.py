"""A task's `noise`, on any simulator. `returns` stay the true ones, and so do all scores.

Each episode draws from a generator of its own, seeded by its number, so it can be replayed.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit

from clrl.envs.seeds import NOISE_SHIFT
from clrl.envs.sequence import Noise
from clrl.envs.simulator import Simulator, Wrapping
from clrl.envs.spaces import TaskFacts
from clrl.errors import InputError

_U = np.uint64
# What a corrupted cell of a view shows: nothing, an empty cell, or any object of any colour.
_CELLS = np.array([(0, 0, 0), (1, 0, 0)] * 6 + [(a, b, 0) for a in range(2, 10) for b in range(6)], np.uint8)
_BLACK_AND_WHITE = np.array([[0], [255]], np.uint8)


def noisy(simulator: Simulator, noise: Noise | None, facts: TaskFacts) -> Simulator:
    return _NoisySimulator(simulator, noise, facts) if noise else simulator


class _NoisySimulator(Wrapping):
    def __init__(self, inner: Simulator, noise: Noise, facts: TaskFacts) -> None:
        super().__init__(inner)
        spaces, self._noise = inner.spaces, noise
        if noise.observations > 1 and spaces.observation != "vector":
            raise InputError(f"noise.observations is the share of a {spaces.observation} that is corrupted: 1 at most")
        self._deviations = noise.observations * np.array(facts.spreads, np.float32)
        self._generators = np.zeros(self.size, np.uint64)
        self._last_actions = np.zeros((self.size, spaces.n_actions)) if spaces.continuous else np.zeros(self.size, int)
        self._has_acted, self._action_range = np.zeros(self.size, bool), spaces.action_range
        self.rewards = np.zeros(self.size)
        if not noise.observations:
            self.observations, self.features = inner.observations, inner.features

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        started, parts = np.array(rows, np.int64), [divmod(seed or 0, 2**NOISE_SHIFT) for seed in seeds]
        self._inner.start(rows, [reset_seed for _, reset_seed in parts])
        self._generators[started], self._has_acted[started] = [noise_seed for noise_seed, _ in parts], False
        self._look(started)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        noise = self._noise
        if noise.random_actions or noise.sticky_actions:
            actions = self._disturbed(rows, actions.copy())
        ended = self._inner.step(rows, actions)
        self.rewards[:] = self._inner.rewards
        if noise.rewards or noise.flipped_rewards:
            _disturb_rewards(self._generators, rows, self.rewards, noise.flipped_rewards, noise.rewards)
        self._look(rows)
        return ended

    def _disturbed(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        draws = _uniforms(self._generators, rows, 2 + actions[:1].size)
        replaced = draws[:, 0] < self._noise.random_actions
        if self.spaces.continuous:
            low, high = self._action_range
            actions[replaced] = low + (high - low) * draws[replaced, 2:]
        else:
            actions[replaced] = draws[replaced, 2] * self.spaces.n_actions
        stuck = (draws[:, 1] < self._noise.sticky_actions) & self._has_acted[rows]
        actions[stuck] = self._last_actions[rows[stuck]]
        self._last_actions[rows], self._has_acted[rows] = actions, True
        return actions

    def _look(self, rows: np.ndarray) -> None:
        if not self._noise.observations:
            return
        inner, kind = self._inner, self.spaces.observation
        if kind == "vector":
            _blur(self._generators, rows, inner.observations, self.observations, self._deviations)
            return
        table = _CELLS if kind == "view" else _BLACK_AND_WHITE
        true, seen = (each.reshape(self.size, -1) for each in (inner.observations, self.observations))
        _corrupt(self._generators, rows, true, seen, self._noise.observations, table)
        if self.spaces.features:
            _blur(self._generators, rows, inner.features, self.features, self._deviations)


@njit(inline="always")
def _uniform(generators: np.ndarray, row: int) -> float:
    """SplitMix64 (Steele 2014), whose whole state is one number."""
    generators[row] += _U(0x9E3779B97F4A7C15)
    mixed = generators[row]
    mixed = (mixed ^ (mixed >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> _U(27))) * _U(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> _U(31))) >> _U(11)) * 2.0**-53


@njit(inline="always")
def _normal(generators: np.ndarray, row: int) -> float:
    radius = math.sqrt(-2 * math.log(1 - _uniform(generators, row)))
    return radius * math.cos(2 * math.pi * _uniform(generators, row))


@njit(cache=True)
def _uniforms(generators: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    draws = np.empty((len(rows), count))
    for k in range(len(rows)):
        for j in range(count):
            draws[k, j] = _uniform(generators, rows[k])
    return draws


@njit(cache=True)
def _disturb_rewards(generators: np.ndarray, rows: np.ndarray, rewards: np.ndarray, flips: float, size: float) -> None:
    for row in rows:
        sign = -1 if _uniform(generators, row) < flips else 1
        rewards[row] = sign * rewards[row] + size * _normal(generators, row)


@njit(cache=True)
def _blur(generators: np.ndarray, rows: np.ndarray, true: np.ndarray, seen: np.ndarray, deviations: np.ndarray) -> None:
    for row in rows:
        for j in range(len(deviations)):
            seen[row, j] = true[row, j] + deviations[j] * _normal(generators, row)


@njit(cache=True)
def _corrupt(
    generators: np.ndarray, rows: np.ndarray, true: np.ndarray, seen: np.ndarray, chance: float, table: np.ndarray
) -> None:
    """By that chance, each group of bytes as wide as `table` becomes one of its rows."""
    width = table.shape[1]
    for row in rows:
        for first in range(0, true.shape[1], width):
            draw = _uniform(generators, row)
            for j in range(width):
                seen[row, first + j] = (
                    table[int(draw / chance * len(table)), j] if draw < chance else true[row, first + j]
                )
