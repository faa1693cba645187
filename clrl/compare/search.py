"""What `tune` searches over. Nothing here imports torch."""

import json
import re
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from clrl.compare.plan import Entrant, parse_values
from clrl.config.files import parse_yaml
from clrl.config.resolve import with_overrides
from clrl.errors import InputError
from clrl.settings import blaming

Space = dict[str, BaseDistribution]

_FORMS = "expected KEY=LOW..HIGH, KEY=log:LOW..HIGH or KEY=VALUE,VALUE,..."


def parse_search(assignments: list[str]) -> dict[str, str]:
    search = {key.strip(): text for key, _, text in (each.partition("=") for each in assignments)}
    if len(search) < len(assignments):
        raise InputError("--search has a key twice")
    return search


def read_space(search: Mapping[str, Any]) -> Space:
    """Each value is a range or choices as on the command line, or a list of choices."""
    if not search:
        raise InputError(f"nothing to search: give --search, {_FORMS}")
    space = {}
    for key, given in search.items():
        with blaming(f"--search {key}"):
            space[key] = _distribution(given)
    return space


def _distribution(given: Any) -> BaseDistribution:
    if isinstance(given, str) and (match := re.fullmatch(r"(log:)?([^,\[{]+?)\.\.([^,]+)", given.strip())):
        is_log, ends = bool(match[1]), [parse_yaml(match[2]), parse_yaml(match[3])]
        if not all(type(end) in (int, float) for end in ends) or not -1e300 < ends[0] < ends[1] < 1e300:
            raise InputError(f"a range is two numbers, the lower first, got {given}")
        if is_log and ends[0] <= 0:
            raise InputError("a log range must lie above 0")
        kind = IntDistribution if all(isinstance(end, int) for end in ends) else FloatDistribution
        return kind(ends[0], ends[1], log=is_log)
    choices = parse_values(given) if isinstance(given, str) and given else given
    if not isinstance(choices, list) or len(choices) < 2:
        raise InputError(_FORMS)
    # As JSON, since Optuna stores no lists.
    return CategoricalDistribution([json.dumps(choice, default=str) for choice in choices])


def to_settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Optuna's values as those of `--set`. Four digits of a drawn number are plenty, and read better."""
    return {
        key: json.loads(value)
        if isinstance(value, str)
        else float(f"{value:.4g}")
        if isinstance(value, float)
        else value
        for key, value in parameters.items()
    }


def at_point(base: Entrant, parameters: Mapping[str, Any]) -> Entrant:
    entrant = Entrant(*with_overrides(*base, to_settings(parameters)))
    if entrant.sequence != base.sequence:
        raise InputError(f"--search {', '.join(parameters)}: only the agent is tuned, and this changes the sequence")
    return entrant


def extremes(base: Entrant, space: Space) -> list[Entrant]:
    """The agent with each end of each range and each choice, one at a time, for mistakes to show early."""
    return [
        at_point(base, {key: value})
        for key, each in space.items()
        for value in (each.choices if isinstance(each, CategoricalDistribution) else (each.low, each.high))  # type: ignore[attr-defined]
    ]
