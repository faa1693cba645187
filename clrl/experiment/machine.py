"""The device, threads and libraries that a run trains with."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from clrl.errors import InputError, unknown

_LIBRARIES = ("clrl", "gymnasium", "minigrid", "numba", "numpy", "stable-baselines3", "torch")


def find_device(name: str) -> torch.device:
    """`auto` is the CPU, where the kernels are: these networks are too small to keep a GPU busy."""
    kind, colon, index = str(name).partition(":")
    if kind not in ("auto", "cpu", "cuda") or (colon and (kind != "cuda" or not index.isdecimal())):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:0"])
    if kind != "cuda":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} is not there: torch finds {torch.cuda.device_count()} GPUs. Use --device cpu")
    torch.cuda.init()
    return torch.device("cuda", int(index or 0))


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


def describe_launch(device: torch.device, threads: int) -> dict[str, Any]:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {"device": str(device), "threads": threads, "versions": versions}
