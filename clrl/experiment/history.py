"""The one record of what happened in a run. Results and TensorBoard are both made from it.

A line of `history.jsonl` has a `kind`, the agent's `step` and the `time`. An `evaluation` has a task's episodes,
and the `row` of the matrices if it was at a boundary. `training` has losses and speed. A `boundary` closes a row,
and has what callbacks `recorded`.
`views` are grids that a method asked to have drawn.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from clrl.config.run import RunConfig
from clrl.errors import InputError
from clrl.evaluation import Episodes, score
from clrl.metrics import Curve, Life

Record = dict[str, Any]


class History:
    def __init__(self, path: Path, config: RunConfig, length: int) -> None:
        """Opens the first `length` bytes: what came after them was never checkpointed, and will be done again."""
        self._path, self.length = path, length
        self._tasks = [(task, config.tasks[task.label]) for task in config.sequence.distinct]
        self.records: list[Record] = []
        self.boundaries: list[Record] = []
        self.cells: dict[tuple[int, int], Record] = {}
        self._points: list[dict[int, float]] = [{} for _ in self._tasks]
        content = path.read_bytes()[:length] if path.exists() else b""
        if len(content) < length:
            raise InputError(f"{path} is shorter than the run's checkpoint says it was")
        for line in content.splitlines():
            self._index(json.loads(line))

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
        self.records.append(record)
        if record["kind"] == "boundary":
            self.boundaries.append(record)
        elif record["kind"] == "evaluation":
            self._points[record["task"]][record["step"]] = self.score(record)
            if record["row"] is not None:
                self.cells[record["row"], record["task"]] = record

    def score(self, evaluation: Record) -> float:
        return score(Episodes(evaluation["returns"], evaluation["success"]), *self._tasks[evaluation["task"]])

    def life(self, stretches: int | None = None) -> Life:
        """Up to the end of that many stretches, or of all so far."""
        boundaries = self.boundaries[: None if stretches is None else stretches + 1]
        steps = [boundary["step"] for boundary in boundaries]
        curves = [Curve(*map(np.array, zip(*sorted(points.items()), strict=True))) for points in self._points]
        return Life(
            np.array([[points[step] for points in self._points] for step in steps]),
            [boundary["trained"] for boundary in boundaries[1:]],
            steps,
            [curve.between(0, steps[-1]) for curve in curves],
        )
