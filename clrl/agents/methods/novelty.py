import torch

from clrl.agents.batch import Batch
from clrl.agents.method import Method
from clrl.agents.novelty import Counts, Distillation
from clrl.settings import NonNegative, Positive


class Novelty(Method):
    """A bonus for new observations that fades as the task's score rises. It never enters a score.

    `bonus` is a share of the task's score range. It is gone when the recent score reaches `fade_at`.
    """

    bonus: NonNegative = 0.02
    fade_at: Positive = 0.5

    def setup(self) -> None:
        self.measure = (Counts if self.learner.spaces.observation == "view" else Distillation)(self.learner)
        self.returns = torch.zeros(self.learner.config.n_envs, device=self.learner.device)
        self.score = 0.0

    def start_task(self, task: int) -> None:
        self.setup()

    def observe(self, transitions: Batch) -> None:
        ranges = [self.learner.score_ranges[task] for task in self.learner.envs.tasks]
        worst, best = torch.tensor([each or (0, 1) for each in ranges], device=self.learner.device).T
        shape, finished = (-1, len(ranges)), []
        for rewards, ends in zip(transitions.rewards.view(shape), transitions.ends.view(shape), strict=True):
            self.returns += rewards
            finished.append(((self.returns - worst) / (best - worst))[ends])
            self.returns[ends] = 0
        scores = torch.cat(finished)
        if len(scores):
            self.score += (1 - 0.99 ** len(scores)) * (float(scores.mean().clamp(0, 1)) - self.score)
        weight = self.bonus * max(1 - self.score / self.fade_at, 0)
        paid = (weight * (best - worst) * self.measure(transitions).view(shape)).flatten()
        transitions.rewards = transitions.rewards + paid
        self.learner.log("novelty/bonus", paid.mean())
