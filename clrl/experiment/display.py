"""Progress and messages, on standard error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column


class Display:
    def __init__(self, shown: bool, status: str = "score {task.fields[status]}") -> None:
        self._console = Console(
            stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=44)),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn(status),
            TimeRemainingColumn(compact=True),
            TextColumn("left"),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not (shown and (self._console.is_terminal or self._console.is_jupyter)),
        )
        self._task = self._bar.add_task("", status="")

    def say(self, message: str) -> None:
        self._console.print(message)

    @contextmanager
    def progress(self, done: int, total: int) -> Iterator[None]:
        self._bar.reset(self._task, total=total, completed=done, description="evaluating", status="-")
        if self._bar.disable:
            yield
        else:
            with self._bar:
                yield

    def training(self, description: str, steps: int) -> None:
        self._bar.update(self._task, description=description, completed=steps)

    def scored(self, score: float) -> None:
        self._bar.update(self._task, status=show_score(score))


def show_score(score: float | None) -> str:
    return "-" if score is None or math.isnan(score) else f"{score:z.2f}"
