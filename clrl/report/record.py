"""What clrl remembers about a report's folder, so that it replaces its own files and never a user's."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from clrl.errors import InputError, require_known_format
from clrl.experiment.writing import write_whole
from clrl.report.names import EXPORTS, PAGE, RECORD, SUMMARY_CSV, SUMMARY_JSON
from clrl.settings import blaming

_FORMAT = 1


class Record(BaseModel, extra="forbid"):
    """`agents` are folders in the order given, `failed` has errors by run, and `written` has digests by file."""

    format: int
    commands: list[str] = Field(default_factory=list)
    agents: list[str] = Field(default_factory=list)
    failed: dict[str, str] = Field(default_factory=dict)
    written: dict[str, list[str]] = Field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / RECORD).exists():
            return cls(format=_FORMAT)
        try:
            data = json.loads((folder / RECORD).read_bytes())
            with blaming(str(folder / RECORD)):
                require_known_format(data["format"], _FORMAT)
            return cls.model_validate(data)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(f"{folder / RECORD} is not what clrl wrote there. Move it away") from None

    def save(self, folder: Path) -> None:
        write_whole(folder / RECORD, self.model_dump_json(indent=2).encode())

    def check_room(self, folder: Path, names: Iterable[str] = ()) -> None:
        """Refuse if a report would replace a file that clrl did not write, or that was changed since."""
        exports = folder / EXPORTS
        in_the_way = [
            folder / name
            for name in (PAGE, SUMMARY_JSON, SUMMARY_CSV, *self.written, *names)
            if (folder / name).exists() and not self._wrote(folder, name)
        ]
        if exports.is_file() or exports.is_symlink() or (not self.written and any(exports.glob("*"))):
            in_the_way.append(exports)
        if in_the_way:
            raise InputError(
                f"{in_the_way[0]} is not what clrl wrote there, and the report would replace it. "
                "Move it away, or choose another --out"
            )

    def replace_files(self, folder: Path, files: dict[str, bytes]) -> None:
        self.check_room(folder, files)
        digests = {name: [_digest(content)] for name, content in files.items()}
        # Until all is written, a file may be the old one or the new.
        self.written |= {name: self.written.get(name, []) + new for name, new in digests.items()}
        self.save(folder)
        for path in list((folder / EXPORTS).glob("*")):
            if self._wrote(folder, name := f"{EXPORTS}/{path.name}") and name not in files:
                path.unlink()
        for name, content in files.items():
            write_whole(folder / name, content)
        self.written = digests
        self.save(folder)

    def _wrote(self, folder: Path, name: str) -> bool:
        return (folder / name).is_file() and _digest((folder / name).read_bytes()) in self.written.get(name, [])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
