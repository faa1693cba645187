"""The base of every typed settings object, and the value types that they share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from clrl.errors import InputError, spelled, unknown

_COUNT = re.compile(r"(\d+(?:\.\d*)?(?:e[+-]?\d{1,2})?) ?([km]?)")
_MULTIPLIERS = {"": 1, "k": 1_000, "m": 1_000_000}
# Two hundred thousand in much of the world, and two hundred in the rest.
DOTTED = re.compile(r"[1-9]\d{0,2}\.000")


class Dotted(float):
    """A number that was typed like 200.000."""


def parse_count(value: Any) -> Any:
    """Read 200000, 200_000, 200,000, 2e5 and 200k as the same whole number."""
    if not isinstance(value, str | bool | Dotted):
        return value
    typed = f"{value:.3f}" if isinstance(value, Dotted) else str(value).strip().lower()
    if DOTTED.fullmatch(typed) or re.fullmatch(r"\d+,\d{3} ?[km]", typed):
        raise ValueError(f"{typed} means different numbers in different countries. Write it like 200000 or 200k")
    text = re.sub(r"[_,'\N{RIGHT SINGLE QUOTATION MARK}\s](?=\d{3}(?!\d))", "", typed)
    match = _COUNT.fullmatch(text)
    if not match:
        raise ValueError(f"expected a whole number such as 200000, 2e5 or 200k, got {value!r}")
    return Decimal(match[1]) * _MULTIPLIERS[match[2]]


Whole = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(parse_count)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(parse_count)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Takes keys and choices in any letter case. Refuses unknown ones, and names the nearest that is valid."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        checked: dict[str, Any] = {}
        for typed, value in given.items():
            key = typed if typed in cls.model_fields else spelled(typed, cls.model_fields)
            if key not in cls.model_fields:
                raise cls._unknown_key(key)
            if key in checked:
                raise ValueError(f'found duplicate key "{key}"')
            kind = cls.model_fields[key].annotation
            # A key with nothing after it, as when its lines are commented out, counts as left out.
            if value is None and kind is not Any and type(None) not in get_args(kind):
                continue
            if get_origin(kind) is Literal and (value := spelled(value, get_args(kind))) not in get_args(kind):
                raise unknown(key, value, map(str, get_args(kind)))
            if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
                raise ValueError(f"{key} cannot be {str(value).lower()}")
            checked[key] = value
        return checked

    @classmethod
    def _unknown_key(cls, key: Any) -> InputError:
        for name, field in cls.model_fields.items():
            if key in getattr(field.annotation, "model_fields", ()):
                return InputError(f"unknown key {key!r}. It belongs under {name!r}")
        return unknown("key", key, cls.model_fields)


def given_fields(value: Any) -> Any:
    """Settings as plain dictionaries of only what was set, so that the rest can still take other defaults."""
    if not isinstance(value, Settings):
        return value
    return {name: given_fields(item) for name, item in value if name in value.model_fields_set}


def laid_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Both, merged at every depth. `over` wins."""
    return under | {
        key: laid_over(under[key], value) if isinstance(value, dict) and isinstance(under.get(key), dict) else value
        for key, value in over.items()
    }


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Report a validation failure inside the block as a mistake in `source`."""
    try:
        yield
    except ValidationError as failure:
        raise InputError("\n".join(f"{source}: {_explain(error)}" for error in failure.errors()[:5])) from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _explain(error: Any) -> str:
    place = ".".join(str(part) for part in error["loc"] if not str(part).startswith("<"))
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        cause = "this key is required"
    elif error["type"] == "model_type":
        cause = f"expected `key: value` pairs, got {error['input']!r:.60}"
    else:
        cause = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {error['input']!r:.60}"
    return f"{place}: {cause}" if place else cause
