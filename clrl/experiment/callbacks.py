"""A user's own callbacks and metrics, as part of a run."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.logger import KVWriter, Logger

from clrl import metrics
from clrl.agents.agent import Agent
from clrl.errors import InputError
from clrl.generators import Stream, generator, seeded_globals

# Gets the agent and the number of stretches done, at every boundary. It may return numbers by name.
BoundaryCallback = Callable[[Agent, int], Mapping[str, float] | None]
Metric = Callable[[metrics.Life], float | None]


class Callbacks(KVWriter):
    """Is also where SB3's logger writes, so that what its callbacks record is kept."""

    def __init__(
        self,
        given: Iterable[BaseCallback | BoundaryCallback] | BaseCallback = (),
        own_metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        listed = list(given) if isinstance(given, Iterable) else [given]
        self._sb3 = [each for each in listed if isinstance(each, BaseCallback)]
        self._functions = [each for each in listed if not isinstance(each, BaseCallback)]
        self.metrics = dict(own_metrics or {})
        for function in (*self._functions, *self.metrics.values()):
            if not callable(function) or isinstance(function, type):
                raise InputError(
                    f"a callback is a function or an SB3 callback object, and a metric a function, got {function!r:.60}"
                )
        for name in self.metrics:
            if not isinstance(name, str) or name in metrics.names():
                raise InputError(f"a metric needs a name of its own, got {name!r}")
        self._latest: dict[str, float] = {}

    @contextmanager
    def joining(self, agent: Agent) -> Iterator[None]:
        """For one stretch, which SB3's callbacks see as one call of `learn`."""
        if self._sb3:
            model, self._learner = agent.model, agent.learner
            model.set_logger(Logger(None, [self]))
            model.callback = CallbackList(self._sb3)
            model.callback.init_callback(model)
            model.callback.on_training_start({"self": model, "total_timesteps": agent.learner.stretch_steps}, {})
        yield
        if agent.model.callback:
            agent.model.callback.on_training_end()
            agent.model.callback = None

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        for tag, value in _numbers(key_values).items():
            self._learner.log(tag, value)
            self._latest[tag] = value

    def at_boundary(self, agent: Agent, row: int) -> dict[str, float]:
        """What the functions return, and the last of what SB3's callbacks recorded in the stretch."""
        values, self._latest = self._latest, {}
        for function in self._functions:
            with seeded_globals(generator(agent.learner.seed, Stream.EVALUATION)):
                values |= _numbers(function(agent, row) or {})
        return values

    def measure(self, life: metrics.Life) -> dict[str, float | None]:
        return {name: _numbers({name: metric(life)}).get(name) for name, metric in self.metrics.items()}


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Those that are finite numbers. Text and pictures are left out."""
    scalars = {
        tag: value.item() if np.ndim(value) == 0 and hasattr(value, "item") else value for tag, value in values.items()
    }
    return {
        str(tag): float(value) for tag, value in scalars.items() if isinstance(value, Real) and math.isfinite(value)
    }
