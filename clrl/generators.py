"""Random streams. Each use has its own, so that none disturbs another."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

# ruff: noqa: NPY002


class Stream(IntEnum):
    WEIGHTS = 0
    ACTIONS = 1
    MINIBATCHES = 2
    METHODS = 3
    LEVELS = 4
    EVALUATION = 5
    GLOBAL = 6
    ORDER = 7
    PROBES = 8


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *key)))


def global_state() -> dict[str, Any]:
    """The process-wide generators, which users' methods and environments may draw from."""
    return {
        "python": np.array(random.getstate()[1]),
        "python_gauss": random.getstate()[2],
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def set_global_state(state: dict[str, Any]) -> None:
    random.setstate((random.Random.VERSION, tuple(state["python"].tolist()), state["python_gauss"]))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"].cpu())


@contextmanager
def seeded_globals(source: np.random.Generator) -> Iterator[None]:
    """Seed the process-wide generators for the block, and put them back as they were."""
    before = global_state()
    seed = int(source.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    try:
        yield
    finally:
        set_global_state(before)
