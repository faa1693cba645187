"""Making a task once before any training, to find its mistakes and its facts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
import numpy as np
from minigrid.minigrid_env import MiniGridEnv

from clrl.envs import physics, trials
from clrl.envs.making import make_env, spaces_of
from clrl.envs.minigrid.missions import needs_mission, words_of
from clrl.envs.sequence import Task
from clrl.envs.simulator import PlainSimulator
from clrl.envs.spaces import TaskFacts, TaskSpaces
from clrl.errors import InputError, TrainingError
from clrl.settings import blaming

_TRIAL_STEPS, _MISSIONS_READ = 1000, 32


@contextmanager
def _trying(task: Task) -> Iterator[gym.Env]:
    with blaming(f"task {task.label}"):
        try:
            with closing(make_env(task)) as env:
                yield env
        except InputError:
            raise
        except TrainingError as error:
            raise InputError(f"cannot be made: it{str(error).removeprefix(task.label)}") from error
        except Exception as error:
            raise InputError(f"cannot be made: {type(error).__name__}: {error}") from error


def inspect_task(task: Task) -> TaskSpaces:
    with _trying(task) as env:
        spaces = spaces_of(env)
        PlainSimulator(task.label, [env], spaces).start([0], [0])
        if isinstance(env.unwrapped, MiniGridEnv) and env.unwrapped.max_steps < 1:
            raise InputError("max_steps must be at least 1")
        for path in task.physics:
            _check_effect(task, spaces, path)
    return spaces


def _check_effect(task: Task, spaces: TaskSpaces, path: str) -> None:
    """The same actions must go differently without this change, unless it asks for the value that was there."""
    others = {other: change for other, change in task.physics.items() if other != path}
    with closing(make_env(task)) as changed, closing(make_env(task.model_copy(update={"physics": others}))) as plain:
        if np.array_equal(physics.changed_value(plain, path, task.physics[path]), physics.present_value(plain, path)):
            return
        for steps in _TRIAL_STEPS // 50, _TRIAL_STEPS * 2:
            if len({trials.play(task.label, env, spaces, steps).outcome for env in (changed, plain)}) > 1:
                return
    raise InputError(
        f"physics: changing {path} changed nothing in {steps:,} random steps. The environment may read it only "
        "when it is made, so try `kwargs`. If random play cannot show the change, make it in a `make` function"
    )


def measure_task(task: Task) -> TaskFacts:
    """All but the score range."""
    spaces = inspect_task(task)
    with _trying(task) as env:
        missions = [env.reset(seed=seed)[0]["mission"] for seed in range(_MISSIONS_READ)] if needs_mission(env) else []
        if not all(isinstance(mission, str) for mission in missions):
            raise InputError("it needs its mission, which must stay text. Leave out the wrapper that encodes it")
        longest = max((len(words_of(mission)) for mission in missions), default=0)
        if spaces.observation != "vector" and not spaces.features:
            trials.play(task.label, env, spaces, steps=4)
            return TaskFacts(spaces=spaces, mission_words=longest)
        floats = trials.play(task.label, env, spaces, _TRIAL_STEPS).floats.astype(float)
        spreads = np.maximum(floats.std(0), _least_spreads(env.observation_space, floats))
    centres = floats.mean(0)
    flags = np.isin(floats, (0, 1)).all(0)
    centres[flags], spreads[flags] = 0, 1
    return TaskFacts(spaces=spaces, centres=_rounded(centres), spreads=_rounded(spreads), mission_words=longest)


def _least_spreads(space: gym.Space, floats: np.ndarray) -> np.ndarray | float:
    """What random play barely moves, a good policy may move a lot. Narrow bounds say that it cannot."""
    if not (isinstance(space, gym.spaces.Box) and space.shape == floats.shape[1:]):
        return 0.1
    widths = space.high.astype(float) - space.low
    return np.where(widths > 0, np.minimum(widths / 20, 0.1), 0.1)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)
