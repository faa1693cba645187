import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.exploration import Exploration
from clrl.settings import NonNegative, Positive


class Loosen(Exploration):
    """Until a task starts to succeed, pull the policy toward trying every action.

    An inherited policy may give an action that the task needs almost no chance. The entropy bonus cannot
    mend that, since its gradient shrinks with the chance. That of the divergence from uniform does not.
    """

    strength: NonNegative = 0.05
    fade_at: Positive = 0.25

    def batch(self, minibatch: Batch) -> Batch | None:
        return minibatch if self.need else None

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        uniform = self.learner.mask(torch.zeros_like(outputs.logits), batch.n_actions)
        return self.strength * self.need * self.learner.divergence(uniform, outputs.logits)
