"""From the names in an agent file to checked method objects, and back."""

import copy
import dataclasses
import importlib.util
import sys
from functools import cache
from itertools import combinations
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from clrl.agents import methods
from clrl.agents.method import Method
from clrl.errors import InputError, unknown
from clrl.settings import Settings, blaming

_CONFLICTS = {
    ("networks", "networks"): "each decides which network a task gets",
    ("networks", "protection"): "the first replaces the network between tasks, and protects earlier ones its own way",
    ("networks", "weights"): "the first decides which weights a task starts from",
    ("schedule", "weights"): "the first trains all tasks at once, so no task follows another",
    ("schedule", "networks"): "the first trains all tasks at once, in one network",
    ("schedule", "protection"): "the first trains all tasks at once, so none is left behind to protect",
    ("schedule", "schedule"): "each decides when a task trains",
}


class _Options(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())


@cache
def built_in() -> dict[str, type[Method]]:
    exported = [getattr(methods, name) for name in dir(methods)]
    return {kind.name: kind for kind in exported if isinstance(kind, type) and issubclass(kind, Method)}


def options_model(kind: type[Method]) -> type[Settings]:
    hints = get_type_hints(kind, include_extras=True)
    fields: dict[str, Any] = {field.name: (hints[field.name], field) for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return create_model(kind.__name__, __base__=_Options, **fields)


def build_methods(specs: list[Any]) -> list[Method]:
    """New objects, so that no state passes from one run to the next."""
    built = [_build(spec) for spec in specs]
    for first, second in combinations(built, 2):
        if first.name == second.name:
            raise InputError(f"the method {first.name} is listed twice")
        for one, other in (first, second), (second, first):
            if reason := _CONFLICTS.get((one.role, other.role)):
                raise InputError(f"{one.name} and {other.name} do not compose: {reason}")
    return built


def _build(spec: Any) -> Method:
    if isinstance(spec, Method):
        method = copy.deepcopy(spec)
        vars(method).update(_checked(type(spec), _options(spec)))
        return method
    if isinstance(spec, type) and issubclass(spec, Method):
        return spec(**_checked(spec, {}))
    if not isinstance(spec, dict):
        raise InputError(f"a method is a name or a clrl.Method, got {spec!r:.60}")
    ((name, options),) = spec.items()
    kind = _find(name)
    return kind(**_checked(kind, options))


def role_of(name: str) -> str:
    return _find(name).role


def _find(name: str) -> type[Method]:
    """A built-in method's name, `module:Class` or `file.py:Class`."""
    source, colon, attribute = name.rpartition(":")
    if not colon:
        if name not in built_in():
            raise unknown("method", name, built_in())
        return built_in()[name]
    try:
        module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
        kind = attrgetter(attribute)(module)
    except Exception as error:
        raise InputError(f"the method {name} cannot be imported: {type(error).__name__}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{name} is not a subclass of clrl.Method")
    return kind


def _import_file(file: str) -> ModuleType:
    """The module is named by its path, so that a run records where its methods came from."""
    path = str(Path(file).resolve())
    spec = importlib.util.spec_from_file_location(path, path)
    assert spec and spec.loader
    module = sys.modules[path] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _options(method: Method) -> dict[str, Any]:
    return {name: getattr(method, name) for name in options_model(type(method)).model_fields}


def _checked(kind: type[Method], options: dict[str, Any]) -> dict[str, Any]:
    with blaming(f"method {kind.name}"):
        return dict(options_model(kind).model_validate(options))


def spec_of(method: Method) -> dict[str, dict[str, Any]]:
    """The method as an agent file would give it, with every option."""
    kind = type(method)
    name = kind.name if built_in().get(kind.name) is kind else f"{kind.__module__}:{kind.__qualname__}"
    try:
        return {name: options_model(kind).model_construct(**_options(method)).model_dump(mode="json")}
    except ValueError as error:
        raise InputError(f"method {kind.name}: options must be plain data, since a run stores them ({error})") from None
