import torch
from torch import Tensor

from clrl.agents.isolation import Isolation
from clrl.agents.optimiser import OwnParameters
from clrl.settings import Positive


class Piggyback(Isolation):
    """The first stretch trains the weights, and each later one learns a binary mask over them (Mallya 2018).

    A weight is on while its score is positive, and the mask's gradient passes straight to the scores. They start
    at 1, and `learning_rate` falls to 0 over the stretch so that the mask settles. Biases are each task's own.
    """

    idle_at_first = True
    owns_biases = True
    learning_rate: Positive = 0.05

    def setup(self) -> None:
        super().setup()
        self.backbone: Tensor | None = None
        self.scores = OwnParameters(self.learner.policy_weights, epsilon=1e-8)
        self.masks: dict[int, Tensor] = {}

    def shared_weights(self, task: int) -> Tensor:
        assert self.backbone is not None
        return self.backbone * self.masks[task]

    def start_task(self, task: int) -> None:
        super().start_task(task)
        self.scores.restart(2.0 * self.masks[task] - 1 if task in self.masks else 1)
        if self.backbone is not None:
            self.train_only(self.is_own)
            self._apply_mask()
            super().after_step()

    def before_step(self) -> None:
        if self.backbone is not None:
            self.scores.step(
                self.learner.policy_gradient * self.backbone, self.learning_rate * (1 - self.learner.progress)
            )
            self._apply_mask()
        super().before_step()

    def _apply_mask(self) -> None:
        assert self.held and self.backbone is not None
        torch.mul(self.backbone, self.scores.values.sign().clamp_(min=0), out=self.held[1])

    def end_task(self, task: int) -> None:
        if self.backbone is None:
            self.backbone = self.learner.policy_weights * ~self.is_own
        self.masks[task] = self.scores.values > 0
        super().end_task(task)

    def n_parameters(self) -> int:
        """A mask's bits count as the floats that they would fill."""
        return super().n_parameters() + len(self.masks) * len(self.scores.values) // 32
