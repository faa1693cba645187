"""Reading and writing YAML, and finding the presets."""

import io
import os
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from clrl.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 32, 1_000_000

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the presets inside the package. A checkout has them beside it.
_PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent


def presets(kind: Literal["envs", "agents"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_PRESETS / kind).glob("*.yaml"), key=lambda path: path.stem)}


def read_yaml(path: Path, max_bytes: int = MAX_BYTES) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"is over the limit of {max_bytes // 2**20} MiB")
    data = parse_yaml(content)
    if not isinstance(data, dict):
        raise InputError("is empty" if data is None else f"expected `key: value` pairs, got {data!r:.60}")
    # A key with nothing after it, as when its lines are commented out, counts as left out.
    return {key: value for key, value in data.items() if value is not None}


def parse_yaml(content: bytes | str) -> Any:
    try:
        depth = 0
        for event in YAML(typ="safe", pure=True).parse(content):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            _check_depth(depth)
        data = YAML(typ="safe", pure=True).load(content)
    except InputError:
        raise
    except (YAMLError, ValueError) as error:
        pasted = isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content
        raise InputError(_explain(error) + (". It has no-break spaces: retype them" if pasted else "")) from None
    _check_expansion(data)
    return data


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"is nested deeper than the limit of {MAX_DEPTH}")


def _check_expansion(data: Any) -> None:
    """Aliases can make a small file huge, or endless."""
    level, count, depth = [data], 0, 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        count, depth = count + sum(map(len, level)), depth + 1
        _check_depth(depth)
        if count > MAX_VALUES:
            raise InputError(f"its aliases expand to over the limit of {MAX_VALUES:,} values")
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]


def _explain(error: Exception) -> str:
    if mark := getattr(error, "problem_mark", None):
        problem = str(getattr(error, "problem", ""))
        return f"line {mark.line + 1}: " + (
            "YAML is indented with spaces, not tabs" if r"'\t'" in problem else problem[:200]
        )
    if getattr(error, "encoding", "unicode") != "unicode":
        return "is not UTF-8 text. Save it as UTF-8"
    return f"is not valid YAML: {str(error).splitlines()[0]}"


def dump_yaml(data: dict[str, Any]) -> bytes:
    yaml, stream = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(data, stream)
    return stream.getvalue()


def split_stretch(given: str | os.PathLike[str]) -> tuple[Path, int | None]:
    """`RUN@STRETCH` as its two parts. A folder whose own name ends like that is taken whole."""
    run, _, stretch = os.fspath(given).rpartition("@")
    whole = Path(given).expanduser()
    if run and stretch.isdecimal() and not whole.is_dir():
        return Path(run).expanduser(), int(stretch)
    return whole, None
