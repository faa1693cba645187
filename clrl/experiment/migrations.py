"""What earlier releases stored, brought to today's format as it is read."""

from typing import Any

import numpy as np

from clrl.config.run import FORMAT


def upgrade_config(data: dict[str, Any]) -> dict[str, Any]:
    if data["format"] < 2 and isinstance(data.get("agent"), dict):
        # These now have defaults that depend on the tasks.
        data["agent"] |= {"mission_words": 0, "normalize_observations": False, "normalize_rewards": False}
    return data | {"format": FORMAT}


def upgrade_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    if state.get("format", 1) < 2:
        state["agent"]["learner"] |= {"running": None, "first_weights": None}
        state["agent"]["backend"]["reward_scales"] = {"largest": np.zeros(0), "sums": np.zeros(0)}
    return state | {"format": FORMAT}
