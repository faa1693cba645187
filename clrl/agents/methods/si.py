import torch

from clrl.agents.penalty import Penalty
from clrl.settings import NonNegative, Positive


class SI(Penalty):
    """Synaptic intelligence: a weight matters by how much its moves lowered the loss (Zenke 2017)."""

    strength: NonNegative = 8.0
    damping: Positive = 0.1

    def start_task(self, task: int) -> None:
        self.start, self.before = self.learner.policy_weights.clone(), self.learner.policy_weights.clone()
        self.path_integral, self.slope = torch.zeros_like(self.start), torch.zeros_like(self.start)

    def before_step(self) -> None:
        self.slope.copy_(self.learner.policy_gradient)
        self.before.copy_(self.learner.policy_weights)
        super().before_step()

    def after_step(self) -> None:
        self.path_integral.addcmul_(self.slope, self.before.sub_(self.learner.policy_weights))

    def end_task(self, task: int) -> None:
        travelled = self.learner.policy_weights - self.start
        self.move_anchor(self.path_integral.clamp(min=0) / (travelled.square() + self.damping))
