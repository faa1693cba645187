"""A run's `config.yaml`: everything that decides its results, with no default left implicit."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from clrl.agents.settings import AgentConfig
from clrl.envs.sequence import Sequence
from clrl.envs.spaces import TaskFacts
from clrl.settings import Settings, Whole

FORMAT = 1


class RunConfig(Settings):
    """`launches` has the device, threads and library versions of each time that the run trained."""

    format: int = FORMAT
    seed: Whole
    sequence: Sequence
    agent: AgentConfig
    tasks: dict[str, TaskFacts]
    launches: list[dict[str, Any]]

    @property
    def facts(self) -> dict[str, TaskFacts]:
        """In the order of the columns."""
        return {name: self.tasks[name] for name in self.sequence.names}

    def differences_from(self, stored: "RunConfig") -> list[str]:
        """Why this is neither the `stored` run nor that run with more tasks at its end."""
        found = list(_differences("", _settings(stored), _settings(self)))
        for number, (old, new) in enumerate(zip_longest(_stretches(stored), _stretches(self)), 1):
            if old and not new:
                return [*found, f"it has {len(_stretches(stored))} stretches, and this has {number - 1}"]
            if old and (changes := list(_differences(f"stretch {number} ", old, new))):
                return found + changes
        return found


def _settings(config: RunConfig) -> dict[str, Any]:
    return {
        "seed": config.seed,
        "n_actions": max(facts.spaces.n_actions for facts in config.facts.values()),
        **config.agent.model_dump(mode="json", exclude={"name", "description"}),
        "methods": {name: options for method in config.agent.methods for name, options in method.items()},
        "method order": [name for method in config.agent.methods for name in method],
        **config.sequence.model_dump(mode="json", include={"told", "evaluation", "layouts"}),
    }


def _stretches(config: RunConfig) -> list[dict[str, Any]]:
    sequence = config.sequence
    return [
        {
            **task.model_dump(mode="json"),
            "steps": task.steps or sequence.steps,
            "spaces": dict(config.tasks[task.label].spaces),
        }
        for task in sequence.tasks
    ] * sequence.cycles


def _differences(place: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _differences(f"{place}{key}.", old[key], new[key])
    elif old != new:
        yield f"{place.rstrip('.')} is {json.dumps(old):.80} there and {json.dumps(new):.80} here"
