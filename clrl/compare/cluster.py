"""Workers on a Ray cluster. A run's folder travels with its job, and comes back with the answer."""

import logging
import socket
import sys
import tempfile
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clrl.agents.registry import build_methods
from clrl.compare.parcel import Parcel, pack, unpack
from clrl.compare.plan import MAX_RUNS
from clrl.compare.workers import Failure, Job, Workers
from clrl.errors import InputError, TrainingError, unknown

try:
    import ray
except ImportError:
    raise InputError('--ray needs Ray. In a clone of clrl: pip install ".[ray]"') from None

RETRIES = 3


def _train_elsewhere(job: Job, parcel: Parcel) -> tuple[Failure | None, Parcel]:
    with tempfile.TemporaryDirectory(prefix="clrl-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, job.cell.path.name)
        unpack(parcel, folder)
        return job.run(folder), pack(folder, known=parcel)


class RayWorkers(Workers):
    def __init__(self, address: str, jobs: int | None, device: str, threads: int, runs_per_gpu: int) -> None:
        if device not in (devices := ("auto", "cpu", "cuda")):
            raise unknown("device on a cluster", device, devices)
        self._sent: dict[Future[Any], tuple[Any, frozenset[str]]] = {}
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
        self._task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_train_elsewhere)

    def submit(self, job: Job) -> Future[Any]:
        parcel = pack(job.cell.path)
        answer = self._task.remote(_for_another_machine(job), parcel)
        future = answer.future()
        self._sent[future] = answer, frozenset(parcel)
        return future

    def collect(self, job: Job, done: Future[Any]) -> Failure | None:
        _, sent = self._sent.pop(done)
        try:
            failure, parcel = done.result()
            unpack(parcel, job.cell.path, sent)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
            return Failure(f"its worker died, and again in each of {RETRIES} retries")
        except ray.exceptions.RayError as error:
            return Failure(str(error).strip().splitlines()[-1], str(error))
        except (InputError, TrainingError, OSError) as error:
            return Failure(str(error))
        return failure

    def close(self) -> None:
        for answer, _ in self._sent.values():
            ray.cancel(answer, force=True)
        if self._is_ours:
            ray.shutdown()


def _connect(address: str) -> None:
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:
            # Ray itself would keep trying for minutes.
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        elif address != "auto":
            raise ValueError("expected HOST:PORT or auto")
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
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
