import torch

from clrl.agents.method import Method
from clrl.settings import NonNegative, Share


class ShrinkPerturb(Method):
    """Restore plasticity before each later task: shrink the weights and add fresh ones (Ash and Adams 2020)."""

    idle_at_first = True
    role = "weights"
    shrink: Share = 0.7
    perturb: NonNegative = 0.3

    def setup(self) -> None:
        self.stretches = 0

    @torch.no_grad()
    def start_task(self, task: int) -> None:
        if self.stretches:
            old, fresh = self.learner.network, self.learner.new_network(key=self.stretches)
            for weight, noise in zip(old.parameters(), fresh.parameters(), strict=True):
                weight.mul_(self.shrink).add_(noise, alpha=self.perturb)
        self.stretches += 1
