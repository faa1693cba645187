"""One gradient step with every method's part in it. Backends share it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.kernels import mlp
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
    return _forward(learner, _batches(learner, methods, minibatch), minibatch, own_pass)


def terms_alone(learner: Learner, methods: list[Method], minibatch: Batch) -> dict[str, Tensor]:
    """For a backend that needs no outputs, so that there is no pass unless a method does."""
    batches = _batches(learner, methods, minibatch) if methods else []
    return _forward(learner, batches, minibatch)[1] if batches else {}


def _batches(learner: Learner, methods: list[Method], minibatch: Batch) -> list[tuple[Method, Batch]]:
    """The methods that have a loss now, each with the states for it."""
    learner.optimiser.link()
    asked = [(method, method.batch(minibatch)) for method in methods]
    return [(method, batch) for method, batch in asked if batch is not None and method.overrides("loss")]


def _forward(
    learner: Learner,
    batches: list[tuple[Method, Batch]],
    minibatch: Batch,
    own_pass: Callable[[], Outputs] | None = None,
) -> tuple[Outputs, dict[str, Tensor]]:
    parts = [minibatch, *(batch for _, batch in batches if batch is not minibatch)]
    outputs = [own_pass(), *_in_one_pass(learner, parts[1:])] if own_pass else _in_one_pass(learner, parts)
    terms = {}
    for method, batch in batches:
        if (term := method.loss(batch, outputs[parts.index(batch)])) is not None:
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
        mlp.backward(trained)
    for method in methods:
        method.before_step()
    learner.optimiser.step(learning_rate, max_norm)
    for method in methods:
        method.after_step()
