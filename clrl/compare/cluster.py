"""Workers on a Ray cluster. A run's folder travels with its job, and its changes come back as it trains."""

import logging
import signal
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clrl.agents.registry import build_methods
from clrl.compare.parcel import Outbox, Parcel, pack, unpack
from clrl.compare.plan import MAX_RUNS
from clrl.compare.workers import Failure, Job, Workers
from clrl.errors import InputError, TrainingError, unknown

try:
    import ray
except ImportError:
    raise InputError('--ray needs Ray. With Python 3.14, in a clone of clrl: pip install ".[ray]"') from None

# In a row, with no checkpoint coming back between them.
RETRIES = 3
SYNC_SECONDS = 15.0
_DEATHS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.LocalRayletDiedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
)


def _train_elsewhere(job: Job, parcel: Parcel, sync_seconds: float) -> Iterator[Parcel | Failure | None]:
    """Yields the folder's changes from time to time, and last how the job ended."""
    with tempfile.TemporaryDirectory(prefix="clrl-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, job.cell.path.name)
        unpack(parcel, folder)
        outbox = Outbox(folder)
        with ThreadPoolExecutor(1) as thread:
            training, is_over, pause = thread.submit(job.run, folder), False, sync_seconds
            while not is_over:
                is_over = bool(wait([training], pause).done)
                if changes := outbox.changes():
                    yield changes
                pause = sync_seconds if changes else sync_seconds / 16
    yield training.result()


@dataclass
class _Away:
    """A job on the cluster. `files` are those that its folder has both here and there."""

    job: Job
    outcome: Future[Failure | None]
    files: frozenset[str] = frozenset()
    deaths: int = 0


class RayWorkers(Workers):
    def __init__(self, address: str, jobs: int | None, device: str, threads: int, runs_per_gpu: int) -> None:
        if device not in (devices := ("auto", "cpu", "cuda")):
            raise unknown("device on a cluster", device, devices)
        self._away: dict[Any, _Away] = {}
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            _connect(address)
        gpus = 1 / runs_per_gpu if device == "cuda" else 0
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.slots = sum(
            int(min(node.get("CPU", 0) // threads, node.get("GPU", 0) * runs_per_gpu if gpus else MAX_RUNS))
            for node in nodes
        )
        if not self.slots:
            self.close()
            needs = f"{threads} CPU{'s' * (threads > 1)}{' and a GPU' * bool(gpus)}"
            raise InputError(f"no node of the cluster at {address} has {needs}, which a run needs")
        # Ray queues the rest, so nodes that join later get work.
        self.slots, self.capacity = min(self.slots, jobs or MAX_RUNS), jobs or MAX_RUNS
        self._task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=0, max_calls=0)(_train_elsewhere)

    def submit(self, job: Job) -> Future[Any]:
        self._send(away := _Away(job, Future()))
        return away.outcome

    def _send(self, away: _Away) -> None:
        parcel = pack(away.job.cell.path)
        away.files = frozenset(parcel)
        self._away[self._task.remote(_for_another_machine(away.job), parcel, SYNC_SECONDS)] = away

    def wait(self, running: Iterable[Future[Any]], seconds: float) -> set[Future[Any]]:
        for messages in ray.wait(list(self._away), timeout=seconds)[0]:
            away = self._away.pop(messages)
            try:
                self._receive(away, messages)
            except (ray.exceptions.RayError, InputError, TrainingError, OSError) as error:
                ray.cancel(messages, force=True)
                self._recover(away, error)
        return {future for future in running if future.done()}

    def _receive(self, away: _Away, messages: Any) -> None:
        message = ray.get(next(messages))
        if not isinstance(message, dict):
            away.outcome.set_result(message)
            return
        unpack(message, away.job.cell.path, away.files)
        if any(name.endswith(".safetensors") and content for name, content in message.items()):
            away.deaths = 0
        away.files, self._away[messages] = frozenset(message), away

    def _recover(self, away: _Away, error: Exception) -> None:
        """Ray's own retry would begin with the folder as it was first sent."""
        if not isinstance(error, _DEATHS):
            trace = str(error) if isinstance(error, ray.exceptions.RayError) else ""
            away.outcome.set_result(Failure(str(error).strip().splitlines()[-1], trace))
        elif away.deaths < RETRIES:
            away.deaths += 1
            self._send(away)
        else:
            away.outcome.set_result(Failure(f"its worker died, and again in each of {RETRIES} retries"))

    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        return done.result()

    def close(self) -> None:
        for messages in self._away:
            ray.cancel(messages, force=True)
        if self._is_ours:
            ray.shutdown()


def _connect(address: str) -> None:
    try:
        place = urlsplit(f"//{address}")
        if place.port:
            # Ray itself would keep trying for minutes.
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        elif address != "auto":
            raise ValueError("expected HOST:PORT or auto")
        handler = signal.getsignal(signal.SIGTERM)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        # Ray puts in its own for good, with which no later run would save itself.
        if signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {address}: no cluster answers there: {error}") from None


def _for_another_machine(job: Job) -> Job:
    """It takes no GPU and no cores beyond those that Ray gives it, and needs no file from here."""
    cell, device = job.cell, "cuda" if job.options["device"] == "cuda" else "cpu"
    tasks = [task.model_copy(update={"workers": task.workers or 0}) for task in cell.sequence.tasks]
    sequence = cell.sequence.model_copy(update={"tasks": tasks})
    agent = cell.agent.model_copy(update={"methods": list(map(_by_value, cell.agent.methods))})
    return replace(job, cell=replace(cell, sequence=sequence, agent=agent), options=job.options | {"device": device})


def _by_value(method: Any) -> Any:
    """A method from `file.py:Class` goes along as an object, with its code."""
    if isinstance(method, dict) and any(".py:" in name for name in method):
        (method,) = build_methods([method])
        ray.cloudpickle.register_pickle_by_value(sys.modules[type(method).__module__])
    return method
