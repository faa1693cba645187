from typing import ClassVar

import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.distillation import labelled
from clrl.agents.keeping import Keeper
from clrl.agents.method import Role
from clrl.settings import Count


class AGEM(Keeper):
    """Averaged gradient episodic memory: never go against the gradient on stored states (Chaudhry 2019).

    Adam turns a gradient into a step in another direction, so the step is projected too.
    """

    role: ClassVar[Role] = "protection"
    batch_size: Count = 256

    def setup(self) -> None:
        super().setup()
        self.reference: tuple[Tensor, Tensor] | None = None

    def label(self, states: Batch) -> Batch:
        return labelled(self.learner, states)

    def before_step(self) -> None:
        if self.kept.rows is not None:
            learner, rows = self.learner, self.kept.rows.sample(self.batch_size, self.learner.rng)
            parts = [part for part in learner.network.actor.parameters() if part.requires_grad]
            slopes = torch.autograd.grad(learner.divergence(rows.targets, learner.logits(rows)), parts)
            self.reference = torch.cat([slope.flatten() for slope in slopes]), learner.policy_weights.clone()
            learner.policy_gradient.sub_(opposing_part(learner.policy_gradient, self.reference[0]))

    def after_step(self) -> None:
        if self.reference:
            (slope, before), self.reference = self.reference, None
            self.learner.policy_weights.add_(opposing_part(before.sub_(self.learner.policy_weights), slope))


def opposing_part(vector: Tensor, reference: Tensor) -> Tensor:
    """Without it, the vector's dot product with `reference` is at least 0."""
    return reference * ((vector @ reference).clamp(max=0) / (reference @ reference + 1e-30))
