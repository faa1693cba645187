"""Holding a policy to stored outputs: while it learns something else, or as the whole of a fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from clrl.agents.batch import Batch, Outputs
from clrl.agents.learner import Learner
from clrl.agents.method import Method, Role
from clrl.agents.networks import Network
from clrl.agents.optimiser import Adam
from clrl.errors import finite
from clrl.settings import Count, NonNegative

# Of observations in one pass. Pictures take many times their size in a network.
_BYTES_AT_ONCE = 2**24


class Rehearsal(Method):
    """Adds to every update the divergence from the `targets` of some states. A subclass says which."""

    idle_at_first = True
    role: ClassVar[Role] = "protection"
    strength: NonNegative = 1.0
    batch_size: Count = 256

    def rehearsed(self) -> Batch | None:
        raise NotImplementedError

    def batch(self, minibatch: Batch) -> Batch | None:
        states = self.rehearsed()
        return None if states is None else states.sample(self.batch_size, self.learner.rng)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        return self.strength * self.learner.divergence(batch.targets, outputs.logits)


@torch.no_grad()
def in_parts(function: Callable[[Any], Tensor], rows: Batch | Tensor) -> Tensor:
    """A function of many states or observations, a bounded part of them at a time."""
    observations = rows.observations if isinstance(rows, Batch) else rows
    size = max(_BYTES_AT_ONCE // max(observations[:1].nbytes, 1), 1)
    parts = [function(rows[first : first + size]) for first in range(0, len(rows), size)]
    return torch.cat(parts) if parts else observations.new_zeros(0, dtype=torch.float32)


def labelled(learner: Learner, states: Batch, teacher: Network | None = None) -> Batch:
    """The states with the logits of `teacher`, or of the learner's network, as their `targets`."""
    states = states.states()
    states.targets = in_parts(partial(learner.logits, network=teacher), states)
    return states


def fit(
    module: nn.Module,
    loss: Callable[[], Tensor],
    steps: int,
    learning_rate: float,
    before_step: Callable[[Adam], None] | None = None,
) -> float:
    """Minimise `loss` by Adam, at a rate that rises and then falls to 0. Returns its mean over the last steps.

    The module must not be the one that the learner is training, whose optimiser holds its storage.
    """
    optimiser, losses = Adam(module.parameters()), []
    with torch.enable_grad():
        for step in range(steps):
            (value := loss()).backward()
            if before_step:
                before_step(optimiser)
            optimiser.step(learning_rate * min(20 * (step + 1) / steps, 1, 2 * (1 - step / steps)), max_norm=1)
            losses.append(value.detach())
    module.zero_grad()
    return finite(float(torch.stack(losses[-max(steps // 10, 1) :]).mean()), f"the fit of {type(module).__name__}")
