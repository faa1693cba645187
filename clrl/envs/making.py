"""From a task to a Gymnasium environment, and to the simulator that suits it."""

import importlib
import pkgutil
from collections.abc import Callable
from contextlib import closing
from functools import partial

import gymnasium as gym
from minigrid.minigrid_env import MiniGridEnv

from clrl.envs.minigrid.layouts import is_compilable
from clrl.envs.minigrid.simulator import CompiledSimulator
from clrl.envs.sequence import Task
from clrl.envs.simulator import PlainSimulator, Simulator
from clrl.envs.spaces import TaskSpaces, read_spaces
from clrl.errors import InputError, unknown
from clrl.settings import blaming


def make_env(task: Task) -> gym.Env:
    make = _maker(task)
    kwargs = task.kwargs
    if task.id and task.id.startswith("MiniGrid-"):
        # MiniGrid needs positions as tuples, and YAML has only lists.
        kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in kwargs.items()}
    env = make(**kwargs)
    if not isinstance(env, gym.Env):
        raise InputError(f"`make` returned {env!r:.60}, which is not a Gymnasium environment")
    return env


def _maker(task: Task) -> Callable[..., gym.Env]:
    if task.id is None:
        return task.make if callable(task.make) else pkgutil.resolve_name(str(task.make))
    module, _, name = task.id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name not in gym.registry:
        raise unknown("environment id", name, gym.registry)
    return partial(gym.make, name, disable_env_checker=True)


def inspect_task(task: Task) -> TaskSpaces:
    """Make the task once and start an episode, so that its mistakes show before any training."""
    with blaming(f"task {task.label}"):
        try:
            with closing(make_env(task)) as env:
                spaces = read_spaces(env.observation_space, env.action_space)
                PlainSimulator(task.label, [env], spaces).start([0], [0])
                if isinstance(env.unwrapped, MiniGridEnv) and env.unwrapped.max_steps < 1:
                    raise InputError("max_steps must be at least 1")
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"cannot be made: {type(error).__name__}: {error}") from error
    return spaces


def make_simulator(task: Task, size: int, cached_layouts: int, plain_size: int | None = None) -> Simulator:
    """`size` games of the task. Where it must run as itself, `plain_size` can ask for fewer."""
    env = make_env(task)
    spaces = read_spaces(env.observation_space, env.action_space)
    if is_compilable(env):
        return CompiledSimulator(env, size, spaces, cached_layouts)
    envs = [env, *(make_env(task) for _ in range(min(size, plain_size or size) - 1))]
    if len({id(each.unwrapped) for each in envs}) < len(envs):
        raise InputError(f"task {task.label}: `make` must return a new environment on every call")
    return PlainSimulator(task.label, envs, spaces)
