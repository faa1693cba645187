"""One display for many runs, on standard error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.progress import TaskID

from clrl.compare.workers import Job
from clrl.experiment.display import Display
from clrl.experiment.folder import RunFolder

_MOST_ROWS = 12
_TAIL_BYTES = 2**14


class JobsDisplay(Display):
    """A bar for all the jobs, and one for each that is training. It reads their histories, which costs them nothing."""

    def __init__(self, shown: bool) -> None:
        super().__init__(shown, status="{task.fields[status]}")

    @contextmanager
    def following(self, jobs: list[Job]) -> Iterator[None]:
        self._rows: dict[Job, TaskID] = {}
        self._totals = {job: _total_steps(job) for job in jobs}
        self._done = {job: min(_steps_done(job.cell.path), total) for job, total in self._totals.items()}
        self._finished = 0
        with self.progress(sum(self._done.values()), sum(self._totals.values())):
            self.refresh([])
            yield

    def refresh(self, running: list[Job]) -> None:
        if self._bar.disable:
            return
        for job in running[: 8 * _MOST_ROWS]:
            if (steps := min(_steps_done(job.cell.path), self._totals[job])) > self._done[job]:
                self._done[job] = steps
                if job not in self._rows and len(self._rows) < _MOST_ROWS:
                    self._rows[job] = self._bar.add_task(f"  {job.cell.label}", total=self._totals[job], status="")
                if job in self._rows:
                    self._bar.update(self._rows[job], completed=steps)
        status = f"{self._finished}/{len(self._totals)} done"
        self._bar.update(self._task, description="all runs", completed=sum(self._done.values()), status=status)

    def finished(self, job: Job, outcome: str) -> None:
        self._finished, self._done[job] = self._finished + 1, self._totals[job]
        if job in self._rows:
            self._bar.remove_task(self._rows.pop(job))
        self.say(f"{self._finished}/{len(self._totals)} {job.cell.label}: {outcome}")


def _total_steps(job: Job) -> int:
    sequence = job.cell.sequence
    references = sum(task.steps or sequence.steps for task in sequence.distinct) if job.reference else 0
    return sum(stretch.steps for stretch in sequence.stretches()) + references


def _steps_done(run: Path) -> int:
    """By the ends of the histories of the run and its references."""
    steps = 0
    with suppress(OSError):
        for path in run.rglob(RunFolder(run).history_file.name):
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
                steps += max(map(int, re.findall(rb'"step": (\d+)', file.read())), default=0)
    return steps
