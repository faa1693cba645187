"""What earlier releases stored, brought to today's format as it is read."""

from typing import Any

import numpy as np

from clrl.config.run import FORMAT

_KEEPING = {"max_bytes": 2**28, "keep": "balanced"}
_NEW_OPTIONS = {"chain": _KEEPING, "clone": _KEEPING | {"recall": "uniform", "similarity": 0.0}}


def upgrade_config(data: dict[str, Any]) -> dict[str, Any]:
    if data["format"] < 2 and isinstance(data.get("agent"), dict):
        # These now have defaults that depend on the tasks.
        data["agent"] |= {"mission_words": 0, "normalize_observations": False, "normalize_rewards": False}
        for name, options in (pair for method in data["agent"].get("methods", ()) for pair in method.items()):
            options |= _NEW_OPTIONS.get(name, {})
    return data | {"format": FORMAT}


def upgrade_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    if state.get("format", 1) < 2:
        state["agent"]["learner"] |= {"running": None, "first_weights": None}
        state["agent"]["backend"]["reward_scales"] = {"largest": np.zeros(0), "sums": np.zeros(0)}
    if state.get("format", 1) < 3:
        agent = state["agent"]
        agent |= {"believed": agent["task"], "true_span": agent["learner"]["steps"][1:], "telling": {"met": []}}
        state |= {"chooser": {"scores": {}, "information": 1e-3}, "online": None}
    return state | {"format": FORMAT}
