"""What a worker does, and the workers of this machine."""

import _thread
import os
import signal
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend import get_context

from clrl import signals
from clrl.compare.plan import Cell
from clrl.errors import InputError, TrainingError
from clrl.experiment.machine import find_device
from clrl.experiment.training import train

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# The longest that a worker which was told to stop may take to save its run.
_SECONDS_TO_SAVE = 60
_training = threading.Lock()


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
        except signals.Terminated:
            return Failure("its process was told to stop")
        except (Exception, SystemExit) as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
        return None


class Workers(ABC):
    """`slots` jobs train at once. `capacity` may be handed over at once, which is more where they can queue."""

    slots: int
    capacity: int

    @abstractmethod
    def submit(self, job: Job) -> Future[Any]: ...

    def wait(self, running: Iterable[Future[Any]], seconds: float) -> set[Future[Any]]:
        """Those that are done, as soon as one is or the time is up."""
        return wait(running, seconds, FIRST_COMPLETED).done

    @abstractmethod
    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        """Afterwards the cell's folder holds whatever the job made."""

    @abstractmethod
    def close(self) -> None:
        """Stop any job that is still training."""


class _Process:
    """A pool of one, since a pool whose process crashes loses all its jobs. It lives while its `leash` is open."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._far_end, self.leash = get_context("loky").Pipe(duplex=False)
        self.pool = ProcessPoolExecutor(1, initializer=_follow, initargs=(self._far_end,), env=variables)


class LocalWorkers(Workers):
    def __init__(self, jobs: int | None, device: str, threads: int) -> None:
        find_device(device)
        self.slots = self.capacity = jobs or max(joblib.cpu_count() // threads, 1)
        places = zip(cycle(_gpu_variables(device)), range(self.slots), strict=False)
        self._free: list[tuple[_Process | None, dict[str, str]]] = [(None, each) for each, _ in places]
        self._busy: dict[Future[Any], tuple[_Process, dict[str, str]]] = {}

    def submit(self, job: Job) -> Future[Any]:
        process, variables = self._free.pop()
        process = process or _Process(variables)
        future = process.pool.submit(_train_here, job, job.cell.path.absolute())
        self._busy[future] = process, variables
        return future

    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        process, variables = self._busy.pop(done)
        error = done.exception()
        self._free.append((None if error else process, variables))
        if error is None:
            return done.result()
        process.pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor) and error.__cause__ is None:
            return Failure("its process died, as from a crash or a lack of memory")
        return Failure(f"it could not be sent to another process: {error}", "".join(traceback.format_exception(error)))

    def close(self) -> None:
        processes = [process for process, _ in (*self._busy.values(), *self._free) if process]
        for process in processes:
            process.leash.close()
        for process in processes:
            process.pool.shutdown()


def _gpu_variables(device: str) -> list[dict[str, str]]:
    """For each GPU, the environment that shows a process that one alone."""
    count = torch.cuda.device_count()
    if device not in ("auto", "cuda") or count < 2:
        return [{}]
    names = os.environ.get(_VISIBLE_GPUS, ",".join(map(str, range(count)))).split(",")
    return [{_VISIBLE_GPUS: name} for name in names[:count]]


def _train_here(job: Job, out: Path) -> Failure | None:
    with _training, signals.handling():
        return job.run(out)


def _follow(leash: Any) -> None:
    """Leave Ctrl-C to the parent. When that lets go or dies, save and end, so that no orphan keeps a run locked."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            leash.recv()
        _thread.interrupt_main(signal.SIGTERM)
        _training.acquire(timeout=_SECONDS_TO_SAVE)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
