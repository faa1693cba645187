"""Finding the parts of an actor, and changing a tower's widths."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from clrl.agents.layers import Layer, Mlp
from clrl.agents.networks import Network
from clrl.agents.recurrent import RecurrentActor
from clrl.errors import InputError


def main_tower(network: Network, needed_by: str | None = None) -> Mlp:
    """The actor's last layers. What comes before them, convolutions or an LSTM, is its front."""
    tower: Any = network.actor.head if isinstance(network.actor, RecurrentActor) else network.actor
    if needed_by and len(tower.stack) < 2:
        raise InputError(f"{needed_by} works on hidden layers, and net_arch has none")
    return tower


def replace_main_tower(network: Network, tower: nn.Module) -> None:
    if isinstance(network.actor, RecurrentActor):
        network.actor.head = tower  # type: ignore[assignment]
    else:
        network.actor = tower


def per_weight(network: Network, value_of: Callable[[nn.Parameter], Any]) -> Tensor:
    """A value for each weight of the actor, in the order of `learner.policy_weights`. Each is broadcast."""
    parts = [(torch.as_tensor(value_of(part), device=part.device), part) for part in network.actor.parameters()]
    return torch.cat([value.expand_as(part).flatten() for value, part in parts])


def set_layer(layer: Layer, weight: Tensor, bias: Tensor) -> None:
    """New parameters, so an optimiser of the old ones must be made again."""
    layer.weight, layer.bias = (
        nn.Parameter(part.detach().contiguous(), layer.weight.requires_grad) for part in (weight, bias)
    )


def keep_units(tower: Mlp, depth: int, units: Tensor) -> None:
    """Of the hidden layer number `depth`, from 0."""
    own, above = tower.stack[depth : depth + 2]
    set_layer(own, own.weight[:, units], own.bias[units])
    set_layer(above, above.weight[units], above.bias)


def add_units(tower: Mlp, depth: int, weight: Tensor, bias: Tensor) -> None:
    """Nothing reads them yet, so the tower's outputs stay as they were."""
    own, above = tower.stack[depth : depth + 2]
    set_layer(own, torch.cat([own.weight, weight], 1), torch.cat([own.bias, bias]))
    set_layer(above, nn.functional.pad(above.weight, (0, 0, 0, len(bias))), above.bias)


def fresh_weights(n_inputs: int, n_outputs: int, like: Tensor, rng: torch.Generator) -> Tensor:
    return (torch.randn(n_inputs, n_outputs, generator=rng) * (2 / n_inputs) ** 0.5).to(like.device)


def take_shapes(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Resize the layers so that `state` can be loaded."""
    for name, layer in module.named_modules():
        if isinstance(layer, Layer) and layer.weight.shape != state[f"{name}.weight"].shape:
            set_layer(layer, state[f"{name}.weight"].clone(), state[f"{name}.bias"].clone())


class Widths:
    """As a method's attribute, this gives a tower its widths back before its weights are loaded."""

    def __init__(self, tower: Mlp) -> None:
        self._tower = tower

    def state_dict(self) -> dict[str, Any]:
        return {"shapes": [list(layer.weight.shape) for layer in self._tower.stack]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for layer, shape in zip(self._tower.stack, state["shapes"], strict=True):
            set_layer(layer, layer.weight.new_zeros(shape), layer.bias.new_zeros(shape[1]))
