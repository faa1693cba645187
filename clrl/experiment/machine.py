"""The device, memory, threads and libraries that a run trains with."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from clrl.agents.settings import AgentConfig
from clrl.envs.spaces import TaskFacts
from clrl.errors import InputError, unknown

_LIBRARIES = ("clrl", "gymnasium", "minigrid", "numba", "numpy", "sb3-contrib", "stable-baselines3", "torch")
# Up to this width, a GPU spends more time starting its kernels than the CPU's need for the whole update.
_WIDEST_FOR_CPU = 256
# By controller, in versions 1 and 2 of control groups.
_MEMORY_LIMIT_FILES = {"memory": "memory.limit_in_bytes", "": "memory.max"}


def choose_device(name: str, agent: AgentConfig, tasks: Mapping[str, TaskFacts]) -> tuple[torch.device, str]:
    """The device, and words that say which it is and, for `auto`, why."""
    if name != "auto":
        return (device := find_device(name)), str(device)
    towers = agent.hyperparameters.policy_kwargs.towers
    has_pictures = agent.pixels or any(facts.spaces.observation == "picture" for facts in tasks.values())
    if not has_pictures and max([0, *towers.pi, *towers.vf]) <= _WIDEST_FOR_CPU:
        return find_device("cpu"), "cpu, for a small network"
    if not torch.cuda.device_count():
        return find_device("cpu"), "cpu, with no GPU found"
    return find_device("cuda"), f"cuda:0, for {'pictures' if has_pictures else 'a wide network'}"


def find_device(name: str) -> torch.device:
    kind, colon, index = str(name).partition(":")
    if kind not in ("auto", "cpu", "cuda") or (colon and (kind != "cuda" or not index.isdecimal())):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:0"])
    if kind != "cuda":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} is not there: torch finds {torch.cuda.device_count()} GPUs. Use --device cpu")
    torch.cuda.init()
    return torch.device("cuda", int(index or 0))


def memory_limits(root: Path = Path("/")) -> list[int]:
    """Those that Linux's control groups put on this process, as in a container or a scheduler's job."""
    limits, groups = [], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := _MEMORY_LIMIT_FILES.get(controller):
            for level in (own := PurePosixPath(group.lstrip("/"))), *own.parents:
                # A level may be hidden from a container, or hold the word "max".
                with suppress(OSError, ValueError):
                    limits.append(int((root / "sys/fs/cgroup" / controller / level / name).read_text()))
    return limits


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    if count < 1:
        raise InputError(f"--threads must be at least 1, got {count}")
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """A GPU's convolutions and scattered sums otherwise add in the order that their threads happen to finish."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    # A user's method may need an operation that has no such form. It runs, and torch warns of it.
    torch.use_deterministic_algorithms(True, warn_only=True)
    switches: Any = torch.utils.deterministic
    fills, switches.fill_uninitialized_memory = switches.fill_uninitialized_memory, False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        switches.fill_uninitialized_memory = fills


def describe_launch(device: torch.device, threads: int) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {"device": str(device), "threads": threads, "versions": versions}
