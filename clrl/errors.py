"""The errors that users see without a traceback."""

import math
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in what the user gave us, found before any training."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""


def finite(value: float, what: str) -> float:
    if not math.isfinite(value):
        raise TrainingError(f"{what} became {value}")
    return value


def unknown(kind: str, given: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one."""
    spellings = {name.casefold(): name for name in valid}
    nearest = get_close_matches(str(given).casefold(), spellings, n=1, cutoff=0)
    message = f"unknown {kind} {given!r}."
    if nearest:
        message += f" Did you mean {spellings[nearest[0]]!r}?"
    if 1 < len(spellings) <= 16:
        message += f" Valid: {', '.join(spellings.values())}."
    return InputError(message)
