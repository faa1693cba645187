import torch

from clrl.agents.penalty import Penalty
from clrl.settings import NonNegative


class L2(Penalty):
    """A pull toward the last task's weights, with an importance of 1 for every weight of the policy."""

    strength: NonNegative = 0.1

    def end_task(self, task: int) -> None:
        self.move_anchor(torch.ones_like(self.learner.policy_weights), decay=0)
