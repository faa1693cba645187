"""What a worker does, and the workers of this machine."""

import os
import signal
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from concurrent.futures import BrokenExecutor, Future
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch
from joblib.externals.loky import ProcessPoolExecutor

from clrl.compare.plan import Cell
from clrl.errors import InputError, TrainingError
from clrl.experiment.machine import find_device
from clrl.experiment.training import train

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class Failure(NamedTuple):
    """`trace` is empty unless the error was a surprise."""

    message: str
    trace: str = ""


@dataclass(frozen=True, eq=False)
class Job:
    """`options` are further arguments of `train`."""

    cell: Cell
    reference: bool
    options: dict[str, Any]

    def run(self, out: Path) -> Failure | None:
        cell = self.cell
        try:
            with redirect_stdout(sys.stderr):
                options: dict[str, Any] = self.options | {"reference": self.reference, "progress": False}
                train(cell.sequence, cell.agent, seed=cell.seed, out=out, **options)
        except (InputError, TrainingError) as error:
            return Failure(str(error))
        except (Exception, SystemExit) as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
        return None


class Workers(ABC):
    """`slots` jobs train at once. `capacity` may be handed over at once, which is more where they can queue."""

    slots: int
    capacity: int

    @abstractmethod
    def submit(self, job: Job) -> Future[Any]: ...

    @abstractmethod
    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        """Afterwards the cell's folder holds whatever the job made."""

    @abstractmethod
    def close(self) -> None:
        """Stop any job that is still training."""


class LocalWorkers(Workers):
    """A pool for each process, since a pool whose process crashes loses all its jobs."""

    def __init__(self, jobs: int | None, device: str, threads: int) -> None:
        find_device(device)
        self.slots = self.capacity = jobs or max(joblib.cpu_count() // threads, 1)
        places = zip(cycle(_gpu_variables(device)), range(self.slots), strict=False)
        self._free: list[tuple[ProcessPoolExecutor | None, dict[str, str]]] = [(None, each) for each, _ in places]
        self._busy: dict[Future[Any], tuple[ProcessPoolExecutor, dict[str, str]]] = {}

    def submit(self, job: Job) -> Future[Any]:
        pool, variables = self._free.pop()
        pool = pool or ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=variables)
        future = pool.submit(job.run, job.cell.path.absolute())
        self._busy[future] = pool, variables
        return future

    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        pool, variables = self._busy.pop(done)
        error = done.exception()
        self._free.append((None if error else pool, variables))
        if error is None:
            return done.result()
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor) and error.__cause__ is None:
            return Failure("its process died, as from a crash or a lack of memory")
        return Failure(f"it could not be sent to another process: {error}", "".join(traceback.format_exception(error)))

    def close(self) -> None:
        for pool, _ in self._busy.values():
            pool.shutdown(kill_workers=True)
        for idle, _ in self._free:
            if idle:
                idle.shutdown(wait=False)


def _gpu_variables(device: str) -> list[dict[str, str]]:
    """For each GPU, the environment that shows a process that one alone."""
    count = torch.cuda.device_count()
    if device not in ("auto", "cuda") or count < 2:
        return [{}]
    names = os.environ.get(_VISIBLE_GPUS, ",".join(map(str, range(count)))).split(",")
    return [{_VISIBLE_GPUS: name} for name in names[:count]]


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, so that no orphan keeps a run's folder locked."""

    def watch() -> None:
        while os.getppid() == first_parent:
            time.sleep(0.2)
        os._exit(1)

    # On Windows a launcher may stand between the two.
    first_parent = os.getppid() if os.name == "nt" else parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
