"""Layers and towers, in plain torch. On a CPU, encoded inputs take the kernels through the same weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clrl.agents import kernels
from clrl.agents.inputs import Inputs, Rows, recast
from clrl.agents.kernels.mlp import mlp, tanh, through_layers
from clrl.agents.kernels.patches import Patches, convolve
from clrl.agents.kernels.views import SparseViews, find_distinct
from clrl.envs.spaces import LARGE_PICTURE, TaskSpaces

# Channels, kernel and stride: those of Mnih (2015), as in SB3, and for small pictures MinAtar's.
_LARGE, _SMALL = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), ((16, 3, 1),)


class Layer(nn.Module):
    def __init__(self, shape: Sequence[int], n_outputs: int, gain: float | None, rng: torch.Generator) -> None:
        """`gain` scales orthogonal weights. Without it they start as those of torch's own layers do."""
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(*shape))
        self.bias = nn.Parameter(torch.zeros(n_outputs))
        if gain is None:
            bound = (self.weight.numel() // n_outputs) ** -0.5
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -bound, bound, rng)
        else:
            nn.init.orthogonal_(self.weight, gain, rng)


class Affine(Layer):
    """A linear layer with a row of weights per input, so that a one-hot input picks rows."""

    def __init__(self, n_inputs: int, n_outputs: int, gain: float | None, rng: torch.Generator) -> None:
        super().__init__((n_inputs, n_outputs), n_outputs, gain, rng)

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, SparseViews):
            return mlp(inputs, False, (self.weight, self.bias))
        return torch.addmm(self.bias, inputs.tensor if isinstance(inputs, Rows) else inputs, self.weight)


class Convolution(Layer):
    def __init__(self, n_inputs: int, form: tuple[int, int, int], gain: float | None, rng: torch.Generator) -> None:
        n_outputs, self.side, self.stride = form
        super().__init__((n_outputs, n_inputs, self.side, self.side), n_outputs, gain, rng)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.conv2d(inputs, self.weight, self.bias, self.stride)


def parts_of(layers: Iterable[nn.Module]) -> list[Tensor]:
    """Each one's weight and bias. `parameters()` is slow enough to show."""
    return [part for layer in layers for part in layer._parameters.values()]  # type: ignore[misc]


class Eyes(nn.Module):
    """From flat frames to the pictures' features, followed by the floats that came with them."""

    def __init__(self, frame: TaskSpaces, history: int, width: int, orthogonal: bool, rng: torch.Generator) -> None:
        super().__init__()
        self._shape, self._history, self._has_floats = frame.shape, history, frame.features > 0
        (*sides, channels), gain = frame.shape, math.sqrt(2) if orthogonal else None
        channels *= history
        self.convolutions = nn.ModuleList()
        forms = _LARGE if min(sides) >= LARGE_PICTURE else _SMALL
        self._forms = [form[1:] for form in forms]
        for form in forms:
            self.convolutions.append(Convolution(channels, form, gain, rng))
            channels, sides = form[0], [(side - form[1]) // form[2] + 1 for side in sides]
        self.summary = Affine(channels * math.prod(sides), width, gain, rng)
        self.width = width + history * frame.features

    def forward(self, inputs: Tensor | Rows) -> Tensor:
        if not isinstance(inputs, Rows):
            return self._look(inputs)
        features, rows = self.look_once(inputs)
        return features if rows is None else features.index_select(0, rows)

    def look_once(self, inputs: Rows) -> tuple[Tensor, Tensor | None]:
        """Where the kernels apply, the features of the distinct inputs and each input's row among them."""
        if self not in inputs.seen:
            if kernels.apply_to(inputs.tensor):
                rows, firsts = map(torch.from_numpy, find_distinct(inputs.tensor.numpy()))
                inputs.seen[self] = self._look(inputs.tensor.index_select(0, firsts), by_patches=True), rows
            else:
                inputs.seen[self] = self._look(inputs.tensor), None
        return inputs.seen[self]

    def _look(self, observations: Tensor, by_patches: bool = False) -> Tensor:
        frames, size = observations.unflatten(1, (self._history, -1)), math.prod(self._shape)
        # Channels stay last in memory, where convolutions are fastest.
        pictures = frames[..., :size].unflatten(2, self._shape).permute(0, 2, 3, 1, 4).flatten(3)
        if by_patches and (patches := Patches(pictures.numpy(), self._forms)).repeat_enough:
            convolved = convolve(patches, parts_of(self.convolutions))
            features = mlp(convolved, False, parts_of([self.summary])).relu()
        else:
            layer = pictures.float().div_(255).permute(0, 3, 1, 2)
            for convolution in self.convolutions:
                layer = convolution(layer).relu()
            features = self.summary(layer.flatten(1)).relu()
        if not self._has_floats:
            return features
        return torch.cat([features, recast(frames[..., size:], torch.float32).flatten(1)], 1)


class Mlp(nn.Module):
    def __init__(
        self, widths: Sequence[int], tanh: bool, last_gain: float | None, rng: torch.Generator, eyes: Eyes | None = None
    ) -> None:
        """`widths` run from the inputs, or what `eyes` make of them, to the outputs. Hidden layers use tanh or ReLU."""
        super().__init__()
        self.tanh, self.eyes = tanh, eyes
        gains = [None if last_gain is None else math.sqrt(2)] * (len(widths) - 2) + [last_gain]
        # A plain list beside the registered one: indexing a ModuleList is slow enough to show.
        self.stack = [Affine(*shape, gain, rng) for shape, gain in zip(pairwise(widths), gains, strict=True)]
        self.layers = nn.ModuleList(self.stack)

    def forward(self, inputs: Inputs, beside: Tensor | None = None) -> Tensor:
        """`beside` are more inputs for the first layer."""
        if isinstance(inputs, SparseViews):
            return mlp(inputs, self.tanh, self._parts())
        if isinstance(inputs, Rows) and kernels.apply_to(inputs.tensor):
            if self.eyes and beside is None:
                features, rows = self.eyes.look_once(inputs)
                return mlp(features, self.tanh, self._parts()).index_select(0, cast(Tensor, rows))
            return mlp(self.features(inputs, beside), self.tanh, self._parts())
        layer = self.features(inputs, beside)
        for depth in range(len(self.stack) - 1):
            layer = self._hidden(depth, layer)
        return self.stack[-1](layer)

    def on_arrays(self) -> Callable[[SparseViews | np.ndarray], np.ndarray] | None:
        """`forward` without torch, where that can be. It holds until the parameters get other storage."""
        is_changed = type(self) is not Mlp or self._forward_hooks or self._forward_pre_hooks
        if is_changed or self.eyes or not kernels.apply_to(self.stack[0].weight):
            return None
        arrays = [part.detach().numpy() for part in self._parts()]
        return lambda inputs: through_layers(inputs, self.tanh, arrays)[0]

    def hidden_layers(self, inputs: Inputs, beside: Tensor | None = None) -> list[Tensor]:
        layers = [inputs if isinstance(inputs, SparseViews) else self.features(inputs, beside)]
        for depth in range(len(self.stack) - 1):
            layers.append(self._hidden(depth, layers[-1]))  # type: ignore[arg-type]
        return layers[1:]  # type: ignore[return-value]

    def features(self, inputs: Tensor | Rows, beside: Tensor | None = None) -> Tensor:
        layer = self.eyes(inputs) if self.eyes else inputs.tensor if isinstance(inputs, Rows) else inputs
        return layer if beside is None else torch.cat([layer, beside], 1)

    def _hidden(self, depth: int, below: Tensor) -> Tensor:
        return self.activate(self.stack[depth](below))

    def _parts(self) -> list[Tensor]:
        return parts_of(self.stack)

    def first_layer(self, inputs: Inputs) -> Tensor:
        return self.stack[0](self.eyes(inputs) if self.eyes else inputs)

    @property
    def activate(self) -> Callable[[Tensor], Tensor]:
        return tanh if self.tanh else torch.relu

    def output_layers(self) -> list[Affine]:
        return self.stack[-1:]
