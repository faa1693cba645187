"""Adam's step in one pass over memory, which also clears the gradient."""

import numpy as np
from numba import njit

# The moments of inputs that stop appearing would decay into denormal numbers, which are slow.
_NEGLIGIBLE = np.float32(1e-30)


@njit(cache=True, fastmath={"reassoc"})
def _norm(vector: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(len(vector)):
        total += vector[k] * vector[k]
    return np.sqrt(total)


@njit(cache=True, error_model="numpy")
def adam_step(
    settings: tuple[float, ...], weights: np.ndarray, gradient: np.ndarray, mean: np.ndarray, square: np.ndarray
) -> None:
    max_norm, step_size, epsilon, beta1, beta2 = settings
    scale = np.float32(min(max_norm / (_norm(gradient) + 1e-6), 1.0))
    rate, guard, zero = np.float32(step_size), np.float32(epsilon), np.float32(0)
    gain1, gain2 = np.float32(1 - beta1), np.float32(1 - beta2)
    for k in range(len(weights)):
        slope = gradient[k] * scale
        first = mean[k] + gain1 * (slope - mean[k])
        second = square[k] + gain2 * (slope * slope - square[k])
        mean[k] = zero if abs(first) < _NEGLIGIBLE else first
        square[k] = zero if second < _NEGLIGIBLE else second
        weights[k] -= rate * first / (np.sqrt(second) + guard)
        gradient[k] = zero
