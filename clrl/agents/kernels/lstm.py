"""An LSTM over many steps as one node of the autograd graph."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor


class Unrolled(torch.autograd.Function):
    """`apply(gates, weight, bias, memories, going)`: the memory after each row. See `recurrent.RecurrentActor`."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, bias: Tensor, memories: np.ndarray, going: np.ndarray) -> Any:
        width, size = len(memories), len(weight)
        # A sigmoid is a tanh of half its input, so one call of NumPy's fast tanh serves all four gates.
        halves = np.repeat(np.array([0.5, 0.5, 0.5, 1], np.float32), size)
        opened = ((gates.detach().numpy() + bias.numpy()) * halves).reshape(-1, width, 4 * size)
        feedback, kept = weight.numpy() * halves, going.reshape(-1, width, 1).astype(np.float32)
        before, after = np.empty((2, len(opened), width, 2 * size), np.float32)
        squashed = np.empty((len(opened), width, size), np.float32)
        for time, now in enumerate(opened):
            np.multiply(memories, kept[time], out=before[time])
            now += before[time, :, :size] @ feedback
            _fill_cell(np.tanh(now, out=now), before[time], after[time], squashed[time])
            np.multiply(
                now[:, 2 * size : 3 * size], np.tanh(squashed[time], out=squashed[time]), out=after[time, :, :size]
            )
            memories = after[time]
        ctx.saved = opened, before, squashed, kept, weight.numpy()
        return torch.from_numpy(after.reshape(-1, 2 * size))

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        opened, before, squashed, kept, weight = ctx.saved
        size, by_gates, backwards = len(weight), np.empty_like(opened), np.ascontiguousarray(weight.T)
        by_memory, carried = output_gradients[0].numpy().reshape(before.shape), np.zeros_like(before[0])
        for time in reversed(range(len(opened))):
            carried += by_memory[time]
            _through_step(opened[time], before[time], squashed[time], carried, by_gates[time])
            carried[:, :size] = by_gates[time] @ backwards
            carried *= kept[time]
        by_gates = by_gates.reshape(-1, 4 * size)
        by_weight = before.reshape(-1, 2 * size)[:, :size].T @ by_gates
        return *map(torch.from_numpy, (by_gates, by_weight, by_gates.sum(0))), None, None


@njit(cache=True)
def _fill_cell(gates: np.ndarray, before: np.ndarray, after: np.ndarray, cells: np.ndarray) -> None:
    """Turn the first three gates' tanh into sigmoids, and write the new cells to `after` and to `cells`."""
    size, half = cells.shape[1], np.float32(0.5)
    for row in range(len(gates)):
        now = gates[row]
        for j in range(3 * size):
            now[j] = now[j] * half + half
        admit, keep, news, old, new = now[:size], now[size:], now[3 * size :], before[row, size:], after[row, size:]
        for j in range(size):
            cells[row, j] = new[j] = keep[j] * old[j] + admit[j] * news[j]


@njit(cache=True)
def _through_step(
    gates: np.ndarray, before: np.ndarray, squashed: np.ndarray, carried: np.ndarray, by_gates: np.ndarray
) -> None:
    """From the gradient by a step's memory to that by its gates. The cell's half of `carried` moves a step back."""
    size, one = squashed.shape[1], np.float32(1)
    for row in range(len(gates)):
        now, by_gate, by_cell, old = (
            gates[row].reshape(4, size),
            by_gates[row].reshape(4, size),
            carried[row, size:],
            before[row, size:],
        )
        for j in range(size):
            by_cell[j] += carried[row, j] * now[2, j] * (one - squashed[row, j] * squashed[row, j])
        for j in range(size):
            by_gate[0, j] = by_cell[j] * now[3, j] * now[0, j] * (one - now[0, j])
        for j in range(size):
            by_gate[1, j] = by_cell[j] * old[j] * now[1, j] * (one - now[1, j])
        for j in range(size):
            by_gate[2, j] = carried[row, j] * squashed[row, j] * now[2, j] * (one - now[2, j])
        for j in range(size):
            by_gate[3, j] = by_cell[j] * now[0, j] * (one - now[3, j] * now[3, j])
        for j in range(size):
            by_cell[j] *= now[1, j]
