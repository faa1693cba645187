"""The diagonal Fisher information of a policy."""

from typing import Any

import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.networks import Affine, Network, dense, masked


def fisher_information(network: Network, states: Batch) -> Tensor:
    """The mean over states and the policy's actions of each squared per-sample gradient of log-probability.

    It is exact, and in the order of the trained parameters. A sample's gradient for an affine layer is the
    outer product of the layer's input and the gradient at its output, so no loop over samples is needed.
    """
    passes: dict[Any, tuple[Tensor, Tensor]] = {}

    def remember(layer: Any, inputs: Any, output: Tensor) -> None:
        passes[layer] = inputs[0].detach(), output

    layers = [layer for layer in network.actor.modules() if isinstance(layer, Affine) and layer.weight.requires_grad]
    hooks = [layer.register_forward_hook(remember) for layer in layers]
    try:
        log_probs = masked(network.actor(dense(states.observations, network.blanks)), states.n_actions).log_softmax(1)
    finally:
        for hook in hooks:
            hook.remove()

    outputs = [passes[layer][1] for layer in layers]
    squares = [torch.zeros_like(output) for output in outputs]
    for of_action in log_probs.unbind(1):
        gradients = torch.autograd.grad(of_action.sum(), outputs, retain_graph=True)
        for square, gradient in zip(squares, gradients, strict=True):
            square += of_action.detach().exp()[:, None] * gradient.square() / len(states)

    found = {}
    for layer, square in zip(layers, squares, strict=True):
        found[layer.weight], found[layer.bias] = passes[layer][0].square().T @ square, square.sum(0)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return torch.cat([found.get(parameter, torch.zeros_like(parameter)).flatten() for parameter in trained])
