"""The files of a run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clrl.config.files import dump_yaml, read_yaml
from clrl.config.run import FORMAT, RunConfig
from clrl.errors import InputError
from clrl.experiment import checkpoint
from clrl.experiment.migrations import upgrade_config
from clrl.settings import blaming

_LOCK, _PARTIAL = ".lock", ".partial"


def slug(name: str) -> str:
    """A user's name as part of a path."""
    return re.sub(r"[^\w-]+", "-", name)[:50].strip("-") or "unnamed"


def write_whole(path: Path, content: bytes) -> None:
    """However the process ends, the file is either as it was or complete."""
    partial = path.with_name(_PARTIAL)
    partial.parent.mkdir(exist_ok=True)
    partial.unlink(missing_ok=True)
    with partial.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.yaml"
        self.results_file = self.path / "results.json"
        self.history_file = self.path / "history.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self._checkpoints = self.path / "checkpoints"

    def read_config(self) -> RunConfig:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run: it has no config.yaml")
        with blaming(str(self.config_file)):
            data = read_yaml(self.config_file, max_bytes=2**24)
            if not isinstance(data.get("format"), int):
                raise InputError("is not the config of a run")
            if data["format"] > FORMAT:
                raise InputError(f"has format {data['format']}, and this clrl reads up to {FORMAT}. Upgrade clrl")
            return RunConfig.model_validate(upgrade_config(data))

    def write_config(self, config: RunConfig) -> None:
        write_whole(self.config_file, dump_yaml(config.model_dump(mode="json")))

    def holds(self, config: RunConfig) -> RunConfig | None:
        """The stored run that `config` goes on with, or None if the folder is free. Refuses anything else."""
        if self.config_file.is_file():
            stored = self.read_config()
            if differences := config.differences_from(stored):
                raise InputError(
                    "\n  ".join([f"{self.path} holds another run. Choose another --out:", *differences[:6]])
                )
            return stored
        if self.path.exists() and (
            self.path.is_file() or {each.name for each in self.path.iterdir()} - {_LOCK, _PARTIAL}
        ):
            raise InputError(f"{self.path} is in use for something that is not a run. Choose another --out")
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / _LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path} is in use by another process. Choose another --out") from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()

    def boundary_file(self, stretch: int) -> Path:
        """The agent after that many stretches."""
        return self._checkpoints / f"stretch-{stretch:04}.safetensors"

    def _midway_file(self, stretch: int) -> Path:
        """The agent partway through the stretch that follows."""
        return self._checkpoints / f"stretch-{stretch:04}-onward.safetensors"

    def newest_checkpoint(self) -> Path | None:
        return max(self._checkpoints.glob("stretch-*.safetensors"), key=_order, default=None)

    def save_boundary(self, stretch: int, state: dict[str, Any]) -> None:
        write_whole(self.boundary_file(stretch), checkpoint.encode(state | {"format": FORMAT}))
        self._midway_file(stretch - 1).unlink(missing_ok=True)

    def save_midway(self, stretch: int, state: dict[str, Any]) -> None:
        write_whole(self._midway_file(stretch), checkpoint.encode(state | {"format": FORMAT}))

    def reference(self, task: int) -> "RunFolder":
        return RunFolder(self.path / "reference" / f"task-{task + 1}")


def _order(path: Path) -> tuple[int, bool]:
    match = re.fullmatch(r"stretch-(\d+)(-onward)?", path.stem)
    return (int(match[1]), bool(match[2])) if match else (-1, False)
