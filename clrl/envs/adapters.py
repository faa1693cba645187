"""Between each task's own spaces and the one pair that an agent has for them all."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional

from clrl.envs.minigrid.missions import word_cells, word_numbers
from clrl.envs.minigrid.pixels import TILE, Painter
from clrl.envs.simulator import Simulator, Wrapping
from clrl.envs.spaces import CELL_INPUTS, VIEW_CHANNELS, TaskFacts, TaskSpaces
from clrl.errors import InputError

# With `task_input`, this many floats stand for the task. In a view it is a row of cells.
_LABEL_FLOATS = 16


class Senses(NamedTuple):
    """The agent's settings of the same names."""

    pixels: bool = False
    mission_words: int = 0
    history: int = 1
    normalize_observations: bool = False
    task_input: bool = False


def one_hot_cells(cells: Tensor, blanks: bool = True) -> Tensor:
    """A one-hot object, colour and state for each cell, as a row. Without `blanks`, a value of 0 sets nothing."""
    cells = cells.flatten(1, -2).long()
    marks = (cells >= 0 if blanks else cells > 0).float()
    things, colours, states = cells.unbind(2)
    places = torch.stack([things, colours + VIEW_CHANNELS[0], states + sum(VIEW_CHANNELS[:2])], 2)
    return marks.new_zeros(*cells.shape[:2], CELL_INPUTS).scatter_(2, places, marks).flatten(1)


class Interface:
    """What one agent sees and does in all of its tasks.

    A `frame` has room for any task's observation, padded with zeros, for the mission and for the task's label.
    The agent's `spaces` are the latest frames one after another. A frame with a picture is flat: its bytes, then
    those of its floats.
    """

    def __init__(self, tasks: Mapping[str, TaskFacts], senses: Senses) -> None:
        self.senses, self._known = senses, dict(tasks)
        owns = {name: facts.spaces for name, facts in tasks.items()}
        by_kind = {spaces.continuous: name for name, spaces in owns.items()}
        if len(by_kind) > 1:
            raise InputError(
                f"the spaces do not fit one agent: {by_kind[False]} has discrete actions and {by_kind[True]} "
                "continuous ones, and a policy is a distribution over one kind. Train them in separate sequences"
            )
        kinds = {spaces.observation for spaces in owns.values()}
        if senses.pixels and "view" not in kinds:
            raise InputError("`pixels` draws MiniGrid's views, and no task has one")
        self.kind = "picture" if "picture" in kinds or senses.pixels else "view" if kinds == {"view"} else "vector"
        self.image, self.floats = self._room_for(list(owns.values()))
        n_actions, continuous = max(spaces.n_actions for spaces in owns.values()), True in by_kind
        actions: dict[str, Any] = {"n_actions": n_actions}
        if continuous:
            actions |= {"action_shape": (n_actions,), "action_bounds": [(-1, 1)] * n_actions}
        self.frame = TaskSpaces(**self._frame(), **actions)
        first, *others = self.frame.shape
        if self.kind == "picture":
            first, others = math.prod(self.frame.shape) + 4 * self.frame.features, []
        self.spaces = self.frame.model_copy(update={"shape": (senses.history * first, *others)})

    def _room_for(self, owns: list[TaskSpaces]) -> tuple[tuple[int, ...], int]:
        """The shape of the largest image, and the most floats."""
        images, floats = [(0, 0, 0)], [0]
        for own in owns:
            if own.observation == "vector" or self.kind == "vector":
                floats.append(math.prod(own.shape) // 3 * CELL_INPUTS if own.observation == "view" else own.shape[0])
            else:
                scale = TILE if (own.observation, self.kind) == ("view", "picture") else 1
                images.append((own.shape[0] * scale, own.shape[1] * scale, own.shape[2]))
                floats.append(own.features)
        return tuple(map(max, *images, (0, 0, 0))), max(floats)

    def _frame(self) -> dict[str, Any]:
        words, labelled = self.senses.mission_words, self.senses.task_input
        if self.kind == "view":
            side = self.image[0]
            return {"observation": "view", "shape": (side + math.ceil(words / side) + labelled, side, 3)}
        floats = self.floats + words * CELL_INPUTS + labelled * _LABEL_FLOATS
        if self.kind == "vector":
            return {"observation": "vector", "shape": (floats,)}
        return {"observation": "picture", "shape": self.image, "features": floats}

    def adapter(self, name: str, facts: TaskFacts) -> "Adapter":
        """For any task that fits, also one that the agent was not made for."""
        own = facts.spaces
        image, floats = self._room_for([own])
        if (
            own.observation not in (self.kind, "view", "vector")
            or any(size > room for size, room in zip((*image, floats), (*self.image, self.floats), strict=True))
            or own.continuous != self.spaces.continuous
            or own.n_actions > self.spaces.n_actions
        ):
            raise InputError(
                f"the spaces do not fit: {name} has {own.describe_observation()} and {own.describe_actions()}, "
                f"and the agent {self.frame.describe_observation()} and {self.frame.describe_actions()}"
            )
        # Tasks that look alike are scaled alike, or the scaling would tell the agent which task it is in.
        alike = next((known for known in self._known.values() if known.spaces == own), facts)
        label = self._label([*self._known, name].index(name)) if self.senses.task_input else None
        return Adapter(self, facts.model_copy(update={"centres": alike.centres, "spreads": alike.spreads}), label)

    def _label(self, column: int) -> Tensor:
        """Random and fixed, so that its size does not depend on the number of tasks."""
        # Unlike the newer generators, this one's numbers are promised never to change.
        rng = np.random.RandomState(column)
        if self.kind == "view":
            return torch.from_numpy(rng.randint(1, VIEW_CHANNELS, (1, 1, *self.frame.shape[1:])).astype(np.uint8))
        return torch.from_numpy(rng.normal(0, 0.5, (1, _LABEL_FLOATS)).astype(np.float32))


class Adapter(nn.Module):
    """One task's observations to frames, and the agent's actions to the task's. Nothing in it ever changes."""

    centres: Tensor
    spreads: Tensor
    cells: Tensor
    label: Tensor | None

    def __init__(self, interface: Interface, facts: TaskFacts, label: Tensor | None) -> None:
        super().__init__()
        self.interface, self.facts, self.own, self.senses = interface, facts, facts.spaces, interface.senses
        self.register_buffer("label", label)
        painted = (self.own.observation, interface.kind) == ("view", "picture")
        self.painter = Painter(self.own.shape[0]) if painted else None
        self.needs_mission = bool(facts.mission_words and self.senses.mission_words)
        self.normalises = self.senses.normalize_observations and bool(facts.centres)
        self.register_buffer("centres", torch.tensor(facts.centres))
        self.register_buffer("spreads", torch.tensor(facts.spreads))
        self.register_buffer("cells", torch.from_numpy(word_cells()))
        low, high = self.own.action_range
        self.action_centres, self.action_spreads = (low + high) / 2, (high - low) / 2
        self._action_space = self.own.action_space

    @property
    def changes_nothing(self) -> bool:
        own, shared = self.own, self.interface.spaces
        same = (own.observation, own.shape) == (shared.observation, shared.shape)
        return same and not (self.normalises or own.continuous or self.senses.task_input)

    def forward(self, observations: Tensor, features: Tensor, words: Tensor) -> Tensor:
        interface, kind = self.interface, self.own.observation
        mission = self.cells[words] if self.senses.mission_words else None
        if interface.kind == "view":
            return self._labelled(self._view(observations, mission))
        floats = observations if kind == "vector" else features
        if self.normalises:
            # Values far outside what random play met are squashed, and stay distinct.
            floats = ((floats - self.centres) / self.spreads).asinh()
        if (kind, interface.kind) == ("view", "vector"):
            floats = one_hot_cells(observations, blanks=False)
        floats = _padded(floats, (interface.floats,))
        if mission is not None:
            floats = torch.cat([floats, one_hot_cells(mission, blanks=False)], 1)
        floats = self._labelled(floats)
        if interface.kind == "vector":
            return floats
        if kind == "vector":
            image = floats.new_zeros(floats.shape[0], *interface.image, dtype=torch.uint8)
        else:
            image = _padded(self.painter(observations) if self.painter else observations, interface.image)
        return torch.cat([image.flatten(1), floats.view(torch.uint8)], 1) if floats.shape[1] else image.flatten(1)

    def _labelled(self, rows: Tensor) -> Tensor:
        if self.label is None:
            return rows
        return torch.cat([rows, self.label.expand(rows.shape[0], *self.label.shape[1:])], 1)

    def _view(self, views: Tensor, mission: Tensor | None) -> Tensor:
        """The agent stays at the middle of the near edge, and the mission's words follow as more cells."""
        rows, side, _ = self.interface.frame.shape
        if margin := side - views.shape[1]:
            views = functional.pad(views, (0, 0, margin, 0, margin // 2, margin - margin // 2))
        if mission is None:
            return views
        return torch.cat(
            [views, _padded(mission, ((rows - side - self.senses.task_input) * side, 3)).unflatten(1, (-1, side))], 1
        )

    def following(self, frames: Tensor, previous: Tensor) -> Tensor:
        """The agent's observations, given its previous ones, which are zeros at the start of an episode."""
        return frames if self.senses.history == 1 else torch.cat([frames, previous[:, : -frames.shape[1]]], 1)

    def words(self, missions: Sequence[str]) -> np.ndarray:
        if not self.senses.mission_words:
            return np.zeros((len(missions), 0), np.int64)
        return np.stack([word_numbers(mission, self.senses.mission_words) for mission in missions])

    def actions(self, actions: np.ndarray) -> np.ndarray:
        if not self.own.continuous:
            return actions
        scaled = self.action_centres + self.action_spreads * actions[:, : self.own.n_actions]
        return scaled.clip(self._action_space.low, self._action_space.high)  # type: ignore[union-attr]

    def adapt(self, simulator: Simulator) -> Simulator:
        return simulator if self.changes_nothing else _AdaptedSimulator(simulator, self)


def _padded(batch: Tensor, shape: Sequence[int]) -> Tensor:
    margins = [
        margin for size, room in zip(batch.shape[:0:-1], shape[::-1], strict=True) for margin in (0, room - size)
    ]
    return functional.pad(batch, margins) if any(margins) else batch


@njit(cache=True, error_model="numpy")
def _normalise(
    rows: np.ndarray, floats: np.ndarray, centres: np.ndarray, spreads: np.ndarray, into: np.ndarray
) -> None:
    """As `Adapter.forward` does, whose calls of torch take longer than a step of classic control."""
    for row in rows:
        for j in range(len(centres)):
            into[row, j] = math.asinh((floats[row, j] - centres[j]) / spreads[j])


class _AdaptedSimulator(Wrapping):
    def __init__(self, inner: Simulator, adapter: Adapter) -> None:
        spaces = adapter.interface.spaces.model_copy(update={"n_actions": inner.spaces.n_actions, "features": 0})
        super().__init__(inner, spaces)
        self._adapter, self._words = adapter, adapter.words([""] * inner.size)
        self._scales = adapter.centres.numpy(), adapter.spreads.numpy()
        # Then an observation starts with the task's own floats, and the rest holds for a whole episode.
        is_one_vector = inner.spaces.observation == spaces.observation == "vector" and adapter.senses.history == 1
        self._only_normalises = is_one_vector and adapter.normalises

    def start(self, rows: Sequence[int], seeds: Sequence[int | None]) -> None:
        self._inner.start(rows, seeds)
        started = np.array(rows, np.int64)
        self._words[started] = self._adapter.words([self._inner.missions[row] for row in rows])
        self.observations[started] = 0
        self._look(started)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> list[int]:
        ended = self._inner.step(rows, self._adapter.actions(actions))
        if self._only_normalises:
            _normalise(rows, self._inner.observations, *self._scales, self.observations)
        else:
            self._look(slice(None) if len(rows) == self.size else rows)
        return ended

    def _look(self, rows: np.ndarray | slice) -> None:
        arrays = self._inner.observations, self._inner.features, self._words, self.observations
        *seen, previous = (torch.from_numpy(array[rows]) for array in arrays)
        self.observations[rows] = self._adapter.following(self._adapter.forward(*seen), previous).numpy()
