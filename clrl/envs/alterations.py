"""A task's `actions` and `looks`: changes that make it conflict with its original, on any simulator."""

from collections.abc import Mapping, Sequence

import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

from clrl.envs.sequence import Task
from clrl.envs.simulator import Simulator, Wrapping
from clrl.envs.spaces import VIEW_CHANNELS
from clrl.errors import InputError, unknown

_THINGS = {name: index for name, index in OBJECT_TO_IDX.items() if name not in ("unseen", "empty", "agent")}


def altered(simulator: Simulator, task: Task) -> Simulator:
    return _AlteredSimulator(simulator, task) if task.actions is not None or task.looks else simulator


class _AlteredSimulator(Wrapping):
    def __init__(self, inner: Simulator, task: Task) -> None:
        super().__init__(inner)
        count = self.spaces.n_actions
        if task.actions is not None and self.spaces.continuous:
            raise InputError("`actions` reorders discrete actions, and this task's are continuous")
        if task.actions is not None and sorted(task.actions) != list(range(count)):
            raise InputError(f"`actions` must list each of the numbers from 0 to {count - 1} once, got {task.actions}")
        if task.looks and self.spaces.observation != "view":
            raise InputError("`looks` changes MiniGrid's symbolic views, and this task has none")
        self._actions = None if task.actions is None else np.array(task.actions)
        self._shown = _shown_as(task.looks) if task.looks else None
        self.features = inner.features
        if self._shown is None:
            self.observations = inner.observations

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        self._inner.start(rows, seeds)
        self._look(np.array(rows, np.int64))

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        ended = self._inner.step(rows, actions if self._actions is None else self._actions[actions])
        self._look(rows)
        return ended

    def _look(self, rows: np.ndarray) -> None:
        if self._shown is not None:
            views = self._inner.observations.take(rows, 0)
            codes = (views[..., 0] * VIEW_CHANNELS[1] + views[..., 1]) * VIEW_CHANNELS[2] + views[..., 2]
            self.observations[rows] = self._shown.take(codes.astype(np.intp), 0)


def _shown_as(looks: Mapping[str, str]) -> np.ndarray:
    """For every cell that a view can hold, in order, the cell to show."""
    true = np.indices(VIEW_CHANNELS, np.uint8).reshape(3, -1).T
    # An empty cell has the number of red for its colour.
    shown, is_thing = true.copy(), np.isin(true[:, 0], list(_THINGS.values()))
    for old, new in ((old.lower(), new.lower()) for old, new in looks.items()):
        if old not in _THINGS | COLOR_TO_IDX:
            raise unknown("object or colour", old, _THINGS | COLOR_TO_IDX)
        channel, kind, numbers = (0, "object", _THINGS) if old in _THINGS else (1, "colour", COLOR_TO_IDX)
        if new not in numbers:
            raise unknown(kind, new, numbers)
        shown[is_thing & (true[:, channel] == numbers[old]), channel] = numbers[new]
    return shown
