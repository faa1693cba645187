"""Episodes of several tasks in one batch: while one task gives way to another, or a stream hides the change."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Self

import numpy as np

from clrl.envs import physics
from clrl.envs.making import make_env
from clrl.envs.seeds import TASK_SHIFT
from clrl.envs.sequence import MAX_STRETCHES, Noise, Task
from clrl.envs.simulator import Simulator
from clrl.errors import InputError

# A number that slides takes this many steps on its way.
STAGES = 32
_SLIDING = ("physics", "kwargs", "noise")


class Stage(NamedTuple):
    """A task that has come `done` of `STAGES` of the way from the column `before` to the column `after`."""

    before: int
    after: int
    done: int

    @classmethod
    def plain(cls, column: int) -> Self:
        return cls(column, column, STAGES)

    def tag(self, seed: int) -> int:
        return seed | ((self.before * MAX_STRETCHES + self.after) * (STAGES + 1) + self.done) << TASK_SHIFT

    @classmethod
    def untag(cls, tagged: int) -> tuple[Self, int]:
        tag, seed = divmod(tagged, 2**TASK_SHIFT)
        columns, done = divmod(tag, STAGES + 1)
        return cls(columns // MAX_STRETCHES, columns % MAX_STRETCHES, done), seed


def slide(before: Task, after: Task) -> list[Task]:
    """The task at each stage short of `after`, with every number that the two differ in on a straight line."""
    apart = ("name", "steps", "drift", "score_range", "scored_by", "workers", *_SLIDING)
    if others := [key for key, value in after if key not in apart and value != getattr(before, key)]:
        raise InputError(f"only numbers in physics, kwargs and noise can slide, and the tasks differ in `{others[0]}`")
    ends = []
    for task in before, after:
        with closing(make_env(task)) as env:
            keys = before.physics | after.physics
            present = {key: physics.present_value(env, key).tolist() for key in keys}
        ends.append({"physics": present, "kwargs": task.kwargs, "noise": dict(task.noise or Noise())})
    stages = (_between(ends[0], ends[1], done / STAGES, "") for done in range(STAGES))
    return [after.model_copy(update=stage | {"noise": Noise(**stage["noise"])}) for stage in stages]


def _between(old: Any, new: Any, share: float, place: str) -> Any:
    if old == new:
        return new
    if isinstance(old, dict) and isinstance(new, dict):
        if lone := sorted(old.keys() ^ new.keys()):
            raise InputError(f"both tasks must give {place}{lone[0]} for it to slide")
        return {key: _between(old[key], new[key], share, f"{place}{key}.") for key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_between(*pair, share, place) for pair in zip(old, new, strict=True)]
    if not {type(old), type(new)} <= {int, float}:
        raise InputError(f"{place.rstrip('.')} cannot slide from {old!r:.40} to {new!r:.40}")
    value = old + share * (new - old)
    return round(value) if type(old) is type(new) is int and place.startswith("kwargs") else value


class SwitchingSimulator(Simulator):
    """Each episode runs in the simulator of the `Stage` that its seed is tagged with. `stages` has each row's."""

    def __init__(self, make: Callable[[Stage], Simulator], own: Stage) -> None:
        self._make, self._own, self._inner = make, own, {own: make(own)}
        first = self._inner[own]
        super().__init__(first.envs, first.size, first.spaces)
        self.has_infos, self.stages = first.has_infos, [own] * self.size
        self.n_actions = np.full(self.size, first.spaces.n_actions)
        self._masks = {own: np.ones(self.size, bool)}

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        by_stage = defaultdict(list)
        for row, tagged in zip(rows, seeds, strict=True):
            stage, seed = Stage.untag(tagged or 0)
            by_stage[stage].append((row, seed))
        for stage, pairs in by_stage.items():
            inner, (own_rows, own_seeds) = self.prepare(stage), map(list, zip(*pairs, strict=True))
            inner.start(own_rows, own_seeds)
            for row in own_rows:
                self.observations[row], self.returns[row] = inner.observations[row], 0
                if self.stages[row] != stage:
                    self._masks[self.stages[row]][row], self._masks[stage][row] = False, True
                    # A new array, since those of earlier steps are still in use.
                    self.n_actions = self.n_actions.copy()
                    self.stages[row], self.n_actions[row] = stage, inner.spaces.n_actions

    def prepare(self, stage: Stage) -> Simulator:
        """Making a simulator closes those that have no episode left."""
        if stage not in self._inner:
            for idle in self._inner.keys() - {self._own, *self.stages}:
                self._inner.pop(idle).close()
                del self._masks[idle]
            self._inner[stage], self._masks[stage] = self._make(stage), np.zeros(self.size, bool)
        return self._inner[stage]

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        ended = []
        for stage, inner in self._inner.items():
            is_its = self._masks[stage][rows]
            if len(own := rows[is_its]):
                ended += inner.step(own, actions[is_its])
                places = slice(None) if len(own) == self.size else own
                for name in "observations", "rewards", "returns", "terminated", "truncated":
                    vars(self)[name][places] = getattr(inner, name)[places]
        return sorted(ended)

    def info(self, row: int) -> dict[str, Any]:
        return self._inner[self.stages[row]].info(row)

    def success(self, row: int) -> float | None:
        return self._inner[self.stages[row]].success(row)

    def close(self) -> None:
        for inner in self._inner.values():
            inner.close()
