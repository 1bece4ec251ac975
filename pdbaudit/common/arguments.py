"""This module checks the arguments of the Python API.

Each `as_...` function returns a caller's value in the form that the code expects, or raises a
UsageError that calls the argument by its `name`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from pdbaudit.common.errors import UsageError

T = TypeVar("T")

# Any start of these will do, as in `12h`. A number with no unit gets the first.
_UNITS = ("days", "hours", "minutes", "seconds", "weeks")


def wrong(name: str, wanted: str, value: object) -> UsageError:
    """Return the error for a value of the wrong type. The value may be secret, so is left out."""
    given = "None" if value is None else f"a value of type {type(value).__name__}"
    return UsageError(f"{name} takes {wanted}, not {given}.")


def as_instance(value: object, kind: type[T], name: str, wanted: str) -> T:
    if not isinstance(value, kind):
        raise wrong(name, wanted, value)
    return value


def as_list(value: object, kind: type[T], name: str, wanted: str) -> tuple[T, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise wrong(name, wanted, value)
    return tuple(as_instance(each, kind, name, wanted) for each in value)


def as_names(value: object, name: str) -> tuple[str, ...]:
    """Return a tuple of names. A lone string is one name, not a list of its letters."""
    listed = [value] if isinstance(value, str) else value
    return as_list(listed, str, name, "a string or a list of strings")


def as_path(value: Any, name: str, wanted: str = "a path") -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong(name, wanted, value)
    path = os.fsdecode(value)
    # An empty path would stand for the current folder.
    if not path or "\0" in path:
        raise UsageError(f"The path given as {name} {'holds a NUL' if path else 'is empty'}.")
    return path


def as_paths(value: object, name: str) -> list[str]:
    wanted = "a path or a list of paths"
    listed = [value] if isinstance(value, str | os.PathLike) else value
    return [as_path(each, name, wanted) for each in as_list(listed, object, name, wanted)]


def as_switch(value: object, name: str) -> bool:
    """Return True or False. Text is refused, or "no" would count as true."""
    if value is not None and not isinstance(value, int):
        raise wrong(name, "True or False", value)
    return bool(value)


def as_duration(value: object, name: str) -> timedelta:
    if isinstance(value, str):
        return parse_duration(value)
    duration = as_instance(value, timedelta, name, "a timedelta, or text such as '3d'")
    if duration < timedelta(0):
        raise UsageError(f"{name} cannot be negative.")
    return duration


def parse_duration(text: str) -> timedelta:
    """Return the duration that a text such as `3d` or `12 hours` stands for."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    for unit in _UNITS:
        if match and unit.startswith(match[2]):
            return timedelta(**{unit: float(match[1])})
    raise UsageError(f"'{text}' is not a duration such as 3d, 12h or 90m.")
