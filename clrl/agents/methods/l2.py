import torch

from clrl.agents.penalty import Penalty
from clrl.settings import NonNegative


class L2(Penalty):
    """EWC's pull with an importance of 1 for every weight of the policy."""

    strength: NonNegative = 0.003

    def end_task(self, task: int) -> None:
        importance = torch.zeros_like(self.anchor)
        importance[: len(self.learner.policy_weights)] = 1
        self.consolidate(importance, self.learner.weights.clone())
