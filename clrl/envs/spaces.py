"""What an agent sees and does in a task, as plain data that a run can store."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from clrl.errors import InputError
from clrl.settings import Count, Settings

# How many objects, colours and door states a cell of a MiniGrid view can show.
VIEW_CHANNELS = (11, 6, 3)
_LARGEST_VIEW = 15


class TaskSpaces(Settings):
    """A `view` is MiniGrid's symbolic `image`; a `vector` is a flat Box."""

    observation: Literal["view", "vector"]
    shape: tuple[Count, ...]
    n_actions: Count

    @property
    def observation_space(self) -> spaces.Box:
        if self.observation == "vector":
            return spaces.Box(-np.inf, np.inf, self.shape, np.float32)
        # True bounds keep SB3 from taking the view for a picture, to transpose and divide by 255.
        highest = np.broadcast_to(np.array(VIEW_CHANNELS, np.uint8) - 1, self.shape)
        return spaces.Box(np.zeros_like(highest), highest.copy(), dtype=np.uint8)

    def describe_observation(self) -> str:
        return f"a {'x'.join(map(str, self.shape))} {self.observation}"


class TaskFacts(Settings):
    """What was found by making the task, so that a run loads without its environments."""

    spaces: TaskSpaces
    score_range: tuple[float, float] | None = None


def read_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> TaskSpaces:
    if not isinstance(action_space, spaces.Discrete) or action_space.start != 0:
        raise InputError(f"its actions are {action_space}. Only Discrete actions from 0 are supported")
    box = observation_space
    if isinstance(box, spaces.Dict) and set(box) <= {"image", "direction", "mission"}:
        box = box.spaces.get("image", box)
    if isinstance(box, spaces.Box):
        side = box.shape[0] if box.shape else 0
        if box.dtype == np.uint8 and box.shape == (side, side, 3) and side <= _LARGEST_VIEW:
            return TaskSpaces(observation="view", shape=box.shape, n_actions=int(action_space.n))
        if len(box.shape) == 1:
            return TaskSpaces(observation="vector", shape=box.shape, n_actions=int(action_space.n))
    raise InputError(
        f"its observations are {observation_space!s:.120}. "
        "Only MiniGrid's symbolic view and one-dimensional Box observations are supported"
    )


def shared_spaces(spaces_by_task: Mapping[str, TaskSpaces]) -> TaskSpaces:
    """The spaces of one agent for all these tasks: the same observations, and the most actions."""
    (first_name, first), *others = spaces_by_task.items()
    for name, other in others:
        if (other.observation, other.shape) != (first.observation, first.shape):
            raise InputError(
                f"the spaces do not fit one agent: {first_name} observes {first.describe_observation()} "
                f"and {name} {other.describe_observation()}"
            )
    return max(spaces_by_task.values(), key=lambda task: task.n_actions)


def seen_part(observation: Any) -> Any:
    """The part of an environment's observation that the agent gets."""
    return observation["image"] if isinstance(observation, Mapping) else observation
