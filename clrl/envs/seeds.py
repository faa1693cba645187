"""Which reset seed each episode gets."""

from typing import Any

import numpy as np

from clrl.envs.sequence import Layouts, Task

# Three ranges that never meet: the small levels that people name, training's, and evaluation's.
_TRAINING = range(2**30, 2**31)
_FIRST_EVALUATION = 2**31
# An episode's number is its reset seed, then in higher bits the seed of its noise, then the task that it is of.
# One number restores all of it.
NOISE_SHIFT, TASK_SHIFT = 40, 72


def with_noise(task: Task, seed: int, noise_seed: int) -> int:
    return seed | noise_seed << NOISE_SHIFT if task.noise else seed


def evaluation_seeds(task: Task, episodes: int) -> list[int]:
    """The same for every run and every evaluation."""
    levels = task.test_levels or task.levels
    return [with_noise(task, levels[k % len(levels)] if levels else _FIRST_EVALUATION + k, k) for k in range(episodes)]


class TrainingSeeds:
    """Draws from the task's levels or, without them, from a window that slides along the training seeds.

    The window is the layout pool. It moves with the step count, never with the clock, so runs reproduce.
    """

    def __init__(self, levels: list[int] | None, layouts: Layouts, rng: np.random.Generator) -> None:
        self._levels, self._rng = levels, rng
        self._window, self._renew_every = layouts.pool or len(_TRAINING), layouts.renew_every
        self._origin = int(rng.integers(len(_TRAINING)))

    def draw_for(self, task: Task, steps: int) -> int:
        """With noise that is new each time, even where the layout is not."""
        seed = self.draw(steps)
        return with_noise(task, seed, _TRAINING[int(self._rng.random() * len(_TRAINING))]) if task.noise else seed

    def draw(self, steps: int) -> int:
        if self._levels:
            return self._levels[int(self._rng.random() * len(self._levels))]
        place = self._origin + steps // self._renew_every + int(self._rng.random() * self._window)
        return _TRAINING[place % len(_TRAINING)]

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "origin": self._origin}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state, self._origin = state["rng"], state["origin"]
