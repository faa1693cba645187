"""What a user names, as a sequence and an agent."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from clrl.agents.settings import AgentConfig
from clrl.config.files import parse_yaml, presets, read_yaml
from clrl.envs.sequence import Sequence, Task
from clrl.errors import InputError, folded, spelled, unknown
from clrl.settings import Settings, blaming

SequenceLike = (
    str | os.PathLike[str] | Sequence | Task | Callable[..., Any] | list[Any] | tuple[Any, ...] | dict[str, Any]
)
AgentLike = str | os.PathLike[str] | AgentConfig | list[Any] | tuple[Any, ...] | dict[str, Any]
Steps = int | float | str | None


def resolve_sequence(given: SequenceLike) -> Sequence:
    if isinstance(given, str | os.PathLike):
        if path := _find_file(given, presets("envs")):
            return _read(Sequence, path)
        ids = [part.strip() for part in str(given).split(",") if part.strip()]
        if len(ids) <= 1 and "-v" not in str(given) and ":" not in str(given):
            _require_id_or_preset(str(given).strip())
        given = ids
    if isinstance(given, Task) or callable(given):
        given = [given]
    with blaming("sequence"):
        return Sequence.model_validate({"tasks": given} if isinstance(given, list | tuple) else given)


def _require_id_or_preset(word: str) -> None:
    import gymnasium
    import minigrid  # noqa: F401

    if word not in gymnasium.registry:
        raise unknown("sequence", word, [*presets("envs"), *gymnasium.registry])


def resolve_agent(given: AgentLike) -> AgentConfig:
    if isinstance(given, str | os.PathLike):
        if path := _find_file(given, presets("agents")):
            agent = _read(AgentConfig, path)
            return agent.model_copy(update={"methods": [_as_known(path, method) for method in agent.methods]})
        raise unknown("agent", given, presets("agents"))
    if not isinstance(given, dict | AgentConfig):
        given = {"methods": list(given) if isinstance(given, list | tuple) else [given]}
    with blaming("agent"):
        return AgentConfig.model_validate(given)


def _as_known(agent_file: Path, method: Any) -> Any:
    """`file.py:Class` in an agent file means the file next to it, and `OnlineEWC` means `online-ewc`."""
    if not isinstance(method, dict):
        return method
    ((name, options),) = method.items()
    return {str(agent_file.parent / name) if ".py:" in name else spelled(name, presets("agents")): options}


def _find_file(given: str | os.PathLike[str], by_name: dict[str, Path]) -> Path | None:
    if isinstance(given, str) and given in by_name:
        return by_name[given]
    path = Path(given).expanduser()
    # `os.path.isfile`, because a long list of ids is too long a name for `Path.is_file`.
    is_file = path.suffix.lower() in (".yaml", ".yml") or os.path.isfile(path)  # noqa: PTH113
    return path if is_file or not isinstance(given, str) else by_name.get(spelled(given, by_name))


def _read[Kind: Settings](kind: type[Kind], path: Path) -> Kind:
    with blaming(str(path)):
        data = read_yaml(path)
        is_named = any(folded(key) == "name" and value is not None for key, value in data.items())
        return kind.model_validate(data if is_named else data | {"name": path.stem})


def with_steps(sequence: Sequence, steps: Steps) -> Sequence:
    """The sequence with the same steps for every task, or for None as it is."""
    if steps is None:
        return sequence
    tasks = [task.model_copy(update={"steps": None}) for task in sequence.tasks]
    with blaming("--steps"):
        return Sequence.model_validate({**dict(sequence), "steps": steps, "tasks": tasks})


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        with blaming(f"--set {assignment}"):
            if not (equals and value.strip()):
                raise InputError("expected KEY=VALUE")
            if key.strip() in overrides:
                raise InputError("this key is set twice")
            overrides[key.strip()] = parse_yaml(value, key)
    return overrides


def method_keys(agent: AgentConfig) -> dict[str, str]:
    """The methods that `--set` can reach, by their key there. A user's method goes by the name of its class."""
    return {name.rpartition(":")[2]: name for each in agent.methods if isinstance(each, dict) for name in each}


def with_overrides(
    sequence: Sequence, agent: AgentConfig, overrides: Mapping[str, Any]
) -> tuple[Sequence, AgentConfig]:
    """Each key is a dotted path into either. `hyperparameters.` and `methods.` may be left off."""
    # The algorithm goes first, since it decides which hyperparameters there are.
    for key, value in sorted(overrides.items(), key=lambda pair: pair[0] != "algorithm"):
        with blaming(f"--set {key}"):
            path, hyperparameters = key.split("."), type(agent.hyperparameters).model_fields
            methods = method_keys(agent)
            if path[0] in hyperparameters:
                path.insert(0, "hyperparameters")
            elif path[0] == "methods" and len(path) > 1:
                if path[1] not in methods:
                    raise unknown("method of this agent", path[1], methods)
                path.pop(0)
            if path[0] in methods:
                path[0] = methods[path[0]]
                changed = [
                    _replaced(each, path, value) if isinstance(each, dict) and path[0] in each else each
                    for each in agent.methods
                ]
                path, value = ["methods"], changed
            if path[0] in AgentConfig.model_fields:
                agent = AgentConfig.model_validate(_replaced(agent, path, value))
            elif path[0] in Sequence.model_fields:
                sequence = Sequence.model_validate(_replaced(sequence, path, value))
            else:
                keys = [*AgentConfig.model_fields, *hyperparameters, *methods, *Sequence.model_fields]
                raise unknown("key", path[0], keys)
    return sequence, agent


def _replaced(holder: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    key, *rest = path
    if isinstance(holder, list) and key.isdecimal():
        if int(key) >= len(holder):
            raise unknown("position", key, map(str, range(len(holder))))
        return [_replaced(item, rest, value) if index == int(key) else item for index, item in enumerate(holder)]
    fields = dict(holder) if isinstance(holder, dict | Settings) else {}
    key = spelled(key, fields)
    # What was never set stays so, and can still take the default that suits the tasks.
    kept = {name: fields[name] for name in holder.model_fields_set} if isinstance(holder, Settings) else fields
    return {**kept, key: _replaced(fields.get(key), rest, value)}
