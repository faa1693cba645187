"""Which runs are seeds of one experiment, and which experiments can be set side by side."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from clrl.config.run import RunConfig
from clrl.envs.sequence import Noise
from clrl.report.names import SHUFFLED, in_no_order, numbered, printable, show_value
from clrl.report.runs import Run
from clrl.report.statistics import Estimate, Pair, compare_pairs, estimate

COSTS = ("steps", "parameters", "stored_bytes", "seconds")
HEADLINE = ("final_performance", "forgetting", "learning_transfer")


@dataclass(frozen=True, eq=False)
class Group:
    """One agent on one sequence: a run for each seed."""

    name: str
    runs: list[Run]

    @property
    def seeds(self) -> list[int]:
        return [run.config.seed for run in self.runs]

    @property
    def origin(self) -> str | None:
        return _origin(self.runs[0].config)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        names = dict.fromkeys(name for run in self.runs for name in run.result.metrics)
        return {name: estimate([run.result.metrics.get(name) for run in self.runs]) for name in names}

    def metric(self, name: str) -> Estimate:
        """Also one of a user's own that only other agents have."""
        return self.metrics.get(name) or estimate([None] * len(self.runs))

    @cached_property
    def costs(self) -> dict[str, Estimate]:
        return {name: estimate([getattr(run.result, name) for run in self.runs]) for name in COSTS}


@dataclass(frozen=True, eq=False)
class Section:
    """The agents that had the same tasks, steps and evaluation."""

    name: str
    groups: list[Group]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def is_shuffled(self) -> bool:
        return _is_shuffled(self.runs[0].config)

    @property
    def metrics(self) -> list[str]:
        """Those that are defined for some agent, the headline ones first."""
        defined = [name for group in self.groups for name, each in group.metrics.items() if each.mean is not None]
        return [name for name in dict.fromkeys([*HEADLINE, *defined]) if name in defined]

    @property
    def headline(self) -> list[str]:
        return [name for name in self.metrics if name in HEADLINE]

    def noise_curves(self) -> dict[str, dict[str, list[tuple[float, Group]]]]:
        """For each kind of noise that varies, and each agent that differs in nothing else: its levels and groups."""
        curves: dict[str, dict[str, list[tuple[float, Group]]]] = {}
        for kind in Noise.model_fields:
            alike = defaultdict(list)
            for group in self.groups:
                settings = _agent(group.runs[0].config)
                del settings["name"]
                level = settings["noise"].pop(kind)
                alike[json.dumps(settings, sort_keys=True)].append((level, group))
            lines = [sorted(line, key=itemgetter(0)) for line in alike.values() if len(dict(line)) > 1]
            # As a grid names its points, or as namesakes are told apart.
            in_name = rf" \(?((noise\.)?{kind}=[^\s)]+|noise\.\w+=0(?!\S))\)?"
            names = numbered(re.sub(in_name, "", line[0][1].name) for line in lines)
            curves |= {kind: dict(zip(names, lines, strict=True))} if lines else {}
        return curves

    @cached_property
    def pairs(self) -> dict[str, list[Pair]]:
        return {
            metric: compare_pairs(metric, {group.name: group.metric(metric) for group in self.groups})
            for metric in self.metrics
        }


def into_sections(runs: list[Run]) -> tuple[list[Section], dict[Path, str]]:
    """Also the runs that repeat another's seed, which would count it twice."""
    sections, repeats = [], {}
    for title, alike in _split(runs, _conditions, lambda config: config.sequence.name).items():
        groups = []
        for name, same in _split(alike, _agent, lambda config: config.agent.name).items():
            by_seed: dict[int, Run] = {}
            for run in same:
                if (first := by_seed.setdefault(run.config.seed, run)) is not run:
                    repeats[run.result.path] = f"it has the settings and seed of {first.result.path}"
            groups.append(Group(name, [by_seed[seed] for seed in sorted(by_seed)]))
        sections.append(Section(title, groups))
    return sections, repeats


def _origin(config: RunConfig) -> str | None:
    """Where a run started from, without the digest that differs for each seed."""
    return config.origin and config.origin.rpartition(", ")[0]


def _is_shuffled(config: RunConfig) -> bool:
    return config.sequence.name.endswith(SHUFFLED)


def _conditions(config: RunConfig) -> dict[str, Any]:
    """What decides the meaning of a score."""
    sequence = config.sequence
    tasks = in_no_order(sequence.tasks) if _is_shuffled(config) else sequence.tasks
    steps = [task.steps or sequence.steps for task in tasks]
    return {
        "shuffled": _is_shuffled(config),
        "cycles": sequence.cycles,
        "steps": steps if len(set(steps)) > 1 else steps[0],
        "tasks": [task.identity for task in tasks],
        "drift": [(task.drift or sequence.drift).model_dump() for task in tasks],
        # Rounded, since a range that is measured may differ a little from one machine to the next.
        "score_range": [[float(f"{end:.3g}") for end in config.tasks[task.label].score_range or ()] for task in tasks],
        "evaluation": sequence.evaluation.model_dump(mode="json"),
    }


def _agent(config: RunConfig) -> dict[str, Any]:
    """The rest of a sequence's settings, such as what the agent is told, make for another agent."""
    conditions = {"name", "description", "cycles", "steps", "tasks", "drift", "evaluation"}
    return {
        "origin": _origin(config),
        **config.agent.model_dump(mode="json", exclude={"description"}),
        **config.sequence.model_dump(mode="json", exclude=conditions),
    }


def _split(
    runs: list[Run], settings_of: Callable[[RunConfig], dict[str, Any]], name_of: Callable[[RunConfig], str]
) -> dict[str, list[Run]]:
    """The runs with equal settings, by name. Namesakes are told apart by the first settings that differ."""
    parts = defaultdict(list)
    for run in runs:
        parts[json.dumps(settings_of(run.config), sort_keys=True)].append(run)
    described = [(name_of(first.config), dict(_leaves(settings_of(first.config)))) for first, *_ in parts.values()]
    names = []
    for name, leaves in described:
        namesakes = [others for other, others in described if other == name]
        differing = [key for key in leaves if any(others.get(key) != leaves[key] for others in namesakes)]
        detail = ", ".join(f"{key[-1]}={show_value(leaves[key])}" for key in differing[:2])
        names.append(printable(f"{name} ({detail})" if detail else name))
    return dict(zip(numbered(names), parts.values(), strict=True))


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, value
