"""Parses JSON from PuppetDB or from a saved file, and checks that it has the expected shape.

No error quotes a value, since any value may be a secret.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from pdbaudit.common.errors import CannotAuditError

# This leaves room to spare: Puppet itself refuses JSON that is nested more than 100 deep.
DEEPEST_NESTING = 200

T = TypeVar("T")


class ShapeError(ValueError):
    """A record is not as expected. The message names a field, never a value."""


@contextmanager
def reporting_bad_records(subject: str) -> Iterator[None]:
    """Turn the errors that bad records cause into a CannotAuditError that names `subject`."""
    try:
        yield
    except (ShapeError, msgspec.ValidationError) as error:
        raise CannotAuditError(f"{subject} is not as expected: {error}.") from error
    except RecursionError:
        raise CannotAuditError(f"{subject} is nested more than {DEEPEST_NESTING} deep.") from None
    except (LookupError, OverflowError, ValueError) as error:
        raise CannotAuditError(f"{subject} holds records that do not fit together.") from error


def decode(content: bytes, shape: type[T], name: object) -> T:
    """Return the JSON as an instance of `shape`, or raise a ShapeError that calls it `name`."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(content, type=shape)
    # Python's parser is slower, but takes a byte-order mark, lone surrogates, NaN and any number.
    try:
        return msgspec.convert(json.loads(content, parse_int=_integer_or_digits), shape)
    except msgspec.ValidationError as error:
        raise ShapeError(f"in {name}: {error}") from None
    except ValueError:
        raise ShapeError(f"{name} is not valid JSON") from None


def _integer_or_digits(digits: str) -> int | str:
    """Return the integer, or its text if it has more digits than Python will convert."""
    try:
        return int(digits)
    except ValueError:
        return digits


def parse_time(text: str, field: str) -> datetime:
    """Return an ISO 8601 time in UTC. One without a zone is taken to be in UTC."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ShapeError(f"'{field}' is not a time") from None
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def require_shallow(values: Iterable[Any]) -> None:
    """Raise ShapeError if a value is nested so deeply that code could not recurse into it."""
    for _ in range(DEEPEST_NESTING):
        next_level: list[Any] = []
        for value in values:
            if isinstance(value, dict):
                next_level += value.values()
            elif isinstance(value, list):
                next_level += value
        if not next_level:
            return
        values = next_level
    raise ShapeError(f"a value is nested more than {DEEPEST_NESTING} deep")
