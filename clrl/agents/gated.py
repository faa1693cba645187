"""A tower whose hidden units each have a learned gate."""

import torch
from torch import Tensor, nn

from clrl.agents.layers import Mlp


class Gated(Mlp):
    """A unit's gate is the sigmoid of `sharpness` times its entry in `attention`."""

    sharpness: Tensor

    def __init__(self, tower: Mlp) -> None:
        nn.Module.__init__(self)
        self.tanh, self.eyes, self.stack, self.layers = tower.tanh, tower.eyes, tower.stack, tower.layers
        self.widths = [len(layer.bias) for layer in tower.stack[:-1]]
        self.attention = nn.Parameter(tower.stack[0].bias.new_zeros(sum(self.widths)))
        self.register_buffer("sharpness", self.attention.detach().new_ones(()))

    def gates(self) -> Tensor:
        return torch.sigmoid(self.sharpness * self.attention)

    def _parts(self) -> list[Tensor]:
        """Gating a unit is scaling the weights that read it, so the kernels need not know."""
        parts = super()._parts()
        parts[2::2] = [
            weight * gates[:, None] for weight, gates in zip(parts[2::2], self.gates().split(self.widths), strict=True)
        ]
        return parts

    def _hidden(self, depth: int, below: Tensor) -> Tensor:
        return super()._hidden(depth, below) * self.gates().split(self.widths)[depth]
