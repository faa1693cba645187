import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.fisher import fisher_information
from clrl.agents.memory import Recent
from clrl.agents.method import Method
from clrl.settings import Count, NonNegative, Share


class EWC(Method):
    """A quadratic pull toward each task's weights, scaled by the Fisher information (Kirkpatrick 2017).

    The penalty is strength / 2 * sum over tasks of F * (weights - the task's weights)^2. A sum of quadratics
    is a quadratic, so one importance and one anchor hold it exactly, however many tasks there are.

    At full strength from the start, the policy is too stiff to find a hard task's first reward. So the
    strength rises with the square of the time over the first `warm_up` of a stretch. The paper has none.
    """

    role = "protection"
    strength: NonNegative = 30.0
    warm_up: Share = 0.7
    fisher_states: Count = 4096

    def setup(self) -> None:
        self.recent = Recent(self.fisher_states)
        self.importance: Tensor | None = None
        self.anchor = torch.zeros_like(self.learner.weights)
        self.least_penalty = 0.0

    def observe(self, transitions: Batch) -> None:
        self.recent.add(transitions.states())
        self.learner.log(f"loss/{self.name}", self.penalty())

    def end_task(self, task: int) -> None:
        self.consolidate(fisher_information(self.learner.network, self.recent.take()), self.learner.weights.clone())

    def consolidate(self, fisher: Tensor, weights: Tensor) -> None:
        earlier = torch.zeros_like(fisher) if self.importance is None else self.importance
        self.importance = earlier + fisher
        share = (earlier / self.importance).nan_to_num(0)
        self.least_penalty += float((share * fisher * (weights - self.anchor).square()).sum())
        self.anchor = weights.lerp(self.anchor, share)

    @property
    def _strength_now(self) -> float:
        return self.strength * (min(self.learner.progress / self.warm_up, 1) ** 2 if self.warm_up else 1)

    def penalty(self) -> Tensor | float:
        if self.importance is None:
            return 0.0
        distance = self.importance @ (self.learner.weights - self.anchor).square_()
        return self._strength_now / 2 * (distance + self.least_penalty)

    def before_step(self) -> None:
        if self.importance is not None:
            distance = self.learner.weights - self.anchor
            self.learner.gradient.addcmul_(self.importance, distance, value=self._strength_now)


class OnlineEWC(EWC):
    """EWC with one decayed sum of Fisher information, anchored at the latest weights (Schwarz 2018)."""

    decay: Share = 0.9

    def consolidate(self, fisher: Tensor, weights: Tensor) -> None:
        self.importance = fisher if self.importance is None else self.decay * self.importance + fisher
        self.anchor = weights
