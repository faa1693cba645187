"""The errors that users see without a traceback."""

import errno
import math
import re
import traceback
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


class InputError(ValueError):
    """A mistake in what the user gave us, found before any training."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""


def finite(value: float, what: str) -> float:
    if not math.isfinite(value):
        raise TrainingError(f"{what} became {value}")
    return value


@contextmanager
def naming_environment(name: str) -> Iterator[None]:
    """Report what an environment raises in the block, and the line that raised it."""
    try:
        yield
    except (InputError, TrainingError):
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        raise TrainingError(
            f"{name} raised {type(error).__name__}: {error} ({last.filename}, line {last.lineno})"
        ) from error


@contextmanager
def naming_disk_faults(place: object) -> Iterator[None]:
    """Report a disk that fills up or fails while the block writes to `place`."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        raise TrainingError(f"{error.filename or place} cannot be written: {error.strerror}") from error


def require_known_format(stored: int, newest: int) -> None:
    if stored > newest:
        raise InputError(f"has format {stored}, and this clrl reads up to {newest}. Upgrade clrl")


def folded(name: object) -> str:
    """A name without what people vary as they type it: letter case, and what stands between its words."""
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def spelled(given: Any, valid: Iterable[Any]) -> Any:
    """The one among `valid` that `given` is a spelling of, or else `given`."""
    matches = [name for name in valid if folded(name) == folded(given)]
    return matches[0] if len(matches) == 1 else given


def unknown(kind: str, given: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one."""
    spellings = {name.casefold(): name for name in valid}
    nearest = get_close_matches(unicodedata.normalize("NFKC", str(given)[:200]).casefold(), spellings, n=1, cutoff=0)
    message = f"unknown {kind} {given!r:.300}."
    if nearest:
        message += f" Did you mean {spellings[nearest[0]]!r}?"
    if 1 < len(spellings) <= 16:
        message += f" Valid: {', '.join(spellings.values())}."
    return InputError(message)
