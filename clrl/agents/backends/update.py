"""One gradient step with every method's part in it. Backends share it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.learner import Learner
from clrl.agents.method import Method
from clrl.agents.networks import ActionCritic


class _PolicyOutputs:
    """Stands for `Outputs` where values cost a pass of their own, which few methods need."""

    def __init__(self, learner: Learner, states: Batch, logits: Tensor) -> None:
        self._learner, self._states, self.logits = learner, states, logits

    @cached_property
    def values(self) -> Tensor:
        return self._learner.outputs(self._states).values

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.logits, self.values))


def forward(
    learner: Learner, methods: list[Method], minibatch: Batch, own_pass: Callable[[], Outputs] | None = None
) -> tuple[Outputs, dict[str, Tensor]]:
    """The network's outputs on the minibatch, from its `own_pass` if it has one, and the methods' terms by name."""
    learner.optimiser.link()
    batches = [method.batch(minibatch) for method in methods]
    parts = [minibatch, *(batch for batch in batches if batch is not None and batch is not minibatch)]
    outputs = [own_pass(), *_in_one_pass(learner, parts[1:])] if own_pass else _in_one_pass(learner, parts)
    terms = {}
    for method, batch in zip(methods, batches, strict=True):
        if batch is not None and (term := method.loss(batch, outputs[parts.index(batch)])) is not None:
            terms[method.name] = term
    return outputs[0], terms


def _in_one_pass(learner: Learner, parts: list[Batch]) -> list[Any]:
    if not parts:
        return []
    is_one, sizes = len(parts) == 1, [len(part) for part in parts]
    states = parts[0] if is_one else Batch.join(part.states() for part in parts)
    if isinstance(learner.network.critic, ActionCritic):
        logits = learner.logits(states)
        return [
            _PolicyOutputs(learner, *pair)
            for pair in zip(parts, [logits] if is_one else logits.split(sizes), strict=True)
        ]
    joined = learner.outputs(states)
    return [joined] if is_one else list(map(Outputs, joined.logits.split(sizes), joined.values.split(sizes)))


def step(
    learner: Learner, methods: list[Method], losses: Iterable[Tensor], learning_rate: float, max_norm: float
) -> None:
    if trained := [loss for loss in losses if loss.requires_grad]:
        torch.autograd.backward(trained)
    for method in methods:
        method.before_step()
    learner.optimiser.step(learning_rate, max_norm)
    for method in methods:
        method.after_step()
