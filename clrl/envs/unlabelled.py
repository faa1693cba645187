"""What an agent that is told no labels gets of the environments."""

import numpy as np

from clrl.envs.vec import Envs, Step


class Unlabelled:
    """One object for the whole life, whatever task is behind it. `tasks` has the agent's own number for that."""

    _envs: Envs

    def __init__(self, n_envs: int) -> None:
        self.num_envs, self.tasks = n_envs, np.zeros(n_envs, np.int64)

    def show(self, envs: Envs) -> None:
        self._envs = envs

    @property
    def observations(self) -> np.ndarray:
        return self._envs.observations

    @property
    def n_actions(self) -> np.ndarray:
        return self._envs.n_actions

    def reset(self) -> np.ndarray:
        self._envs.reset()
        return self.observations.copy()

    def advance(self, actions: np.ndarray) -> Step:
        return self._envs.advance(actions)
