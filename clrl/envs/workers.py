"""Slow environments, stepped side by side in other processes."""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from multiprocessing.util import Finalize
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import psutil
from joblib import wrap_non_picklable_objects
from joblib.externals.loky.backend import get_context

from clrl.envs.simulator import PlainSimulator, Simulator
from clrl.envs.spaces import TaskSpaces
from clrl.errors import TrainingError

_ARRAYS = ("observations", "features", "rewards", "returns", "terminated", "truncated")


def _serve(pipe: Any) -> None:
    """Host simulators by key until the other end closes, as it does when its process ends in any way."""
    # Terminals and schedulers signal every process of a job, and the run still needs these to save itself.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    simulators: dict[int, PlainSimulator] = {}
    with suppress(EOFError, OSError):
        while True:
            key, call, arguments = pipe.recv()
            try:
                reply: Any = None
                if call == "open":
                    name, make, size, spaces = arguments
                    simulators[key] = PlainSimulator(name, [make() for _ in range(size)], spaces)
                elif call == "close":
                    simulators.pop(key).close()
                else:
                    simulator, rows = simulators[key], arguments[0]
                    getattr(simulator, call)(*arguments)
                    arrays = [getattr(simulator, name)[rows] for name in _ARRAYS]
                    reply = arrays, [(simulator.missions[row], simulator.info(row)) for row in rows]
                pipe.send(reply)
            except TrainingError as error:
                pipe.send(error)
            except Exception as error:
                pipe.send(TrainingError(f"{type(error).__name__}: {error}"))


class _Worker:
    def __init__(self) -> None:
        # Unlike multiprocessing's own, these processes do not run the user's script again.
        context = get_context("loky")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self.process.start()
        far_end.close()
        # Before multiprocessing's own clean-up, which would send SIGTERM and wait for ever.
        self.end = Finalize(self, _end, (self.pipe, self.process), exitpriority=0)


def _end(pipe: Any, process: Any) -> None:
    pipe.close()
    if process.is_alive():
        psutil.Process(process.pid).kill()
    process.join()


class WorkerSimulator(Simulator):
    """Row k lives in worker k modulo their number. Open simulators share workers, and the last to close ends them."""

    has_infos = True
    _workers: ClassVar[list[_Worker]] = []
    _open: ClassVar[set[int]] = set()
    _keys = count()

    def __init__(
        self, name: str, env: gym.Env, make: Callable[[], gym.Env], size: int, spaces: TaskSpaces, n_workers: int
    ) -> None:
        super().__init__([env], size, spaces)
        self._name, self._key, self._settled = name, next(self._keys), True
        self._open.add(self._key)
        self._workers.extend(_Worker() for _ in range(n_workers - len(self._workers)))
        self._pipes = [worker.pipe for worker in self._workers[:n_workers]]
        self._infos: list[dict[str, Any]] = [{} for _ in range(size)]
        portable = wrap_non_picklable_objects(make)
        try:
            self._ask("open", {k: (name, portable, len(range(k, size, n_workers)), spaces) for k in range(n_workers)})
        except BaseException:
            self.close()
            raise

    def _ask(self, call: str, arguments_by_worker: dict[int, tuple[Any, ...]]) -> list[Any]:
        self._settled = False
        try:
            for worker, arguments in arguments_by_worker.items():
                self._pipes[worker].send((self._key, call, arguments))
            replies = [self._pipes[worker].recv() for worker in arguments_by_worker]
        except (EOFError, OSError):
            raise TrainingError(f"a worker process of {self._name} died") from None
        for reply in replies:
            if isinstance(reply, TrainingError):
                raise TrainingError(f"in a worker process, {reply}")
        self._settled = True
        return replies

    def _run(self, call: str, rows: np.ndarray, values: np.ndarray) -> None:
        places, homes = np.divmod(rows, len(self._pipes))
        shares = {worker: homes == worker for worker in np.unique(homes).tolist()}
        replies = self._ask(call, {worker: (places[share], values[share]) for worker, share in shares.items()})
        for share, (arrays, texts) in zip(shares.values(), replies, strict=True):
            for name, array in zip(_ARRAYS, arrays, strict=True):
                getattr(self, name)[rows[share]] = array
            for row, text in zip(rows[share], texts, strict=True):
                self.missions[row], self._infos[row] = text

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        self._run("start", np.array(rows), np.array(seeds, object))

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        self._run("step", rows, actions)
        return rows[(self.terminated | self.truncated)[rows]].tolist()

    def info(self, row: int) -> dict[str, Any]:
        return self._infos[row]

    def close(self) -> None:
        super().close()
        if self._key in self._open and self._settled:
            self._ask("close", dict.fromkeys(range(len(self._pipes)), ()))
        # After an interrupted call, the pipes hold replies that nobody waits for, so all simulators are done.
        self._open.difference_update({self._key} if self._settled else set(self._open))
        while self._workers and not self._open:
            self._workers.pop().end()
