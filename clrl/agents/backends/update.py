"""One gradient step with every method's part in it. Backends share it."""

from collections.abc import Iterable

import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.learner import Learner
from clrl.agents.method import Method


def forward(learner: Learner, methods: list[Method], minibatch: Batch) -> tuple[Outputs, dict[str, Tensor]]:
    """The network's outputs on the minibatch, and the methods' loss terms by name, from one pass."""
    learner.optimiser.link()
    batches = [method.batch(minibatch) for method in methods]
    parts = [minibatch, *(batch for batch in batches if batch is not None and batch is not minibatch)]
    if len(parts) == 1:
        outputs = [learner.outputs(minibatch)]
    else:
        joined, sizes = (learner.outputs(Batch.join(part.states() for part in parts)), [len(part) for part in parts])
        outputs = list(map(Outputs, joined.logits.split(sizes), joined.values.split(sizes)))
    terms = {}
    for method, batch in zip(methods, batches, strict=True):
        if batch is not None and (term := method.loss(batch, outputs[parts.index(batch)])) is not None:
            terms[method.name] = term
    return outputs[0], terms


def step(
    learner: Learner, methods: list[Method], losses: Iterable[Tensor], learning_rate: float, max_norm: float
) -> None:
    torch.autograd.backward([loss for loss in losses if loss.requires_grad])
    for method in methods:
        method.before_step()
    learner.optimiser.step(learning_rate, max_norm)
    for method in methods:
        method.after_step()
