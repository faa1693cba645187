"""Scores to metrics. Pure functions of arrays; docs/metrics.md has the formulas."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from clrl import streams

# Where the reference learns almost at once, dividing by what it leaves would only magnify noise.
LEAST_HEADROOM = 0.05


class Curve(NamedTuple):
    """One task's score at each of its evaluations, by the agent's total steps."""

    steps: np.ndarray
    scores: np.ndarray

    def between(self, first: float, last: float) -> "Curve":
        inside = (first <= self.steps) & (self.steps <= last)
        return Curve(self.steps[inside], self.scores[inside])


class Life(NamedTuple):
    """Row 0 of `scores` is the untrained agent. Row i was taken at `boundaries[i]` steps, after the
    stretch that trained task `trained[i - 1]`, or all tasks at once if that is None."""

    scores: np.ndarray
    trained: Sequence[int | None]
    boundaries: Sequence[int]
    curves: Sequence[Curve]


def compute(life: Life, reference_auc: Sequence[float] | None = None) -> dict[str, float | None]:
    """Every metric by name. One that is undefined, or needs a score that is missing, is None."""
    scores, n_tasks = life.scores, life.scores.shape[1]
    rows, tasks = np.arange(len(scores))[:, None], np.arange(n_tasks)
    latest = _latest_stretches(life)
    seen, peak = latest > 0, scores[latest, tasks]
    unseen, left_behind = ~seen & (rows > 0), seen & (latest < rows)
    first = seen.argmax(0)

    seen_means = [_mean(row[mask]) for row, mask in zip(scores[1:], seen[1:], strict=True)]
    unseen_means = [_mean(row[mask]) for row, mask in zip(scores, unseen, strict=True) if mask.any()]
    earlier = tasks[left_behind[-1]]
    lowest = np.array([_lowest_after(life.curves[task], life.boundaries[latest[-1, task]]) for task in earlier])
    gains = [] if reference_auc is None else learning_gains(auc(life), reference_auc)[seen[-1]]
    values = {
        "final_performance": _mean(scores[-1]),
        "forgetting": _mean((peak - scores)[-1, earlier]),
        "average_performance": _mean(scores[seen]),
        "forward_transfer": _mean(scores[unseen]),
        "backward_transfer": _mean((scores - peak)[left_behind]),
        "cumulative_gain": cumulative_gain(scores)[-1],
        "seen_performance": _mean(seen_means),
        "unseen_performance": _mean(unseen_means),
        "harmonic_performance": _mean(map(_harmonic, seen_means, unseen_means)),
        "zero_shot_transfer": _mean((scores[first - 1, tasks] - scores[0])[first > 1]),
        "learning_transfer": _mean(gains),
        "minimum_performance": _mean(lowest),
        "worst_case_performance": math.nan
        if None in life.trained
        else _mean([*lowest, *scores[-1, (seen & ~left_behind)[-1]]]),
        "stability_gap": _mean(peak[-1, earlier] - lowest),
    }
    return {name: None if math.isnan(value) else float(value) for name, value in values.items()}


def names() -> list[str]:
    """Of all that a run reports."""
    return [*compute(Life(np.zeros((2, 1)), [0], [0, 1], [Curve(np.arange(2), np.zeros(2))])), *streams.NAMES]


def _latest_stretches(life: Life) -> np.ndarray:
    """For each row and task, the task's latest stretch up to that row, or 0 before its first."""
    latest = np.zeros(life.scores.shape, int)
    for row, task in enumerate(life.trained, 1):
        latest[row, slice(None) if task is None else task] = row
    return np.maximum.accumulate(latest)


def _mean(values: Iterable[float]) -> float:
    listed = list(values)
    return math.fsum(listed) / len(listed) if listed else math.nan


def _harmonic(a: float, b: float) -> float:
    """Scores are not clipped, and a harmonic mean with a negative one means nothing: it counts as 0."""
    return 2 * a * b / (a + b) if not (a <= 0 or b <= 0) else 0 * (a + b)


def _lowest_after(curve: Curve, steps: int) -> float:
    return curve.between(steps + 1, math.inf).scores.min()


def cumulative_gain(scores: np.ndarray) -> np.ndarray:
    """The mean gain over all tasks, summed over the stretches up to each row."""
    return (scores - scores[0]).mean(1)


def effects(scores: np.ndarray) -> np.ndarray:
    """What each stretch did to each task."""
    return np.diff(scores, axis=0)


def _first_stretch(life: Life, task: int) -> Curve | None:
    if task not in life.trained:
        return None
    row = life.trained.index(task)
    return life.curves[task].between(life.boundaries[row], life.boundaries[row + 1])


def auc(life: Life) -> np.ndarray:
    """Each task's mean score over the steps of its first stretch. NaN if it had none of its own."""
    curves = [_first_stretch(life, task) for task in range(len(life.curves))]
    return np.array(
        [np.trapezoid(curve.scores, curve.steps) / np.ptp(curve.steps) if curve else np.nan for curve in curves]
    )


def learning_gains(areas: np.ndarray, reference_auc: Sequence[float]) -> np.ndarray:
    reference = np.asarray(reference_auc, float)
    return (areas - reference) / np.maximum(1 - reference, LEAST_HEADROOM)


def steps_to_threshold(life: Life, threshold: float) -> list[int | None]:
    """How far into its first stretch each task was first seen at `threshold`, if it was."""
    found: list[int | None] = []
    for task in range(len(life.curves)):
        curve = _first_stretch(life, task)
        reached = curve.steps[curve.scores >= threshold] - curve.steps[0] if curve else []
        found.append(int(reached[0]) if len(reached) else None)
    return found
