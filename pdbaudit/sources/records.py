"""PuppetDB's JSON records, checked for shape and turned into the fleet's values."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.model.catalogs import Export
from pdbaudit.puppet.resources import CONCAT_FILE, FRAGMENTS, Ref, Resource, may_be_define

# Puppet itself refuses JSON that is nested more than 100 deep.
DEEPEST_NESTING = 200
NAMING_PARAMETERS = ("alias", "name")

Record = Mapping[str, Any]
T = TypeVar("T")


class ShapeError(ValueError):
    """Its message names a field, never a value."""


@contextmanager
def shaped(subject: str) -> Iterator[None]:
    """Report records of the wrong shape as a fault of `subject`."""
    try:
        yield
    except ShapeError as error:
        raise CannotAuditError(f"{subject} is not as expected: {error}.") from error
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise CannotAuditError(f"{subject} holds records of the wrong shape.") from error


def required(record: Record, key: str, kind: type[T]) -> T:
    value = record.get(key)
    if not isinstance(value, kind):
        raise ShapeError(f"'{key}' is missing or of the wrong type")
    return value


def optional(record: Record, key: str, kind: type[T]) -> T | None:
    return None if record.get(key) is None else required(record, key, kind)


def moment(record: Record, key: str) -> datetime:
    text = required(record, key, str)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ShapeError(f"'{key}' is not a time") from None
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def shallow(value: T) -> T:
    """`value`, unless it is nested past the limit."""
    level: list[Any] = [value]
    for _ in range(DEEPEST_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return value
    raise ShapeError(f"a value is nested more than {DEEPEST_NESTING} deep")


def resource_from(record: Record) -> Resource:
    return Resource(*_fields(record))


def export_from(record: Record, node: int) -> Export:
    tags = frozenset(map(str.lower, required(record, "tags", list)))
    return Export(*_fields(record), node=node, tags=tags)


def _fields(record: Record) -> tuple[str, str, dict[str, Any], str | None, int | None]:
    return (
        required(record, "type", str),
        required(record, "title", str),
        shallow(required(record, "parameters", dict)),
        optional(record, "file", str),
        optional(record, "line", int),
    )


def keeps_parameters(type_: str) -> bool:
    """Whether audits read more of a node's own resource of this type than its names."""
    return may_be_define(type_) or type_ in (*FRAGMENTS, CONCAT_FILE)


def container_names(ref: Ref, parents: Mapping[Ref, Iterable[Ref]]) -> tuple[str, ...]:
    """The code that `ref` is inside, innermost first."""
    chain = [ref]
    for inner in chain:
        chain += sorted(set(parents.get(inner, ())).difference(chain))
    # Further out, which node block it is says nothing about the code, only about the host.
    kept = chain[1:2] + [each for each in chain[2:] if each.type != "Node"]
    return tuple(dict.fromkeys(each.code_name for each in kept if each.type != "Stage"))
