"""Reading and writing YAML, and finding the presets."""

import io
import os
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from clrl.config import typed
from clrl.config.limits import LimitedComposer
from clrl.errors import InputError, folded

MAX_BYTES = 2**20
# A run's config spells out every alias and default, and has each task's facts.
_STORED_BYTES, _STORED_VALUES = 2**26, 10**7

_PLAINER = {
    r"'\t'": "YAML is laid out with spaces, not tabs",
    "mapping values are not allowed": "a `key: value` cannot start here. Check this line and the one above for "
    "their indentation, a space after each key's colon, and quotes around text that has a colon",
    "found another document": "a second document starts here, and a file holds one",
}

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the presets inside the package. A checkout has them beside it.
_PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent


def presets(kind: Literal["envs", "agents"]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_PRESETS / kind).glob("*.yaml"), key=lambda path: path.stem)}


def read_yaml(path: Path, is_stored: bool = False) -> dict[str, Any]:
    """A file that a person wrote, or one that clrl stored."""
    max_bytes = _STORED_BYTES if is_stored else MAX_BYTES
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"is over the limit of {max_bytes // 2**20} MiB")
    data = parse_yaml(content, is_stored=is_stored)
    if not isinstance(data, dict):
        raise InputError("is empty" if data is None else f"expected `key: value` pairs, got {data!r:.60}")
    return data


def parse_yaml(content: bytes | str, key: str = "", is_stored: bool = False) -> Any:
    """`key` is the dotted path of the setting that `content` is the value of."""
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.Composer = partial(LimitedComposer, most=_STORED_VALUES if is_stored else None)
    yaml.Constructor = typed.Constructor
    try:
        node = yaml.compose(content)
        if node and not is_stored:
            node = typed.as_meant(node, tuple(folded(each) for each in key.split(".") if each and not each.isdecimal()))
        return node and yaml.constructor.construct_document(node)
    except InputError:
        raise
    except (YAMLError, ValueError, LookupError, TypeError) as error:
        pasted = isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content
        raise InputError(_explain(error) + (". It has no-break spaces: retype them" if pasted else "")) from None


def _explain(error: Exception) -> str:
    if mark := getattr(error, "problem_mark", None):
        problem = str(getattr(error, "problem", ""))[:200]
        return f"line {mark.line + 1}: " + next((_PLAINER[each] for each in _PLAINER if each in problem), problem)
    if getattr(error, "encoding", "unicode") != "unicode" or getattr(error, "character", None) == 0:
        return "is not UTF-8 text. Save it as UTF-8"
    return f"is not valid YAML: {str(error).splitlines()[0]}"


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        # Only in double quotes do all kinds of line break come back as they were.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"', anchor)


def dump_yaml(data: dict[str, Any]) -> bytes:
    yaml, stream = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.Representer = _Representer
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
