"""A whole multilayer perceptron on sparse views as one node of the autograd graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.kernels.views import SparseViews


def mlp(views: SparseViews, tanh: bool, parameters: Sequence[Tensor]) -> Tensor:
    """`parameters` alternate weight and bias. Every layer but the last is followed by tanh, or else ReLU."""
    if torch.is_grad_enabled():
        return _Mlp.apply(views, tanh, *parameters)
    return _forward(views, tanh, [parameter.numpy() for parameter in parameters])[0]


def tanh(inputs: Tensor) -> Tensor:
    """NumPy's is ten times as fast as torch's on some processors."""
    if not kernels.apply_to(inputs):
        return inputs.tanh()
    return _Tanh.apply(inputs) if inputs.requires_grad else torch.from_numpy(np.tanh(inputs.numpy()))


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        outputs = torch.from_numpy(np.tanh(inputs.numpy()))
        ctx.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(*output_gradients, *ctx.saved_tensors)


def _forward(views: SparseViews, tanh: bool, arrays: list[np.ndarray]) -> tuple[Tensor, list[np.ndarray]]:
    hidden, layer = [], views.times(arrays[0], arrays[1])
    for weight, bias in zip(arrays[2::2], arrays[3::2], strict=True):
        hidden.append(np.tanh(layer, out=layer) if tanh else np.maximum(layer, 0, out=layer))
        layer = layer @ weight
        _add_bias(layer, bias)
    return torch.from_numpy(layer.take(views.rows, 0)), hidden


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, views: SparseViews, tanh: bool, *parameters: Tensor) -> Tensor:
        arrays = [parameter.numpy() for parameter in parameters]
        outputs, hidden = _forward(views, tanh, arrays)
        ctx.saved = views, tanh, arrays[2::2], hidden
        return outputs

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "second derivatives need the plain layers: pass `networks.dense(observations)` to the module"
            )
        views, tanh, weights, hidden = ctx.saved
        gradient, bias_gradient = _gather_repeats(np.ascontiguousarray(output_gradients[0].numpy()), views.rows)
        backwards: list[np.ndarray] = []
        for weight, inputs in zip(reversed(weights), reversed(hidden), strict=True):
            backwards += bias_gradient, inputs.T @ gradient
            gradient = np.dot(gradient, weight.T)
            bias_gradient = _through_activation(gradient, inputs, tanh)
        backwards += bias_gradient, views.transposed_times(gradient, bias_gradient)
        return None, None, *map(torch.from_numpy, reversed(backwards))


@njit(cache=True)
def _add_bias(layer: np.ndarray, bias: np.ndarray) -> None:
    for row in range(len(layer)):
        for j in range(len(bias)):
            layer[row, j] += bias[j]


@njit(cache=True)
def _gather_repeats(gradient: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient summed over each view's repeats, and over all rows."""
    width = gradient.shape[1]
    gathered, total = np.zeros((rows.max() + 1, width), np.float32), np.zeros(width, np.float32)
    for row in range(len(rows)):
        into = np.uint64(rows[row])
        for j in range(width):
            gathered[into, j] += gradient[row, j]
            total[j] += gradient[row, j]
    return gathered, total


@njit(cache=True)
def _through_activation(gradient: np.ndarray, outputs: np.ndarray, tanh: bool) -> np.ndarray:
    """Carry `gradient` back through the activation in place, and return its column sums."""
    total = np.zeros(gradient.shape[1], np.float32)
    for row in range(len(gradient)):
        for j in range(len(total)):
            output = outputs[row, j]
            gradient[row, j] *= np.float32(1) - output * output if tanh else np.float32(output > 0)
            total[j] += gradient[row, j]
    return total
