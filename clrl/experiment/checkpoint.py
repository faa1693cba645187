"""Nested state as one safetensors file: the tensors, with everything else as JSON in its header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from clrl.errors import InputError
from clrl.experiment.migrations import upgrade_checkpoint


def encode(state: dict[str, Any]) -> bytes:
    tensors: dict[str, torch.Tensor] = {}

    def pack(value: Any, place: str) -> Any:
        if isinstance(value, torch.Tensor):
            tensors[place] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": place}
        if isinstance(value, np.ndarray | np.generic):
            tensors[place] = torch.from_numpy(np.array(value, order="C"))
            return {"array" if isinstance(value, np.ndarray) else "scalar": place}
        if isinstance(value, dict):
            # Numbered, because keys may hold any character and need not be strings.
            return {"dict": [[key, pack(item, f"{place}/{k}:{key}")] for k, (key, item) in enumerate(value.items())]}
        if isinstance(value, list | tuple):
            items = [pack(item, f"{place}/{k}") for k, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        return value

    plain = json.dumps(pack(state, ""))
    return safetensors.torch.save(tensors, metadata={"state": plain})


def read(path: Path, device: torch.device) -> dict[str, Any]:
    """A run's checkpoint, in today's format."""

    def unpack(value: Any) -> Any:
        match value:
            # Copies, since the file's own memory may be mapped, and its alignment would change the arithmetic.
            case {"tensor": place}:
                return file.get_tensor(place).to(device, copy=True)
            case {"array": place}:
                return file.get_tensor(place).numpy().copy()
            case {"scalar": place}:
                return file.get_tensor(place).numpy()[()]
            case {"dict": pairs}:
                return {key: unpack(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(map(unpack, items))
        return list(map(unpack, value)) if isinstance(value, list) else value

    try:
        with safetensors.safe_open(path, "pt") as file:
            return upgrade_checkpoint(unpack(json.loads(file.metadata()["state"])))
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a checkpoint: {error}") from None
