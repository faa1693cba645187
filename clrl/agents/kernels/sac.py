"""SAC's squashed draws, and all of its gradients in one call for towers of ReLU layers on vectors.

A tower is its `widths` and a flat vector of each layer's weight and then bias, as the optimiser lays them out.
"""

import math
from typing import Any

import numpy as np

# The kernel's products use SciPy's BLAS, whose threads can be limited only once it is loaded.
import scipy.linalg  # noqa: F401
import torch
from numba import njit
from torch import Tensor

from clrl.agents.kernels.gaussian import GUARD, HALF_LOG_TAU, bounded

_ZERO = np.float32(0)


class Squash(torch.autograd.Function):
    """`apply(logits, noise, limits)`: the tanh of the draws that `noise` gives, and their log-probabilities."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, noise: np.ndarray, limits: np.ndarray) -> tuple[Tensor, Tensor]:
        actions, log_probs, ctx.slopes = _squash(logits.detach().numpy(), noise, limits)
        return torch.from_numpy(actions), torch.from_numpy(log_probs)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        by_action, by_log_prob = (gradient.numpy() for gradient in output_gradients)
        return (
            torch.from_numpy(np.tile(by_action, 2) * ctx.slopes[0] + by_log_prob[:, None] * ctx.slopes[1]),
            None,
            None,
        )


@njit(cache=True, error_model="numpy")
def _squash(logits: np.ndarray, noise: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also the slopes, by each logit, of its action and of the row's log-probability."""
    count, width = noise.shape
    actions, log_probs = np.zeros_like(noise), np.zeros(count, np.float32)
    slopes = np.zeros((2, count, 2 * width), np.float32)
    for row in range(count):
        for k in range(limits[row]):
            log_deviation = bounded(logits[row, width + k])
            free, offset = log_deviation == logits[row, width + k], math.exp(log_deviation) * noise[row, k]
            actions[row, k] = action = math.tanh(logits[row, k] + offset)
            stretch = 1 - action * action
            log_probs[row] -= noise[row, k] ** 2 / 2 + log_deviation + HALF_LOG_TAU + math.log(stretch + GUARD)
            crowding = 2 * action * stretch / (stretch + GUARD)
            slopes[0, row, k], slopes[0, row, width + k] = stretch, free * stretch * offset
            slopes[1, row, k], slopes[1, row, width + k] = crowding, free * (crowding * offset - 1)
    return actions, log_probs, slopes


@njit(cache=True)
def _forward(weights: np.ndarray, widths: np.ndarray, inputs: np.ndarray) -> list[np.ndarray]:
    """Every layer, from the inputs to the outputs."""
    layers, at = [inputs], 0
    for depth in range(1, len(widths)):
        n_inputs, width = widths[depth - 1], widths[depth]
        end = at + n_inputs * width
        layer, bias = layers[-1] @ weights[at:end].reshape(n_inputs, width), weights[end : end + width]
        least = _ZERO if depth < len(widths) - 1 else np.float32(-np.inf)
        for row in range(len(layer)):
            for j in range(width):
                total = layer[row, j] + bias[j]
                layer[row, j] = least if total < least else total
        layers.append(layer)
        at = end + width
    return layers


@njit(cache=True)
def _backward(
    weights: np.ndarray, layers: list[np.ndarray], rows: np.ndarray, slopes: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """From the slopes of the outputs in those `rows`. Fills `gradient`, or if it is empty returns the inputs' slopes.

    With a gradient, the rows must be the first ones.
    """
    end = len(weights)
    for depth in range(len(layers) - 2, -1, -1):
        below, width = layers[depth], slopes.shape[1]
        end -= width
        at = end - below.shape[1] * width
        if len(gradient):
            np.dot(below[: len(rows)].T, slopes, gradient[at:end].reshape(-1, width))
            sums = np.zeros(width, np.float32)
            for row in range(len(rows)):
                for j in range(width):
                    sums[j] += slopes[row, j]
            gradient[end : end + width] = sums
            if not depth:
                break
        slopes, end = slopes @ weights[at:end].reshape(-1, width).T, at
        for k in range(len(rows) if depth else 0):
            active = below[rows[k]]
            for j in range(len(active)):
                slopes[k, j] = slopes[k, j] if active[j] > 0 else _ZERO
    return slopes


@njit(cache=True)
def _beside(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The observations come round again if there are more actions."""
    width = observations.shape[1]
    inputs = np.empty((len(actions), width + actions.shape[1]), np.float32)
    for row in range(len(inputs)):
        for j in range(inputs.shape[1]):
            inputs[row, j] = observations[row % len(observations), j] if j < width else actions[row, j - width]
    return inputs


@njit(cache=True, error_model="numpy")
def gradients(
    widths: tuple[np.ndarray, np.ndarray],
    vectors: tuple[np.ndarray, np.ndarray, np.ndarray],
    transitions: tuple[np.ndarray, ...],
    noise: np.ndarray,
    temperature: float,
    actor_weight: float,
) -> tuple[float, float, float]:
    """Returns the critics' loss, the actor's, and the mean log-probability of its draws.

    `widths` are the actor's and a twin's. `vectors` are the weights, the target twins', and the gradient to fill.
    `noise` is for the draws in the observations, then for those in the next ones.
    """
    (weights, targets, gradient), (observations, limits, taken, rewards, discounts, reached) = vectors, transitions
    count, size, split = len(rewards), len(targets) // 2, len(weights) - len(targets)
    everyone, nothing = np.arange(count), gradient[:0]

    actor = _forward(weights[:split], widths[0], np.concatenate((observations, reached)))
    actions, log_probs, by_logit = _squash(actor[-1], noise, np.concatenate((limits, limits)))
    onward = _beside(reached, actions[count:])
    ahead = [_forward(targets[k * size : (k + 1) * size], widths[1], onward)[-1] for k in range(2)]
    soft = np.minimum(ahead[0], ahead[1])[:, 0] - np.float32(temperature) * log_probs[count:]
    wanted = (rewards + discounts * soft).reshape(count, 1)

    # The actions that were taken, then the actor's.
    inputs = _beside(observations, np.concatenate((taken, actions[:count])))
    twins = [_forward(weights[split + k * size : split + (k + 1) * size], widths[1], inputs) for k in range(2)]
    first, second = twins[0][-1][count:, 0], twins[1][-1][count:, 0]
    critic_loss, by_action = 0.0, np.zeros((count, taken.shape[1]), np.float32)
    for k in range(2):
        own, errors = slice(split + k * size, split + (k + 1) * size), twins[k][-1][:count] - wanted
        critic_loss += np.square(errors).mean() / 2
        _backward(weights[own], twins[k], everyone, errors / np.float32(count), gradient[own])
        # Only the lower twin has a say in a row.
        rows = np.flatnonzero((second < first) == k)
        if len(rows):
            ones = np.ones((len(rows), 1), np.float32)
            by_action[rows] = _backward(weights[own], twins[k], count + rows, ones, nothing)[:, observations.shape[1] :]

    slopes = np.empty((count, by_logit.shape[2]), np.float32)
    for row in range(count):
        for j in range(slopes.shape[1]):
            slope = temperature * by_logit[1, row, j] - by_action[row, j % taken.shape[1]] * by_logit[0, row, j]
            slopes[row, j] = actor_weight / count * slope
    _backward(weights[:split], actor, everyone, slopes, gradient[:split])
    log_prob = log_probs[:count].mean()
    return critic_loss, actor_weight * (temperature * log_prob - np.minimum(first, second).mean()), log_prob
