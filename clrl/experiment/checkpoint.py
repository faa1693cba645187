"""Nested state as a safetensors file: the tensors, with everything else as JSON in its header.

The learner's network is always in the file. Other large tensors are in `parts`, which checkpoints share.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from clrl.config.run import FORMAT
from clrl.errors import InputError, require_known_format
from clrl.experiment.migrations import upgrade_checkpoint
from clrl.experiment.parts import LEAST_BYTES, Parts
from clrl.experiment.writing import write_whole
from clrl.settings import blaming

_IN_THE_FILE = ("agent", "learner", "network")


def encode(state: dict[str, Any], parts: Parts | None = None) -> bytes:
    """Without `parts`, the bytes hold everything, and are equal only for equal states."""
    tensors: dict[str, torch.Tensor] = {}

    def keep(tensor: torch.Tensor, place: str, keys: tuple[Any, ...]) -> Any:
        if parts and tensor.nbytes >= LEAST_BYTES and keys[: len(_IN_THE_FILE)] != _IN_THE_FILE:
            return parts.write(tensor)
        tensors[place] = tensor.detach().to("cpu", copy=True).contiguous()
        return place

    def pack(value: Any, place: str, keys: tuple[Any, ...]) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": keep(value, place, keys)}
        if isinstance(value, np.ndarray | np.generic):
            tensor = torch.from_numpy(np.array(value, order="C"))
            return {"array" if isinstance(value, np.ndarray) else "scalar": keep(tensor, place, keys)}
        if isinstance(value, dict):
            # Numbered, because keys may hold any character and need not be strings.
            pairs = enumerate(value.items())
            return {"dict": [[key, pack(item, f"{place}/{k}:{key}", (*keys, key))] for k, (key, item) in pairs]}
        if isinstance(value, list | tuple):
            items = [pack(item, f"{place}/{k}", keys) for k, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        return value

    metadata = {"state": json.dumps(pack(state, "", ()))}
    if parts and parts.names:
        metadata["parts"] = " ".join(sorted(parts.names))
    return safetensors.torch.save(tensors, metadata=metadata)


def write(path: Path, state: dict[str, Any], lasting: bool) -> None:
    """The file comes last, so that its parts are all there if it is."""
    write_whole(path, encode(state | {"format": FORMAT}, Parts(path.parent, lasting)))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as a checkpoint: {error}\n"
            "Put back a whole copy of it, or delete it, and `train` goes on from the checkpoint before."
        ) from None


def parts_of(path: Path) -> set[str]:
    with _opened(path) as file:
        return set(file.metadata().get("parts", "").split())


def read(path: Path, device: torch.device) -> dict[str, Any]:
    """A run's checkpoint, in today's format."""

    def fetch(place: str | dict[str, Any]) -> torch.Tensor:
        # A copy, since the file's own memory may be mapped, and its alignment would change the arithmetic.
        return Parts(path.parent).read(**place) if isinstance(place, dict) else file.get_tensor(place).clone()

    def unpack(value: Any) -> Any:
        match value:
            case {"tensor": place}:
                return fetch(place).to(device)
            case {"array": place}:
                return fetch(place).numpy()
            case {"scalar": place}:
                return fetch(place).numpy()[()]
            case {"dict": pairs}:
                return {key: unpack(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(map(unpack, items))
        return list(map(unpack, value)) if isinstance(value, list) else value

    with _opened(path) as file:
        packed = json.loads(file.metadata()["state"])
        with blaming(str(path)):
            require_known_format(dict(packed["dict"]).get("format", 1), FORMAT)
        return upgrade_checkpoint(unpack(packed))
