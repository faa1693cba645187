"""The replay buffer: a ring of steps, read as transitions that may span several."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.inputs import on_device

_MOST_TRIES = 10_000


class Replay:
    """Rows run by step, then by environment. What networks read stays on their device, and the rest on the host."""

    def __init__(self, capacity: int, n_envs: int) -> None:
        self._capacity, self._n_envs = math.ceil(capacity / n_envs) * n_envs, n_envs
        self.clear()

    def clear(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, transitions: Batch) -> None:
        arrays = {
            "rewards": transitions.rewards + transitions.bonuses,
            "discounts": transitions.discounts,
            "ends": transitions.ends,
            "chosen": transitions.where_chosen(),
            "tasks": transitions.tasks,
        }
        tensors = vars(transitions.states("choices", "next_observations"))
        self._write(tensors, {name: column.cpu().numpy() for name, column in arrays.items()})

    def _write(self, tensors: dict[str, Tensor], arrays: dict[str, np.ndarray]) -> None:
        if not self._tensors:
            self._tensors = {name: each.new_empty(self._capacity, *each.shape[1:]) for name, each in tensors.items()}
            self._arrays = {name: np.empty(self._capacity, each.dtype) for name, each in arrays.items()}
        pairs: list[tuple[Any, Any]] = [(self._tensors[name], new) for name, new in tensors.items()]
        pairs += [(self._arrays[name], new) for name, new in arrays.items()]
        done, count = 0, len(arrays["ends"])
        while done < count:
            first = self._added % self._capacity
            size = min(count - done, self._capacity - first)
            for column, new in pairs:
                column[first : first + size] = new[done : done + size]
            done, self._added = done + size, self._added + size

    def cut(self) -> None:
        """The next rows belong to other episodes."""
        if self._added:
            self._arrays["ends"][self._newest : self._newest + self._n_envs] = True

    @property
    def _newest(self) -> int:
        return (self._added - self._n_envs) % self._capacity

    def sample(
        self, size: int, n_choices: int, rng: np.random.Generator, factors: Callable[[np.ndarray], np.ndarray]
    ) -> Batch:
        """Transitions over up to `n_choices` choices each, with rewards scaled by their tasks' `factors`."""
        columns = (self._arrays[name] for name in ("rewards", "discounts", "ends", "chosen"))
        places, sums = _follow(rng.random(size), len(self), self._newest, self._n_envs, n_choices, *columns)
        sums[0] *= factors(self._arrays["tasks"][places[0]])
        device = self._tensors["tasks"].device
        (firsts, lasts), (rewards, discounts) = on_device(places, device), on_device(sums, device)
        found = {
            name: column.index_select(0, lasts if name == "next_observations" else firsts)
            for name, column in self._tensors.items()
        }
        return Batch(**found, rewards=rewards, discounts=discounts)

    @property
    def nbytes(self) -> int:
        return sum(
            column[: len(self)].nbytes for columns in (self._tensors, self._arrays) for column in columns.values()
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": {name: column[: len(self)] for name, column in self._tensors.items()},
            "arrays": {name: column[: len(self)] for name, column in self._arrays.items()},
            "added": self._added,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        if state["added"]:
            if len(state["arrays"]["ends"]) != min(state["added"], self._capacity):
                raise ValueError("its replay buffer has another size")
            self._write(state["tensors"], state["arrays"])
        self._added = state["added"]


@njit(cache=True)
def _follow(
    uniforms: np.ndarray,
    filled: int,
    newest: int,
    n_envs: int,
    n_choices: int,
    rewards: np.ndarray,
    discounts: np.ndarray,
    ends: np.ndarray,
    chosen: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For choices drawn evenly: each one's first and last row, and its discounted reward and final discount."""
    places, sums = np.empty((2, len(uniforms)), np.int64), np.empty((2, len(uniforms)), np.float32)
    for k, uniform in enumerate(uniforms):
        row, bits, tries = int(uniform * filled), np.uint64(uniform * 2**53), 0
        while not chosen[row]:
            bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            row, tries = int(bits >> np.uint64(24)) % filled, tries + 1
            if tries > _MOST_TRIES:
                raise ValueError("the replay buffer is too small to hold one choice of a skill")
        places[0, k], total, discount, choices = row, rewards[row], discounts[row], 1
        while not (ends[row] or newest <= row < newest + n_envs):
            after = (row + n_envs) % len(ends)
            choices += chosen[after]
            if choices > n_choices:
                break
            row, total, discount = after, total + discount * rewards[after], discount * discounts[after]
        places[1, k], sums[0, k], sums[1, k] = row, total, discount
    return places, sums
