"""Sampling from, and losses on, a softmax policy. Each loss comes with its gradient."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

# The logit of an action that a task does not have. It is finite, so that 0 times it stays 0.
RULED_OUT = -1e9


class KnownGradients(torch.autograd.Function):
    """Joins a loss to the graph: `apply(loss, gradients, *inputs)`, with a gradient for each input."""

    @staticmethod
    def forward(ctx: Any, loss: float, gradients: list[np.ndarray], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.from_numpy(np.array(loss, np.float32))

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> Any:
        scale = output_gradients[0].item()
        return None, None, *(torch.from_numpy(gradient * scale) for gradient in ctx.gradients)


@njit(inline="always")
def _softmax(logits: np.ndarray, row: int, chances: np.ndarray) -> float:
    """Fills `chances`, and returns what turns the row's logits into log-probabilities when subtracted."""
    top, total = logits[row, 0], np.float32(0)
    for action in range(1, len(chances)):
        top = max(top, logits[row, action])
    for action in range(len(chances)):
        chances[action] = math.exp(logits[row, action] - top)
        total += chances[action]
    for action in range(len(chances)):
        chances[action] /= total
    return top + math.log(total)


@njit(cache=True, error_model="numpy")
def sample(logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An action under each row's limit, and its log-probability. A negative uniform takes the likeliest."""
    actions, log_probs = np.zeros(len(logits), np.int64), np.empty(len(logits), np.float32)
    room = np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        chances = room[: limits[row]]
        shift, left = _softmax(logits, row, chances), uniforms[row]
        if left < 0:
            actions[row] = chances.argmax()
        for action in range(len(chances)):
            actions[row] = action if left >= 0 else actions[row]
            left -= chances[action]
        log_probs[row] = logits[row, actions[row]] - shift
    return actions, log_probs


@njit(cache=True)
def choose_greedily(values: np.ndarray, limits: np.ndarray, uniforms: np.ndarray, epsilon: float) -> np.ndarray:
    """The best action under each row's limit, or any of them where the uniform is under `epsilon` or over 1."""
    actions = np.empty(len(values), np.int64)
    for row, uniform in enumerate(uniforms):
        share = uniform - 1 if uniform >= 1 else uniform / epsilon
        actions[row] = int(share * limits[row]) if 0 <= share < 1 else values[row, : limits[row]].argmax()
    return actions


@njit(inline="always")
def _loosen(
    logits: np.ndarray,
    row: int,
    shift: float,
    chances: np.ndarray,
    least_share: float,
    gradient: np.ndarray,
    weight: float,
) -> float:
    """The divergence from the policy with its least chances raised. Adds `weight` times its gradient."""
    allowed = 0
    for action in range(len(chances)):
        allowed += logits[row, action] > RULED_OUT / 2
    least = least_share / allowed
    total, gap, log_least = 1.0, 0.0, math.log(least)
    for action in range(len(chances)):
        if chances[action] < least and logits[row, action] > RULED_OUT / 2:
            total += least - chances[action]
            gap += least * (log_least - logits[row, action] + shift)
    if total == 1:
        return 0.0
    for action in range(len(chances)):
        if logits[row, action] > RULED_OUT / 2:
            gradient[row, action] += weight * (chances[action] - max(chances[action], least) / total)
    return gap / total - math.log(total)


@njit(cache=True, error_model="numpy")
def ppo_loss(
    settings: tuple[float, ...],
    logits: np.ndarray,
    values: np.ndarray,
    actions: np.ndarray,
    old_log_probs: np.ndarray,
    old_values: np.ndarray,
    advantages: np.ndarray,
    returns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms of `backends.objective.TERMS`, and the gradients of their total by logits and by values."""
    clip, value_clip, entropy_weight, value_weight, floor, loosening_weight, least_share = settings
    count = len(logits)
    centre, spread = 0.0, 1.0
    if floor > 0 and count > 1:
        centre = float(advantages.mean())
        spread = math.sqrt(((advantages - centre) ** 2).sum() / (count - 1)) + floor
    by_logits, by_values = np.empty_like(logits), np.empty_like(values)
    chances = np.empty(logits.shape[1], np.float32)
    policy_loss = value_loss = entropy_loss = loosening = divergence = clipped = 0.0
    for row in range(count):
        shift, entropy = _softmax(logits, row, chances), np.float32(0)
        for action in range(len(chances)):
            entropy -= chances[action] * (logits[row, action] - shift)
        log_ratio = logits[row, actions[row]] - shift - old_log_probs[row]
        ratio, advantage = math.exp(log_ratio), (advantages[row] - centre) / spread
        gain, bounded_gain = advantage * ratio, advantage * min(max(ratio, 1 - clip), 1 + clip)
        pull, push = np.float32((gain <= bounded_gain) * gain / count), np.float32(entropy_weight / count)
        for action in range(len(chances)):
            by_logits[row, action] = chances[action] * (pull + push * (logits[row, action] - shift + entropy))
        by_logits[row, actions[row]] -= pull
        if loosening_weight:
            loosening += loosening_weight * _loosen(
                logits, row, shift, chances, least_share, by_logits, loosening_weight / count
            )

        change = values[row] - old_values[row]
        free = abs(change) <= value_clip
        error = (values[row] if free else old_values[row] + math.copysign(value_clip, change)) - returns[row]
        by_values[row] = free * 2 * value_weight * error / count

        policy_loss -= min(gain, bounded_gain)
        value_loss += error * error
        entropy_loss -= float(entropy)
        divergence += ratio - 1 - log_ratio
        clipped += abs(ratio - 1) > clip
    total = policy_loss + entropy_weight * entropy_loss + value_weight * value_loss + loosening
    return (
        np.array([total, policy_loss, value_loss, entropy_loss, loosening, divergence, clipped]) / count,
        by_logits,
        by_values,
    )


@njit(cache=True, error_model="numpy")
def divergence(targets: np.ndarray, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean KL divergence from the targets' distribution to the logits', and its gradient."""
    total, gradient = 0.0, np.empty_like(logits)
    wanted, chances = np.empty(logits.shape[1], np.float32), np.empty(logits.shape[1], np.float32)
    for row in range(len(logits)):
        target_shift, shift = _softmax(targets, row, wanted), _softmax(logits, row, chances)
        for action in range(len(chances)):
            total += wanted[action] * ((targets[row, action] - target_shift) - (logits[row, action] - shift))
            gradient[row, action] = (chances[action] - wanted[action]) / np.float32(len(logits))
    return total / len(logits), gradient
