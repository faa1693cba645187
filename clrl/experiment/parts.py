"""Large tensors as files that are named by their content, so that what has not changed is never written again."""

import hashlib
import re
import zlib
from pathlib import Path
from typing import Any

import torch

from clrl.experiment.writing import write_whole

LEAST_BYTES = 2**13
_PART_BYTES = 2**22
# Parts that a boundary needs stay for good. The others stay while the newest checkpoint needs them.
_LASTING, _PASSING = "parts", "passing"


def _digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _slices(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tensor.view(-1).view(torch.uint8).split(_PART_BYTES)


class Parts:
    """Those of one checkpoint in `folder`. `names` are their paths from there."""

    def __init__(self, folder: Path, lasting: bool = False) -> None:
        self._folder, self._home = folder, _LASTING if lasting else _PASSING
        self.names: set[str] = set()

    def write(self, tensor: torch.Tensor) -> dict[str, Any]:
        """Returns what `read` takes."""
        # Observations shrink many times over. Floats would only cost time.
        level, names = 0 if tensor.is_floating_point() else 1, []
        for piece in _slices(tensor.detach().contiguous()):
            digest = _digest(content := piece.cpu().numpy())
            home = _LASTING if (self._folder / _LASTING / digest).exists() else self._home
            if not (path := self._folder / home / digest).exists():
                write_whole(path, zlib.compress(content.data, level))
            names.append(f"{home}/{digest}")
        self.names.update(names)
        return {"names": names, "dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}

    def read(self, names: list[str], dtype: str, shape: list[int]) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=vars(torch)[dtype])
        for name, piece in zip(names, _slices(tensor), strict=True):
            if not re.fullmatch(rf"({_LASTING}|{_PASSING})/[0-9a-f]{{32}}", name):
                raise ValueError(f"{name!r:.60} is not the name of a part")
            path = self._folder / name
            try:
                content = zlib.decompressobj().decompress(path.read_bytes(), len(piece))
            except zlib.error:
                content = b""
            if _digest(content) != path.name:
                raise ValueError(f"its part {path} is damaged, and must be replaced or deleted too")
            piece.numpy().data[:] = content
        return tensor


def drop_passing(folder: Path, needed: set[str]) -> None:
    for path in list((folder / _PASSING).glob("*")):
        if f"{_PASSING}/{path.name}" not in needed:
            path.unlink()
