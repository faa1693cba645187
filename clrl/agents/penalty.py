"""A quadratic pull toward earlier weights, each by its importance."""

from typing import ClassVar

import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.method import Method, Role
from clrl.settings import NonNegative, Share


class Penalty(Method):
    """The penalty is strength / 2 * sum over tasks of importance * (weights - the task's weights)^2.

    A sum of quadratics is a quadratic, so one importance and one anchor hold it exactly, however many tasks there are.

    At full strength from the start, the policy is too stiff to find a hard task's first reward. So the
    strength rises with the square of the time over the first `warm_up` of a stretch. The papers have none.
    """

    idle_at_first = True
    role: ClassVar[Role] = "protection"
    strength: NonNegative = 1.0
    warm_up: Share = 0.7

    def setup(self) -> None:
        self.importance: Tensor | None = None
        self.anchor = torch.zeros_like(self.learner.weights)
        self.least_penalty = 0.0

    def observe(self, transitions: Batch) -> None:
        self.learner.log(f"loss/{self.name}", self.penalty())

    def consolidate(self, importance: Tensor, weights: Tensor) -> None:
        """Add a task's quadratic."""
        earlier = torch.zeros_like(importance) if self.importance is None else self.importance
        self.importance = earlier + importance
        share = (earlier / self.importance).nan_to_num(0)
        self.least_penalty += float((share * importance * (weights - self.anchor).square()).sum())
        self.anchor = weights.lerp(self.anchor, share)

    def move_anchor(self, importance: Tensor, decay: float = 1.0) -> None:
        """Add to the importance, and pull toward the present weights alone. Weights past its end get none."""
        importance = torch.nn.functional.pad(importance, (0, len(self.anchor) - len(importance)))
        self.importance = importance if self.importance is None else decay * self.importance + importance
        self.anchor = self.learner.weights.clone()

    @property
    def strength_now(self) -> float:
        return self.strength * (min(self.learner.progress / self.warm_up, 1) ** 2 if self.warm_up else 1)

    def penalty(self) -> Tensor | float:
        if self.importance is None:
            return 0.0
        distance = self.importance @ (self.learner.weights - self.anchor).square_()
        return self.strength_now / 2 * (distance + self.least_penalty)

    def before_step(self) -> None:
        if self.importance is not None:
            distance = self.learner.weights - self.anchor
            self.learner.gradient.addcmul_(self.importance, distance, value=self.strength_now)
