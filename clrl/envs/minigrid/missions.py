"""Mission text as numbers. The last word comes first, so that a mission's object always has the same place."""

import logging
import re
import zlib
from functools import cache, lru_cache
from typing import Any

import numpy as np
from minigrid import envs
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel

log = logging.getLogger(__name__)

# A word's number is its place here, from 1. Words that stand in for each other share a line, and so two of
# their three channels in a cell. Stored agents depend on the order.
VOCABULARY = (  # noqa: SIM905
    "red green blue purple yellow grey the a an your "
    "key ball box door goal object room square hallway lava "
    "go get pick fetch put open unlock use find avoid "
    "to up near next on in of from at behind "
    "left right front you must and then after first matching"
).split()
# A cell has room for this many. Other words share what the vocabulary leaves, by a hash.
_NUMBERS = 180
_UNSOLVABLE_WITHOUT = (envs.FetchEnv, envs.GoToDoorEnv, envs.GoToObjectEnv, envs.PutNearEnv, envs.LockedRoomEnv)


def needs_mission(env: Any) -> bool:
    has_one = "mission" in getattr(env.observation_space, "spaces", ())
    return has_one and isinstance(env.unwrapped, (*_UNSOLVABLE_WITHOUT, RoomGridLevel))


def words_of(mission: str) -> list[str]:
    return re.findall(r"\w+", mission.lower())


@lru_cache(2**14)
def word_numbers(mission: str, length: int) -> np.ndarray:
    """`length` numbers, with 0 for no word."""
    numbers = [_number(word) for word in reversed(words_of(mission))]
    if len(numbers) > length:
        _warn_of_cut(length)
    return np.array((numbers + [0] * length)[:length])


def _number(word: str) -> int:
    if word in VOCABULARY:
        return VOCABULARY.index(word) + 1
    return len(VOCABULARY) + 1 + zlib.crc32(word.encode()) % (_NUMBERS - len(VOCABULARY))


@cache
def _warn_of_cut(length: int) -> None:
    log.warning("Some missions are longer than mission_words (%d), and the agent gets only their ends", length)


def word_cells() -> np.ndarray:
    """For each number, the cell of a view that stands for it."""
    number = np.arange(_NUMBERS)
    cells = np.stack([number % 10 + 1, number // 10 % 6, number // 60], 1)
    return np.pad(cells, ((1, 0), (0, 0))).astype(np.uint8)
