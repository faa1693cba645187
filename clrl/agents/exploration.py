"""The base of methods that push an agent to explore until it starts to succeed."""

import numpy as np

from clrl.agents.batch import Batch
from clrl.agents.method import Method
from clrl.settings import Positive

_EPISODES_REMEMBERED = 100


class Exploration(Method):
    """`need` falls from 1 to 0 as the recent score in the task rises to `fade_at`.

    A task with no score range counts as having returns from 0 to 1.
    """

    fade_at: Positive = 0.5

    def setup(self) -> None:
        self.returns = np.zeros(self.learner.config.n_envs)
        self.score = 0.0

    def start_task(self, task: int) -> None:
        self.setup()

    @property
    def need(self) -> float:
        return max(1 - self.score / self.fade_at, 0)

    def score_ranges(self) -> np.ndarray:
        """The worst and the best return, for each environment."""
        return np.array([self.learner.score_ranges[task] or (0, 1) for task in self.learner.envs.tasks.tolist()], float).T

    def observe(self, transitions: Batch) -> None:
        worst, best = self.score_ranges()
        rewards, ends = (column.view(-1, len(worst)).cpu().numpy() for column in (transitions.rewards, transitions.ends))
        returns = np.empty(rewards.shape)
        for time in range(len(returns)):
            returns[time] = self.returns + rewards[time]
            self.returns = returns[time] * ~ends[time]
        scores = ((returns - worst) / (best - worst))[ends]
        if len(scores):
            weight = 1 - (1 - 1 / _EPISODES_REMEMBERED) ** len(scores)
            self.score += weight * (float(np.clip(scores.mean(), 0, 1)) - self.score)
