"""A run's `config.yaml`: everything that decides its results, with no default left implicit."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from clrl.agents.defaults import senses_of
from clrl.agents.settings import AgentConfig
from clrl.envs.adapters import Interface
from clrl.envs.sequence import Sequence
from clrl.envs.spaces import TaskFacts
from clrl.settings import Settings, Whole

FORMAT = 3


class RunConfig(Settings):
    """`launches` has the device, threads and library versions of each time that the run trained.

    `origin` names the other run or the SB3 model that it started from.
    """

    format: int = FORMAT
    seed: Whole
    origin: str | None = None
    sequence: Sequence
    agent: AgentConfig
    tasks: dict[str, TaskFacts]
    launches: list[dict[str, Any]]

    @property
    def facts(self) -> dict[str, TaskFacts]:
        """In the order of the columns."""
        return {name: self.tasks[name] for name in self.sequence.names}

    @property
    def unscored_tasks(self) -> list[str]:
        """Those that have returns only."""
        tasks = self.sequence.distinct
        return [task.label for task in tasks if task.scored_by == "return" and not self.tasks[task.label].score_range]

    @property
    def method_names(self) -> list[str]:
        return [name for method in self.agent.methods for name in method]

    def differences_from(self, stored: "RunConfig") -> list[str]:
        """Why this is neither the `stored` run nor that run with more tasks at its end."""
        return self.setting_differences(stored) + self.stretch_differences(stored, len(_stretches(stored)))

    def setting_differences(self, stored: "RunConfig") -> list[str]:
        return list(_differences("", _settings(stored), _settings(self)))

    def stretch_differences(self, stored: "RunConfig", count: int) -> list[str]:
        """Of the earliest that differs, among the first `count` of the `stored` run."""
        if self.sequence.order != "fixed":
            # Every task of a pool has a part in each choice.
            if len(self.sequence.tasks) != len(stored.sequence.tasks):
                return [f"it chose among {len(stored.sequence.tasks)} tasks, and this has {len(self.sequence.tasks)}"]
            count = max(count, len(stored.sequence.tasks))
        for number, (old, new) in enumerate(zip_longest(_stretches(stored)[:count], _stretches(self)), 1):
            if old and not new:
                return [f"it has {count} stretches, and this has {number - 1}"]
            if old and (changes := list(_differences(f"stretch {number} ", old, new))):
                return changes
        return []


def _settings(config: RunConfig) -> dict[str, Any]:
    frame = Interface(config.facts, senses_of(config.agent)).frame
    return {
        "seed": config.seed,
        "origin": config.origin,
        "spaces": {"observations": frame.describe_observation(), "n_actions": frame.n_actions},
        **config.agent.model_dump(mode="json", exclude={"name", "description"}),
        "methods": {name: options for method in config.agent.methods for name, options in method.items()},
        "method order": config.method_names,
        **config.sequence.model_dump(mode="json", exclude={"name", "description", "steps", "cycles", "drift", "tasks"}),
    }


def _stretches(config: RunConfig) -> list[dict[str, Any]]:
    sequence = config.sequence
    return [
        {
            **task.identity,
            "steps": task.steps or sequence.steps,
            "drift": (task.drift or sequence.drift).model_dump(),
            "spaces": config.tasks[task.label].spaces.model_dump(mode="json"),
        }
        for task in sequence.tasks
    ] * sequence.cycles


def _differences(place: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _differences(f"{place}{key}.", old[key], new[key])
    elif old != new:
        yield f"{place.rstrip('.')} is {json.dumps(old):.80} there and {json.dumps(new):.80} here"
