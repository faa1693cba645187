"""A method's attributes to and from the tensors and plain data that a checkpoint can hold."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from clrl.agents.batch import Batch
from clrl.agents.learner import Learner
from clrl.agents.method import Method
from clrl.agents.networks import Network
from clrl.agents.recurrent import RecurrentNetwork
from clrl.errors import InputError

_PLAIN = (type(None), bool, int, float, str, Tensor, np.ndarray, np.generic)


def attributes(method: Method) -> dict[str, Any]:
    options = {field.name for field in dataclasses.fields(method)}  # type: ignore[arg-type]
    return {name: value for name, value in vars(method).items() if name not in (*options, "learner")}


def export_state(method: Method) -> dict[str, Any]:
    return {name: _export(value, f"{type(method).__name__}.{name}") for name, value in attributes(method).items()}


def restore_state(method: Method, state: dict[str, Any]) -> None:
    for name, stored in state.items():
        vars(method)[name] = _restore(stored, vars(method).get(name), method.learner)


def _export(value: Any, place: str) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if type(value) in (Network, RecurrentNetwork):
        return {"network": value.state_dict(), "trained": [part.requires_grad for part in value.parameters()]}
    if isinstance(value, Batch):
        return {"batch": vars(value)}
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if hasattr(value, "state_dict"):
        return {"state": value.state_dict()}
    if type(value) is dict and all(isinstance(key, int | str) for key in value):
        return {"keys": list(value), "values": _export(list(value.values()), place)}
    if type(value) in (list, tuple):
        return {type(value).__name__: [_export(item, place) for item in value]}
    raise InputError(f"{place} holds a {type(value).__name__}, which a checkpoint cannot keep")


def _restore(stored: Any, current: Any, learner: Learner) -> Any:
    """`current` is what `setup` made, for the objects that load their state in place."""
    match stored:
        case {"network": weights, "trained": trained}:
            network = current if isinstance(current, Network) else learner.new_network()
            network.load_state_dict(weights)
            for parameter, is_trained in zip(network.parameters(), trained, strict=True):
                parameter.requires_grad_(is_trained)
            return network
        case {"batch": columns}:
            return Batch(**columns)
        case {"generator": state}:
            generator = np.random.default_rng()
            generator.bit_generator.state = state
            return generator
        case {"state": state}:
            if current is None:
                raise InputError("a method's object with a `state_dict` must be made in `setup` to be restored")
            current.load_state_dict(state)
            return current
        case {"keys": keys, "values": values}:
            made = [current.get(key) for key in keys] if isinstance(current, dict) else None
            return dict(zip(keys, _restore(values, made, learner), strict=True))
        case {"list": items} | {"tuple": items}:
            by_index = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
            restored = [_restore(item, by_index.get(index), learner) for index, item in enumerate(items)]
            return restored if "list" in stored else tuple(restored)
    return stored


def modules_in(value: Any) -> Iterator[nn.Module]:
    if hasattr(value, "modules"):
        yield from value.modules()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from modules_in(item)
