"""The one record of what happened in a run. Results and TensorBoard are both made from it.

A line of `history.jsonl` has a `kind`, the agent's `step` and the `time`. An `evaluation` has a task's episodes,
and the `row` of the matrices if it was at a boundary. `training` has losses and speed. A `boundary` closes a row,
and has what callbacks `recorded`.
`views` are grids that a method asked to have drawn. `restart` counts the `episodes` that a resume could not replay.
An `alarm` is a boundary that the agent found. It and `boundary` have the number that it `believed` the task to have.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from clrl import metrics, streams
from clrl.config.run import RunConfig
from clrl.errors import InputError
from clrl.evaluation import Episodes, score
from clrl.metrics import Curve, Life
from clrl.streams import Routing, Stream

Record = dict[str, Any]
ONLINE_SCORE = "train/score"
RESOURCES = ("steps", "parameters", "stored_bytes", "seconds")


class History:
    """`cells` has the mean return and the success for each row and task. The episodes themselves stay on disk."""

    def __init__(self, path: Path, config: RunConfig, length: int | None = None) -> None:
        """Opens all, or the first `length` bytes: what came after was never checkpointed, and will be done again."""
        self._path, self.length = path, path.stat().st_size if length is None else length
        self._tasks = [(task, config.tasks[task.label]) for task in config.sequence.distinct]
        self._told, self._threshold = config.sequence.told, config.sequence.evaluation.threshold
        self.restarted_episodes = 0
        self._online: list[tuple[int, float]] = []
        self._alarms: list[int] = []
        self._routing: dict[int, dict[int, Routing]] = defaultdict(dict)
        self.boundaries: list[Record] = []
        self.cells: dict[tuple[int, int], tuple[float, float | None]] = {}
        self._points: list[dict[int, float]] = [{} for _ in self._tasks]
        if self.length > (path.stat().st_size if path.exists() else 0):
            raise InputError(f"{path} is shorter than the run's checkpoint says it was")
        try:
            for record in self.records:
                self._index(record)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None

    @property
    def records(self) -> Iterator[Record]:
        if self.length:
            with self._path.open("rb") as file:
                while file.tell() < self.length and (line := file.readline()):
                    if file.tell() > self.length:
                        raise ValueError("it no longer ends where the checkpoint says. Were its line ends changed?")
                    yield json.loads(line)

    def add(self, kind: str, step: int, **fields: Any) -> Record:
        record = {"kind": kind, "step": step, "time": round(time.time(), 3), **fields}
        with self._path.open("ab") as file:
            file.truncate(self.length)
            self.length += file.write(json.dumps(record).encode() + b"\n")
        self._index(record)
        return record

    def sync(self) -> int:
        """Put it on the disk, and return its length for a checkpoint to hold."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
        return self.length

    def _index(self, record: Record) -> None:
        if record["kind"] == "boundary":
            self.boundaries.append(record)
        elif record["kind"] == "restart":
            self.restarted_episodes += record["episodes"]
        elif record["kind"] == "alarm":
            self._alarms.append(record["step"])
        elif record["kind"] == "training" and ONLINE_SCORE in record["values"]:
            self._online.append((record["step"], record["values"][ONLINE_SCORE]))
        elif record["kind"] == "evaluation":
            if "routing" in record:
                self._routing[record["row"]][record["task"]] = Routing(*record["routing"])
            self._points[record["task"]][record["step"]] = self.score(record)
            if record["row"] is not None:
                self.cells[record["row"], record["task"]] = fmean(record["returns"]), record["success"]

    def score(self, evaluation: Record) -> float:
        return score(Episodes(evaluation["returns"], evaluation["success"]), *self._tasks[evaluation["task"]])

    def scores_at(self, step: int) -> list[float]:
        return [points[step] for points in self._points]

    def life(self, stretches: int | None = None) -> Life:
        """Up to the end of that many stretches, or of all so far."""
        boundaries = self.boundaries[: None if stretches is None else stretches + 1]
        steps = [boundary["step"] for boundary in boundaries]
        curves = [Curve(*map(np.array, zip(*sorted(points.items()), strict=True))) for points in self._points]
        return Life(
            np.array([self.scores_at(step) for step in steps]),
            [boundary["trained"] for boundary in boundaries[1:]],
            steps,
            [curve.between(0, steps[-1]) for curve in curves],
        )

    def stream(self, stretches: int | None = None) -> Stream:
        """Like `life`."""
        first, *others = self.boundaries[: None if stretches is None else stretches + 1]
        steps, online = [boundary["step"] for boundary in (first, *others)], np.reshape(self._online, (-1, 2))
        return Stream(
            steps,
            [boundary["trained"] for boundary in others],
            online[online[:, 0] <= steps[-1]],
            [boundary.get("believed") for boundary in others],
            self._told == "labels",
            [step for step in self._alarms if step <= steps[-1]] if self._told == "nothing" else None,
            self._routing[len(others)],
        )

    def metrics(self, reference_auc: list[float] | None, stretches: int | None = None) -> dict[str, float | None]:
        of_stream = streams.compute(self.stream(stretches), self._threshold)
        return metrics.compute(self.life(stretches), reference_auc) | of_stream

    def resources(self) -> dict[str, list[float]]:
        """What the agent had used by each boundary."""
        return {name: [each["step" if name == "steps" else name] for each in self.boundaries] for name in RESOURCES}
