"""The networks, in plain torch. On a CPU, views take the kernels through the same weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from clrl.agents import kernels
from clrl.agents.batch import Outputs
from clrl.agents.kernels.mlp import mlp
from clrl.agents.kernels.views import CELL_INPUTS, COLOURS, OBJECTS, SparseViews
from clrl.envs.spaces import TaskSpaces

Inputs = Tensor | SparseViews


class Affine(nn.Module):
    """A linear layer with a row of weights per input, so that a one-hot input picks rows."""

    def __init__(self, n_inputs: int, n_outputs: int, gain: float | None, rng: torch.Generator) -> None:
        """`gain` scales orthogonal weights. Without it they start as torch's own linear layer's do."""
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_inputs, n_outputs))
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        if gain is None:
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -(n_inputs**-0.5), n_inputs**-0.5, rng)
        else:
            nn.init.orthogonal_(self.weight, gain, rng)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weight)


class Mlp(nn.Module):
    def __init__(self, widths: Sequence[int], tanh: bool, last_gain: float | None, rng: torch.Generator) -> None:
        """`widths` run from the inputs to the outputs. Hidden layers use tanh, or else ReLU."""
        super().__init__()
        self.tanh = tanh
        gains = [None if last_gain is None else math.sqrt(2)] * (len(widths) - 2) + [last_gain]
        # A plain list beside the registered one: indexing a ModuleList is slow enough to show.
        self.stack = [Affine(*shape, gain, rng) for shape, gain in zip(pairwise(widths), gains, strict=True)]
        self.layers = nn.ModuleList(self.stack)

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, SparseViews):
            return mlp(inputs, self.tanh, [part for layer in self.stack for part in (layer.weight, layer.bias)])
        for layer in self.stack[:-1]:
            inputs = layer(inputs).tanh() if self.tanh else layer(inputs).relu()
        return self.stack[-1](inputs)


def n_inputs(spaces: TaskSpaces) -> int:
    return math.prod(spaces.shape) // 3 * CELL_INPUTS if spaces.observation == "view" else spaces.shape[0]


def dense(observations: Tensor) -> Tensor:
    """Observations as rows of floats. A view has a one-hot object, colour and state for each cell."""
    if observations.dtype != torch.uint8:
        return observations
    cells = observations.flatten(1, 2).long()
    cells[..., 1] += OBJECTS
    cells[..., 2] += OBJECTS + COLOURS
    return torch.zeros(*cells.shape[:2], CELL_INPUTS, device=cells.device).scatter_(2, cells, 1.0).flatten(1)


def encode(observations: Tensor) -> Inputs:
    """Observations in the form that is fastest where they are."""
    if observations.dtype == torch.uint8 and kernels.apply_to(observations):
        return SparseViews(observations.numpy())
    return dense(observations)


class Network(nn.Module):
    """An actor and a critic, each a module that takes encoded observations."""

    def __init__(self, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic

    def forward(self, observations: Tensor) -> Outputs:
        inputs = encode(observations)
        return Outputs(self.actor(inputs), self.critic(inputs).view(-1))

    def logits(self, observations: Tensor) -> Tensor:
        return self.actor(encode(observations))

    def values(self, observations: Tensor) -> Tensor:
        return self.critic(encode(observations)).view(-1)

    def zero_values(self) -> None:
        """Make every value 0, and keep the critic's features."""
        head = [layer for layer in self.critic.modules() if isinstance(layer, Affine)][-1]
        for parameter in head.parameters():
            nn.init.zeros_(parameter)


def masked(logits: Tensor, n_actions: Tensor) -> Tensor:
    """Rule out the actions that a task does not have. The fill is finite, so 0 times it stays 0."""
    return logits.masked_fill(torch.arange(logits.shape[1], device=logits.device) >= n_actions[:, None], -1e9)
