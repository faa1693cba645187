"""How much each weight matters to a policy, from per-sample gradients."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from clrl.agents.batch import Batch
from clrl.agents.layers import Convolution, Layer
from clrl.agents.networks import Network

# Pictures go through in parts, since each has a whole gradient of its own for every convolution.
_PICTURES_AT_ONCE = 128
# From logits and each row's number of actions to pairs of a quantity and its weight.
_Terms = Callable[[Tensor, Tensor], Iterable[tuple[Tensor, Tensor]]]
_Size = Callable[[Tensor], Tensor]


def fisher_information(network: Network, states: Batch) -> Tensor:
    """The mean over states and the policy's actions of each squared per-sample gradient of log-probability.

    It is exact, and in the order of the trained parameters. A sample's gradient for an affine layer is the
    outer product of the layer's input and the gradient at its output, so no loop over samples is needed.
    """
    mask, curvature = network.distribution.mask, network.distribution.curvature
    return _mean_over_samples(network, states, lambda logits, limits: curvature(mask(logits, limits)), torch.square)


def output_sensitivity(network: Network, states: Batch) -> Tensor:
    """The mean over states of the size of each gradient of half the squared length of the logits."""

    def terms(logits: Tensor, limits: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        allowed = network.distribution.mask(torch.ones_like(logits), limits) == 1
        return [((logits * allowed).square().sum(1) / 2, torch.ones_like(logits[:, 0]))]

    return _mean_over_samples(network, states, terms, torch.abs)


def _mean_over_samples(network: Network, states: Batch, terms: _Terms, size_of: _Size) -> Tensor:
    layers = [layer for layer in network.actor.modules() if isinstance(layer, Layer) and layer.weight.requires_grad]
    size = _PICTURES_AT_ONCE if any(isinstance(layer, Convolution) for layer in layers) else len(states)
    found: dict[Tensor, Any] = defaultdict(float)
    for first in range(0, len(states), size):
        _add_part(found, network, layers, states[first : first + size], len(states), terms, size_of)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return torch.cat([(torch.zeros_like(parameter) + found[parameter]).flatten() for parameter in trained])


def _add_part(
    found: dict[Tensor, Any],
    network: Network,
    layers: list[Layer],
    states: Batch,
    count: int,
    terms: _Terms,
    size_of: _Size,
) -> None:
    inputs: dict[Any, Tensor] = {}
    outputs: dict[Any, Tensor] = {}

    def remember(layer: Any, given: Any, output: Tensor) -> None:
        inputs[layer], outputs[layer] = given[0].detach(), output
        if isinstance(layer, Convolution):
            inputs[layer] = functional.unfold(inputs[layer], layer.side, stride=layer.stride).mT

    hooks = [layer.register_forward_hook(remember) for layer in layers]
    try:
        logits = network.plain_logits(states)
    finally:
        for hook in hooks:
            hook.remove()

    sizes: dict[Layer, Any] = defaultdict(float)
    for quantity, weight in terms(logits, states.n_actions):
        gradients = torch.autograd.grad(quantity.sum(), list(outputs.values()), retain_graph=True)
        for layer, gradient in zip(outputs, gradients, strict=True):
            if isinstance(layer, Convolution):
                by_place = gradient.flatten(2)
                found[layer.weight] += (weight @ size_of(by_place @ inputs[layer]).flatten(1) / count).view_as(
                    layer.weight
                )
                found[layer.bias] += weight @ size_of(by_place.sum(2)) / count
            else:
                sizes[layer] += weight[:, None] * size_of(gradient) / count
    for layer, size in sizes.items():
        found[layer.weight] += size_of(inputs[layer]).T @ size
        found[layer.bias] += size.sum(0)
