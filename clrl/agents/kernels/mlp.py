"""A whole multilayer perceptron on sparse views or dense rows as one node of the autograd graph."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.kernels.views import SparseViews

# Not under `torch.autograd.grad`, whose caller wants the gradients back.
_fills_gradients = ContextVar("fills_gradients", default=False)


def mlp(inputs: SparseViews | Tensor, tanh: bool, parameters: Sequence[Tensor], added: Sequence[Tensor] = ()) -> Tensor:
    """`parameters` alternate weight and bias. Every layer but the last is followed by tanh, or else ReLU.

    `added` is empty, or has a term for each layer after the first. For views, it has a row for each distinct one.
    """
    if torch.is_grad_enabled():
        return _Mlp.apply(inputs, tanh, len(parameters), *parameters, *added)
    return torch.from_numpy(through_layers(_for_numpy(inputs), tanh, [each.numpy() for each in parameters], added)[0])


def _for_numpy(inputs: SparseViews | Tensor) -> SparseViews | np.ndarray:
    return inputs if isinstance(inputs, SparseViews) else inputs.numpy()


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


def through_layers(
    inputs: SparseViews | np.ndarray, tanh: bool, arrays: list[np.ndarray], added: Sequence[Tensor] = ()
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The outputs, and the hidden layers."""
    is_sparse, hidden = isinstance(inputs, SparseViews), []
    layer = inputs.times(*arrays[:2]) if is_sparse else affine(inputs, *arrays[:2])  # type: ignore[union-attr, arg-type]
    for weight, bias in zip(arrays[2::2], arrays[3::2], strict=True):
        hidden.append(activate(layer, tanh))
        layer = affine(layer, weight, bias)
        if added:
            layer += added[len(hidden) - 1].numpy()
    return layer.take(inputs.rows, 0) if is_sparse else layer, hidden  # type: ignore[union-attr]


def activate(layer: np.ndarray, tanh: bool) -> np.ndarray:
    """In place."""
    return np.tanh(layer, out=layer) if tanh else rectify(layer)


def affine(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    outputs = inputs @ weight
    _add_bias(outputs, bias)
    return outputs


def backward(losses: Sequence[Tensor]) -> None:
    """`torch.autograd.backward`, but towers add to their parameters' `grad` themselves, which costs less."""
    token = _fills_gradients.set(True)
    try:
        torch.autograd.backward(losses)
    finally:
        _fills_gradients.reset(token)


def _left_to_torch(parameter: Tensor, was_trained: bool, gradient: np.ndarray | None) -> np.ndarray | None:
    """Adds the gradient to the parameter's own, unless it must travel on or a hook must see it.

    A parameter may have been frozen for the forward pass alone, as SAC's critic is.
    """
    is_watched = parameter._backward_hooks or parameter._post_accumulate_grad_hooks
    if is_watched or not (was_trained and parameter.requires_grad and parameter.is_leaf) or parameter.grad is None:
        return gradient
    total = parameter.grad.numpy()
    total += gradient
    return None


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: SparseViews | Tensor, tanh: bool, n_parameters: int, *tensors: Tensor) -> Tensor:
        rows, arrays = _for_numpy(inputs), [parameter.numpy() for parameter in tensors[:n_parameters]]
        outputs, hidden = through_layers(rows, tanh, arrays, tensors[n_parameters:])
        ctx.saved, ctx.parameters = (rows, tanh, arrays[::2], hidden), tensors[:n_parameters]
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "second derivatives need the plain layers: pass `networks.dense(observations)` to the module"
            )
        inputs, tanh, (first, *weights), hidden = ctx.saved
        by_input, _, _, *by_tensor = ctx.needs_input_grad
        by_parameter, by_added = by_tensor[: 2 * len(hidden) + 2], by_tensor[2 * len(hidden) + 2 :]
        gradient, is_trained = np.ascontiguousarray(output_gradients[0].numpy()), any(by_parameter)
        is_sparse = isinstance(inputs, SparseViews)
        if is_sparse:
            gradient, bias_gradient = gather_repeats(gradient, inputs.rows, len(inputs.firsts))
        else:
            bias_gradient = gradient.sum(0)
        backwards: list[np.ndarray | None] = []
        of_added = []
        for weight, below in zip(reversed(weights), reversed(hidden), strict=True):
            if by_added:
                of_added.append(gradient)
            backwards += (bias_gradient, below.T @ gradient) if is_trained else (None, None)
            gradient = np.dot(gradient, weight.T)
            bias_gradient = through_activation(gradient, below, tanh)
        if is_sparse:
            backwards += bias_gradient, inputs.transposed_times(gradient, bias_gradient)
        else:
            backwards += (bias_gradient, inputs.T @ gradient) if is_trained else (None, None)
        if _fills_gradients.get():
            backwards = list(map(_left_to_torch, reversed(ctx.parameters), reversed(by_parameter), backwards))
        backwards += None, None, np.dot(gradient, first.T) if by_input else None
        return tuple(None if each is None else torch.from_numpy(each) for each in reversed([*of_added, *backwards]))


@njit(cache=True)
def _add_bias(layer: np.ndarray, bias: np.ndarray) -> None:
    for row in range(len(layer)):
        for j in range(len(bias)):
            layer[row, j] += bias[j]


@njit(cache=True)
def rectify(layer: np.ndarray) -> np.ndarray:
    """In place. A NaN stays one."""
    for row in range(len(layer)):
        for j in range(layer.shape[1]):
            layer[row, j] = np.float32(0) if layer[row, j] < 0 else layer[row, j]
    return layer


@njit(cache=True)
def gather_repeats(gradient: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient summed over the repeats of each of `count` distinct rows, and over all rows."""
    width = gradient.shape[1]
    gathered, total = np.zeros((count, width), np.float32), np.zeros(width, np.float32)
    for row in range(len(rows)):
        into = np.uint64(rows[row])
        for j in range(width):
            gathered[into, j] += gradient[row, j]
            total[j] += gradient[row, j]
    return gathered, total


@njit(cache=True)
def through_activation(gradient: np.ndarray, outputs: np.ndarray, tanh: bool) -> np.ndarray:
    """Carry `gradient` back through the activation in place, and return its column sums."""
    total = np.zeros(gradient.shape[1], np.float32)
    for row in range(len(gradient)):
        for j in range(len(total)):
            output = outputs[row, j]
            gradient[row, j] *= np.float32(1) - output * output if tanh else np.float32(output > 0)
            total[j] += gradient[row, j]
    return total
