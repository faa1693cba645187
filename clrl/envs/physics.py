"""Families of tasks from one environment, by changing its numbers."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from clrl.envs.sequence import Change, Times
from clrl.errors import InputError, unknown


def change_physics(env: gym.Env, physics: Mapping[str, Change]) -> None:
    """On the innermost environment: setting an attribute of a wrapper would change nothing."""
    for path, change in physics.items():
        holder, name = _find(env.unwrapped, path)
        old, new = getattr(holder, name), changed_value(env, path, change)
        if isinstance(old, np.ndarray):
            old[...] = new
        else:
            setattr(holder, name, new.tolist())
    if physics:
        _renew_derived(env.unwrapped)


def present_value(env: gym.Env, path: str) -> np.ndarray:
    return np.array(getattr(*_find(env.unwrapped, path)))


def changed_value(env: gym.Env, path: str, change: Change) -> np.ndarray:
    old = present_value(env, path)
    new = old * change.times if isinstance(change, Times) else np.array(change)
    if new.shape not in ((), old.shape):
        raise InputError(f"physics: {path} has the shape {list(old.shape)}, and the new value {list(new.shape)}")
    new = np.broadcast_to(new, old.shape)
    return new.astype(old.dtype) if old.dtype.kind in "iu" and (new == new.round()).all() else new


def _find(holder: Any, path: str) -> tuple[Any, str]:
    *inner, last = path.split(".")
    for name in inner:
        if name.startswith("_") or not hasattr(holder, name):
            raise unknown("physics key", name, [each for each in dir(holder) if not each.startswith("_")])
        holder = getattr(holder, name)
    if last.startswith("__") or not _is_numeric(getattr(holder, last, None)):
        names = getattr(holder, "__dict__", None) or dir(holder)
        raise unknown("physics key", last, [name for name in names if _is_numeric(getattr(holder, name, None))])
    return holder, last


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray) and np.asarray(value).dtype.kind in "iuf"


def _renew_derived(env: Any) -> None:
    """What the environment works out from its numbers only once."""
    if isinstance(env, CartPoleEnv):
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    elif (mujoco := sys.modules.get("mujoco")) and isinstance(getattr(env, "model", None), mujoco.MjModel):
        mujoco.mj_setConst(env.model, mujoco.MjData(env.model))
