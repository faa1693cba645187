"""The networks, in plain torch. On a CPU, views take the kernels through the same weights."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents import kernels
from clrl.agents.batch import Batch, Outputs
from clrl.agents.kernels.categorical import RULED_OUT, sample
from clrl.agents.kernels.mlp import mlp, tanh
from clrl.agents.kernels.views import CELL_INPUTS, COLOURS, OBJECTS, SparseViews
from clrl.envs.spaces import TaskSpaces

Inputs = Tensor | SparseViews
AnyModule = TypeVar("AnyModule", bound=nn.Module)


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

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, SparseViews):
            return mlp(inputs, False, (self.weight, self.bias))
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
            inputs = tanh(layer(inputs)) if self.tanh else layer(inputs).relu()
        return self.stack[-1](inputs)

    def output_layers(self) -> list[Affine]:
        return self.stack[-1:]


def n_inputs(spaces: TaskSpaces) -> int:
    return math.prod(spaces.shape) // 3 * CELL_INPUTS if spaces.observation == "view" else spaces.shape[0]


def dense(observations: Tensor, blanks: bool = True) -> Tensor:
    """Observations as rows of floats. A view has a one-hot object, colour and state for each cell.

    Without `blanks`, a value of 0 (unseen, red, open or no door) sets no input.
    """
    if observations.dtype != torch.uint8:
        return observations
    cells = observations.flatten(1, 2).long()
    marks = (cells >= 0 if blanks else cells > 0).float()
    cells[..., 1] += OBJECTS
    cells[..., 2] += OBJECTS + COLOURS
    return torch.zeros(*cells.shape[:2], CELL_INPUTS, device=cells.device).scatter_(2, cells, marks).flatten(1)


def encode(observations: Tensor, blanks: bool = True) -> Inputs:
    """`dense`, in the form that is fastest where the observations are."""
    if observations.dtype == torch.uint8 and kernels.apply_to(observations):
        return SparseViews(observations.numpy(), blanks)
    return dense(observations, blanks)


class Choice(NamedTuple):
    """One step of acting. `choices` index the network's logits, and are -1 where an earlier one still runs."""

    actions: np.ndarray
    choices: np.ndarray
    log_probs: np.ndarray
    state: np.ndarray | None


class Network(nn.Module):
    """An actor and a critic, each a module that takes encoded observations.

    The actor's first `n_skills` logits choose something other than an action. A subclass that has any says
    in `act` what they do.
    """

    n_skills = 0

    def __init__(self, actor: nn.Module, critic: nn.Module, blanks: bool) -> None:
        super().__init__()
        self.actor, self.critic, self.blanks = actor, critic, blanks

    def forward(self, states: Batch) -> Outputs:
        inputs = encode(states.observations, self.blanks)
        return Outputs(self.actor(inputs), self.critic(inputs).view(-1))

    def logits(self, observations: Tensor) -> Tensor:
        return self.actor(encode(observations, self.blanks))

    def action_logits(self, observations: Tensor, n_actions: int) -> Tensor:
        """Those of the next action in the environment."""
        return self.logits(observations)[:, :n_actions]

    def values(self, observations: Tensor) -> Tensor:
        return self.critic(encode(observations, self.blanks)).view(-1)

    def act(
        self, observations: Tensor, n_actions: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None
    ) -> Choice:
        """Sample by `uniforms`, or take the likeliest where they are negative.

        `state` is what the last step returned, or None. Its rows are zeroed when their episodes end.
        """
        actions, log_probs = sample(self.logits(observations).cpu().numpy(), n_actions, uniforms)
        return Choice(actions, actions, log_probs, None)

    def annotate(self, rollout: Batch) -> None:
        """Add columns that `forward` would otherwise compute again for every minibatch."""

    def zero_values(self) -> None:
        """Make every value 0, and keep the critic's features."""
        for layer in self.critic.output_layers():  # type: ignore[operator]
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)


def frozen_copy(module: AnyModule) -> AnyModule:
    return copy.deepcopy(module).requires_grad_(False)


def masked(logits: Tensor, limits: Tensor) -> Tensor:
    """Rule out each row's logits from its limit on."""
    return logits.masked_fill(torch.arange(logits.shape[1], device=logits.device) >= limits[:, None], RULED_OUT)
