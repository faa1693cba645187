"""Short random play, the same every time, to learn what an environment is like."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from clrl.envs.simulator import PlainSimulator
from clrl.envs.spaces import TaskSpaces
from clrl.generators import seeded_globals

# From here on, a step costs much more than sending its result through a pipe.
SLOW_STEP_SECONDS = 3e-4


class Trial(NamedTuple):
    """`floats` has a row for each step: the vector, or the features beside an image."""

    floats: np.ndarray
    outcome: bytes
    seconds_per_step: float


def random_actions(spaces: TaskSpaces, count: int, rng: np.random.Generator) -> np.ndarray:
    if not spaces.continuous:
        return rng.integers(spaces.n_actions, size=count)
    return rng.uniform(*spaces.action_range, (count, spaces.n_actions))


def play(name: str, env: gym.Env, spaces: TaskSpaces, steps: int) -> Trial:
    simulator, row = PlainSimulator(name, [env], spaces), np.zeros(1, np.int64)
    floats = simulator.observations if spaces.observation == "vector" else simulator.features
    rows, outcomes, seconds, episodes = [], list[bytes](), [], 0
    simulator.start([0], [episodes])
    for action in random_actions(spaces, steps, np.random.default_rng(0)):
        began = time.process_time()
        ended = simulator.step(row, action[None])
        seconds.append(time.process_time() - began)
        rows.append(floats[0].copy())
        outcomes += simulator.observations.tobytes(), floats.tobytes(), simulator.rewards.tobytes()
        if ended:
            episodes += 1
            simulator.start([0], [episodes])
    return Trial(np.array(rows), b"".join(outcomes), float(np.mean(seconds[steps // 4 :])))


def gains_from_workers(name: str, make: Callable[[], gym.Env], spaces: TaskSpaces) -> bool:
    """Whether steps are slow, and follow from the seed alone, so that the clock never decides a result."""
    with seeded_globals(np.random.default_rng(0)), closing(make()) as env:
        first, second = (play(name, env, spaces, 24) for _ in range(2))
    return first.outcome == second.outcome and min(first.seconds_per_step, second.seconds_per_step) > SLOW_STEP_SECONDS
