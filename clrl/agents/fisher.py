"""The diagonal Fisher information of a policy."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from clrl.agents.batch import Batch
from clrl.agents.layers import Convolution, Layer
from clrl.agents.networks import Network

# Pictures go through in parts, since each has a whole gradient of its own for every convolution.
_PICTURES_AT_ONCE = 128


def fisher_information(network: Network, states: Batch) -> Tensor:
    """The mean over states and the policy's actions of each squared per-sample gradient of log-probability.

    It is exact, and in the order of the trained parameters. A sample's gradient for an affine layer is the
    outer product of the layer's input and the gradient at its output, so no loop over samples is needed.
    """
    layers = [layer for layer in network.actor.modules() if isinstance(layer, Layer) and layer.weight.requires_grad]
    size = _PICTURES_AT_ONCE if any(isinstance(layer, Convolution) for layer in layers) else len(states)
    found: dict[Tensor, Any] = defaultdict(float)
    for first in range(0, len(states), size):
        _add_part(found, network, layers, states[first : first + size], len(states))
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return torch.cat([(torch.zeros_like(parameter) + found[parameter]).flatten() for parameter in trained])


def _add_part(found: dict[Tensor, Any], network: Network, layers: list[Layer], states: Batch, count: int) -> None:
    inputs: dict[Any, Tensor] = {}
    outputs: dict[Any, Tensor] = {}

    def remember(layer: Any, given: Any, output: Tensor) -> None:
        inputs[layer], outputs[layer] = given[0].detach(), output
        if isinstance(layer, Convolution):
            inputs[layer] = functional.unfold(inputs[layer], layer.side, stride=layer.stride).mT

    hooks = [layer.register_forward_hook(remember) for layer in layers]
    try:
        logits = network.distribution.mask(network.plain_logits(states), states.n_actions)
    finally:
        for hook in hooks:
            hook.remove()

    squares: dict[Layer, Any] = defaultdict(float)
    for quantity, weight in network.distribution.curvature(logits):
        gradients = torch.autograd.grad(quantity.sum(), list(outputs.values()), retain_graph=True)
        for layer, gradient in zip(outputs, gradients, strict=True):
            if isinstance(layer, Convolution):
                by_place = gradient.flatten(2)
                found[layer.weight] += (weight @ (by_place @ inputs[layer]).square().flatten(1) / count).view_as(
                    layer.weight
                )
                found[layer.bias] += weight @ by_place.sum(2).square() / count
            else:
                squares[layer] += weight[:, None] * gradient.square() / count
    for layer, square in squares.items():
        found[layer.weight] += inputs[layer].square().T @ square
        found[layer.bias] += square.sum(0)
