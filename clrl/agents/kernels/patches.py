"""Convolutions that compute each distinct patch of a batch of pictures once.

Drawn pictures repeat their tiles, sprites and backgrounds. So a layer is kept as a table of distinct rows and a map
of their numbers, and the next layer has a row for each distinct window of that map.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from clrl.agents.kernels.mlp import affine, gather_repeats, rectify, through_activation
from clrl.agents.kernels.views import hash_factors

# With more of the pictures' bytes in distinct blocks, as in photographs, torch's convolutions are faster.
_MOST_DISTINCT = 0.2
_U = np.uint64


class Patches:
    """`forms` are each convolution's side and stride. The first side is a multiple of its stride.

    `blocks` are the distinct squares of that stride.
    """

    def __init__(self, pictures: np.ndarray, forms: Sequence[tuple[int, int]]) -> None:
        (first_side, self.block), *others = forms
        lines, run = np.ascontiguousarray(pictures).reshape(*pictures.shape[:2], -1), self.block * pictures.shape[3]
        word = np.dtype(f"u{np.gcd(run, 4)}")
        lines, run = lines[:, :, : lines.shape[2] // run * run], run // word.itemsize
        self._numbers, blocks = _windows(np.ascontiguousarray(lines).view(word), self.block, run, self.block, run)
        self.blocks, self._forms = blocks.view(np.uint8), [(first_side // self.block, 1), *others]
        self.repeat_enough = len(self.blocks) * self.blocks.shape[1] <= _MOST_DISTINCT * pictures.size

    @cached_property
    def windows(self) -> list[np.ndarray]:
        """Each layer's rows by those of the one below, and then each picture by the rows of the last layer."""
        numbers, layers = self._numbers, []
        for side, stride in self._forms:
            numbers, windows = _windows(numbers, side, side, stride, stride)
            layers.append(windows)
        return [*layers, numbers.reshape(len(numbers), -1)]


def _windows(maps: np.ndarray, height: int, width: int, down: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    # A tuple's length is known when the kernel compiles, so its short loops are unrolled.
    return _find_windows(maps, (0,) * height, (0,) * width, down, across, hash_factors(height * width))


def convolve(patches: Patches, parameters: Sequence[Tensor]) -> Tensor:
    """Each convolution and its ReLU, for each picture, flat with the channels first.

    `parameters` alternate weight and bias.
    """
    return _Convolve.apply(patches, *parameters)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Patches, *parameters: Tensor) -> Tensor:
        table, layers = patches.blocks / np.float32(255), []
        for depth, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            windows, ordered = patches.windows[depth], _ordered(weight, 1 if depth else patches.block)
            inputs, matrix = table.take(windows, 0).reshape(len(windows), -1), ordered.flatten(0, -2).numpy()
            table = rectify(affine(inputs, matrix, bias.numpy()))
            layers.append((inputs, matrix, table, weight.shape))
        ctx.saved = patches, layers
        return torch.from_numpy(table.take(patches.windows[-1], 0)).transpose(1, 2).flatten(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        patches, layers = ctx.saved
        gradient = output_gradients[0].unflatten(1, (layers[-1][2].shape[1], -1)).transpose(1, 2).contiguous().numpy()
        backwards: list[Tensor] = []
        for depth, (inputs, matrix, table, shape) in reversed(list(enumerate(layers))):
            readers = patches.windows[depth + 1].ravel()
            gradient = gather_repeats(gradient.reshape(len(readers), -1), readers, len(table))[0]
            by_bias, by_weight = through_activation(gradient, table, False), torch.empty(shape)
            ordered = _ordered(by_weight, 1 if depth else patches.block)
            ordered.copy_(torch.from_numpy(inputs.T @ gradient).view(ordered.shape))
            backwards += torch.from_numpy(by_bias), by_weight
            gradient = gradient @ matrix.T if depth else gradient
        return None, *reversed(backwards)


def _ordered(weight: Tensor, block: int) -> Tensor:
    """A view in the order of a window's inputs: by block, by place in the block and by channel. Outputs come last."""
    return weight.unflatten(3, (-1, block)).unflatten(2, (-1, block)).permute(2, 4, 3, 5, 1, 0)


@njit(cache=True)
def _find_windows(
    maps: np.ndarray, lines: tuple[int, ...], columns: tuple[int, ...], down: int, across: int, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's number among the distinct ones, and what each of those holds."""
    height, width = len(lines), len(columns)
    shape = len(maps), (maps.shape[1] - height) // down + 1, (maps.shape[2] - width) // across + 1
    numbers, size, bits = np.empty(shape, np.uint32), height * width, 4
    while 1 << bits < 2 * numbers.size:
        bits += 1
    slots, distinct, count = np.zeros(1 << bits, np.uint32), np.empty((numbers.size + 1, size), maps.dtype), _U(0)
    for picture, y, x in np.ndindex(shape):
        digest = _U(0)
        for line in range(height):
            for column in range(width):
                value, index = maps[picture, _U(y * down + line), _U(x * across + column)], _U(line * width + column)
                distinct[count, index] = value
                digest += _U(value) * _U(factors[index])
        slot = digest * _U(0x9E3779B97F4A7C15) >> _U(64 - bits)
        while slots[slot]:
            other, differs = slots[slot] - _U(1), False
            for column in range(size):
                differs |= distinct[count, column] != distinct[other, column]
            if not differs:
                break
            slot = (slot + _U(1)) & _U(len(slots) - 1)
        if not slots[slot]:
            count += _U(1)
            slots[slot] = count
        numbers[picture, y, x] = slots[slot] - 1
    return numbers, distinct[:count]
