"""Sampling from, and losses on, a diagonal Gaussian policy."""

import math

import numpy as np
from numba import njit

# These three are SB3's.
LEAST_LOG_DEVIATION, MOST_LOG_DEVIATION, GUARD = -20.0, 2.0, 1e-6
HALF_LOG_TAU = math.log(math.tau) / 2
_U = np.uint64


@njit(inline="always")
def bounded(log_deviation: float) -> float:
    return min(max(log_deviation, LEAST_LOG_DEVIATION), MOST_LOG_DEVIATION)


@njit(inline="always")
def _another(uniform: float, number: int) -> float:
    """One uniform stands for as many independent ones as an action needs (SplitMix64's mixing)."""
    bits = _U(uniform * 2**52) + _U(number + 1) * _U(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> _U(27))) * _U(0x94D049BB133111EB)
    return (float((bits ^ (bits >> _U(31))) >> _U(12)) + 0.5) / 2**52


@njit(cache=True, error_model="numpy")
def sample(
    logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray, squashed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Actions, which are 0 from each row's limit on, and the log-probabilities of the draws before any squashing."""
    width = logits.shape[1] // 2
    actions = np.zeros((len(logits), width), np.float32)
    log_probs = np.full(len(logits), -width * HALF_LOG_TAU, np.float32)
    for row, uniform in enumerate(uniforms):
        for k in range(limits[row]):
            noise, log_deviation = 0.0, bounded(logits[row, width + k])
            if uniform >= 0:
                radius = math.sqrt(-2 * math.log(_another(uniform, 2 * k)))
                noise = radius * math.cos(2 * math.pi * _another(uniform, 2 * k + 1))
            draw = logits[row, k] + math.exp(log_deviation) * noise
            actions[row, k] = 2 * _another(uniform, k) - 1 if uniform >= 1 else math.tanh(draw) if squashed else draw
            log_probs[row] -= noise * noise / 2 + log_deviation
    return actions, log_probs


@njit(cache=True, error_model="numpy")
def divergence(targets: np.ndarray, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean KL divergence from the targets' distribution to the logits', and its gradient."""
    total, gradient, count, width = 0.0, np.empty_like(logits), len(logits), logits.shape[1] // 2
    for row in range(count):
        for k in range(width):
            wanted, own = bounded(targets[row, width + k]), bounded(logits[row, width + k])
            gap, precision = logits[row, k] - targets[row, k], math.exp(-2 * own)
            excess = (math.exp(2 * wanted) + gap * gap) * precision - 1
            total += own - wanted + excess / 2
            gradient[row, k] = gap * precision / count
            gradient[row, width + k] = -excess / count * (own == logits[row, width + k])
    return total / count, gradient
