"""What one run of `report` remembers for the next. docs/reports.md describes the file."""

import json
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.model.findings import SEVERITIES, Severity
from pdbaudit.model.selection import Selection

VERSION = 1
T = TypeVar("T")
FamilyKey = tuple[str, ...]
Record = dict[str, Any]


class ShapeError(ValueError):
    """Its message names a field, never a value."""


def required(record: Record, key: str, kind: type[T]) -> T:
    value = record.get(key)
    if not isinstance(value, kind):
        raise ShapeError(f"'{key}' is missing or of the wrong type")
    return value


def moment(record: Record, key: str) -> datetime:
    text = required(record, key, str)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ShapeError(f"'{key}' is not a time") from None
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Sight:
    """What the audit had to go on when it last saw a finding."""

    selection: Selection
    premises: tuple[str, ...]  # without one of these it could not see the finding
    excuses: tuple[str, ...]  # one more of these could hide it
    stale_after: int  # in seconds; 0 where it does not matter
    despite: dict[str, tuple[str, ...]]  # the blind spots that did not hide it, with their nodes


@dataclass(frozen=True, kw_only=True)
class Known:
    """A finding that has been seen, and not yet seen to end."""

    id: str
    check: str
    severity: Severity
    message: str
    family: FamilyKey
    first_seen: datetime
    last_seen: datetime
    nodes: tuple[str, ...]  # all that it has been seen on
    unwanted_flows: int  # the most that its fix would have ended
    accepted: bool
    sight: Sight


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """How many flows a family has had under one selection."""

    family: FamilyKey
    name: str
    selection: Selection
    first_seen: datetime
    peak: int
    peak_at: datetime
    collapsed_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Caveat:
    """A blind spot or a notice that has been reported."""

    key: str
    check: str
    selection: Selection
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class State:
    last_success: datetime | None = None
    findings: list[Known] = field(default_factory=list)
    families: list[Baseline] = field(default_factory=list)
    caveats: list[Caveat] = field(default_factory=list)


def write_state(stream: TextIO, state: State) -> None:
    json.dump({"version": VERSION, **asdict(state)}, stream, indent=1, default=datetime.isoformat)
    stream.write("\n")


def read_state(path: Path) -> State:
    """An empty state if there is no file yet."""
    afresh = "move it away to start afresh; the next run then reports everything as new"
    try:
        record = json.loads(path.read_text("utf-8-sig"))
        version = required(record, "version", int)
        if version > VERSION:
            raise CannotAuditError(
                f"{path} is from a newer pdbaudit: its version is {version}, and this one reads "
                f"up to {VERSION}. Upgrade pdbaudit, or {afresh}."
            )
        return State(
            moment(record, "last_success"),
            list(map(_known, _listed(record, "findings", dict))),
            list(map(_baseline, _listed(record, "families", dict))),
            list(map(_caveat, _listed(record, "caveats", dict))),
        )
    except FileNotFoundError:
        return State()
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, AttributeError, OverflowError, RecursionError) as error:
        why = error if isinstance(error, ShapeError) else "it is not a whole JSON object"
        raise CannotAuditError(f"{path} is damaged: {why}. Restore it, or {afresh}.") from error


def _listed(record: Record, key: str, kind: type[T]) -> tuple[T, ...]:
    items = required(record, key, list)
    if not all(isinstance(item, kind) for item in items):
        raise ShapeError(f"'{key}' holds a value of the wrong type")
    return tuple(items)


def _selection(record: Record) -> Selection:
    given = required(record, "selection", dict)
    return Selection(**{each.name: _listed(given, each.name, str) for each in fields(Selection)})


def _family(record: Record, may_be_empty: bool = False) -> FamilyKey:
    key = _listed(record, "family", str)
    if len(key) != 3 and (key or not may_be_empty):
        raise ShapeError("'family' is not a type, a class and a target")
    return key


def _known(record: Record) -> Known:
    severity: Any = record.get("severity")
    if severity not in SEVERITIES:
        raise ShapeError("'severity' is missing or unknown")
    return Known(
        id=required(record, "id", str),
        check=required(record, "check", str),
        severity=severity,
        message=required(record, "message", str),
        family=_family(record, may_be_empty=True),
        first_seen=moment(record, "first_seen"),
        last_seen=moment(record, "last_seen"),
        nodes=_listed(record, "nodes", str),
        unwanted_flows=required(record, "unwanted_flows", int),
        accepted=required(record, "accepted", bool),
        sight=_sight(required(record, "sight", dict)),
    )


def _sight(record: Record) -> Sight:
    despite = required(record, "despite", dict)
    return Sight(
        selection=_selection(record),
        premises=_listed(record, "premises", str),
        excuses=_listed(record, "excuses", str),
        stale_after=required(record, "stale_after", int),
        despite={key: _listed(despite, key, str) for key in despite},
    )


def _baseline(record: Record) -> Baseline:
    return Baseline(
        family=_family(record),
        name=required(record, "name", str),
        selection=_selection(record),
        first_seen=moment(record, "first_seen"),
        peak=required(record, "peak", int),
        peak_at=moment(record, "peak_at"),
        collapsed_at=moment(record, "collapsed_at") if record.get("collapsed_at") else None,
    )


def _caveat(record: Record) -> Caveat:
    return Caveat(
        key=required(record, "key", str),
        check=required(record, "check", str),
        selection=_selection(record),
        nodes=_listed(record, "nodes", str),
    )
