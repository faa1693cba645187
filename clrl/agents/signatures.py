"""What a task is like, as sums that take a moment to update and hold no observation.

They read only the openings of episodes. The rest changes as the policy learns, and would pass for a new task.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.inputs import dense

_MOST_INPUTS, _MOST_PREDICTED = 2048, 64
# In units of the logarithm of an error. Without it, a task that always starts alike would have no spread.
_LEAST_SPREAD = 0.05


def numbers(observations: Tensor, most: int = _MOST_INPUTS) -> np.ndarray:
    """Rows of floats. Of a large observation, an evenly spread part."""
    rows = dense(observations)
    # Odd, so that it does not fall on one channel of a picture.
    stride = math.ceil(rows.shape[1] / most) | 1
    return rows[:, ::stride].cpu().numpy().astype(float)


class Usual:
    """The running mean and spread of about the last `window` values."""

    def __init__(self, window: int) -> None:
        self._window, self.count, self.mean, self.variance = window, 0, 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        if len(values):
            self.count += len(values)
            weight, shift = min(len(values) / min(self.count, self._window), 1), float(values.mean()) - self.mean
            self.variance = (1 - weight) * (self.variance + weight * shift**2) + weight * float(values.var())
            self.mean += weight * shift

    def standard(self, values: np.ndarray, least_spread: float = _LEAST_SPREAD) -> np.ndarray:
        return (values - self.mean) / (math.sqrt(self.variance) + least_spread)

    def state_dict(self) -> dict[str, Any]:
        return {"moments": [self.count, self.mean, self.variance]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.mean, self.variance = state["moments"]


class _Model:
    """`sums` are all that it knows, and `usual` is what its errors were on rows that it had not learned yet."""

    def __init__(self) -> None:
        self.count, self.sums, self.usual = 0, list[np.ndarray](), Usual(512)

    def _sums_of(self, rows: Any) -> list[np.ndarray]:
        raise NotImplementedError

    def errors(self, rows: Any) -> np.ndarray:
        raise NotImplementedError

    def learn(self, rows: Any, errors: np.ndarray | None = None) -> None:
        if self.count:
            self.usual.add(self.errors(rows) if errors is None else errors)
        new = self._sums_of(rows)
        self.sums = [old + more for old, more in zip(self.sums, new, strict=True)] if self.sums else new
        self.count += len(rows)

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "sums": self.sums, "usual": self.usual.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.sums = state["count"], state["sums"]
        self.usual.load_state_dict(state["usual"])


class Appearance(_Model):
    """The mean and variance of each input in an episode's first observation. It takes rows from `numbers`."""

    def _sums_of(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows.sum(0), np.square(rows).sum(0)]

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        means = self.sums[0] / self.count
        return means, np.maximum(self.sums[1] / self.count - means**2, 0)

    def errors(self, rows: np.ndarray) -> np.ndarray:
        """Of reconstructing each row as the mean."""
        means, variances = self._moments()
        return np.log1p(np.square(rows - means) @ (1 / (variances + variances.mean() / 100 + 1e-8)))

    def distance(self, rows: np.ndarray) -> float:
        """By how many standard errors the rows' mean differs, in the input where it differs most."""
        means, variances = self._moments()
        errors = np.sqrt((np.maximum(variances, rows.var(0)) + 1e-8) * (1 / len(rows) + 1 / self.count))
        return float((np.abs(rows.mean(0) - means) / errors).max())


class Dynamics(_Model):
    """A linear prediction of the reward and of the change in a vector. It takes rows from `rows_of`."""

    @staticmethod
    def rows_of(transitions: Batch, n_actions: int) -> np.ndarray:
        """What predicts, then what is predicted. Both have the same width, the latter by padding."""
        states = numbers(transitions.observations, _MOST_PREDICTED)
        actions = transitions.actions.cpu().numpy()
        actions = np.eye(n_actions)[actions] if actions.ndim == 1 else actions.clip(-1, 1)
        given = np.column_stack([states, actions, np.ones(len(states))])
        changes = numbers(transitions.next_observations, _MOST_PREDICTED) - states
        return np.stack([given, np.column_stack([changes, 0 * actions, transitions.rewards.cpu().numpy()])], 1)

    def _sums_of(self, rows: np.ndarray) -> list[np.ndarray]:
        given, wanted = rows[:, 0], rows[:, 1]
        return [given.T @ given, given.T @ wanted, np.square(wanted).sum(0)]

    def errors(self, rows: np.ndarray) -> np.ndarray:
        squares, products, totals = self.sums
        weights = np.linalg.solve(squares + 1e-3 * np.eye(len(squares)), products)
        variances = (np.maximum(totals - (weights * products).sum(0), 0) + 1e-5 * totals) / self.count + 1e-12
        return np.log1p((np.square(rows[:, 1] - rows[:, 0] @ weights) / variances).sum(1))
