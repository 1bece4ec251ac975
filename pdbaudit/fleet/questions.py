"""What the compiler recorded: each question that a node put to PuppetDB, and where in the code.

A question is an exported collector or a query. Without --compile or `preview` nothing is recorded,
and the manifest reader works out what it can.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query
from pdbaudit.puppet.resources import Ref

FileLine = tuple[str, int]  # with the path that the file has on the Puppet server
_LONGEST_QUERY_SHOWN = 300


class Question(msgspec.Struct, frozen=True):
    """One collector or query, as Puppet evaluated it in one class or define on one node."""

    via: str  # "collector" or "query"
    asks: str  # as JSON: a collector's type and condition, or a query in PQL or as an AST
    container: Ref
    place: FileLine  # the innermost line of a manifest that is not inside a function
    code: str  # the text of that line
    wrappers: tuple[FileLine, ...] = ()  # the functions and templates that a query went through
    # The name and line of each undefined variable that the container read before its collector.
    undefined: tuple[tuple[str, int], ...] = ()


def parse_search(asks: str | bytes) -> tuple[str, Query]:
    """Return the type and the query of what a collector asks."""
    type_, condition = json.loads(asks)
    return type_, _parse_condition(condition)


def _parse_condition(condition: list[Any] | None) -> Query:
    """Return the query for a collector's condition, which Puppet has as [left, operator, right]."""
    if not condition:
        return AllOf()
    left, operator, right = condition
    if operator == "and":
        return AllOf((_parse_condition(left), _parse_condition(right)))
    if operator == "or":
        return AnyOf((_parse_condition(left), _parse_condition(right)))
    return Comparison(left, operator, _hashable(right))


def _hashable(value: Any) -> Any:
    return tuple(_hashable(item) for item in value) if isinstance(value, list) else value


def quote_query(asks: str | bytes) -> str:
    """Return a query on one line, and cut short if it is long, to be shown in a message."""
    query = json.loads(asks)
    text = " ".join((query if isinstance(query, str) else json.dumps(query)).split())
    return text if len(text) <= _LONGEST_QUERY_SHOWN else f"{text[:_LONGEST_QUERY_SHOWN]} ..."


@dataclass(frozen=True)
class Recording:
    """The questions of one node's compile. With an error or a reason, there may be more."""

    questions: tuple[Question, ...] = ()
    # Puppet's error, if an answer of PuppetDB causes it, so that the server would fail too.
    error: str = ""
    empty: Question | None = None  # the question whose empty answer causes the error
    why_unchecked: str = ""  # why the compile says nothing of the node
    was_tried: bool = True  # False: it has no facts, or its environment was not given

    @property
    def is_whole(self) -> bool:
        """True if the compile ran to its end, and so these are all of the node's questions."""
        return not (self.error or self.why_unchecked)


def find_uncompiled(
    recordings: Mapping[str, Recording], among: Iterable[str]
) -> Iterator[NotChecked]:
    """Yield the nodes that --compile could not check, by reason. A failure forbids exit code 0."""
    unchecked = [
        name for name in sorted(recordings.keys() & among) if recordings[name].why_unchecked
    ]
    for why, names in grouped(unchecked, lambda name: recordings[name].why_unchecked).items():
        reason = f"their collectors and queries may be unseen, since {why}"
        yield NotChecked("uncompiled", reason, nodes=tuple(names))
    if failed := [name for name in unchecked if recordings[name].was_tried]:
        reason = f"--compile could not check {count(len(failed), 'node')} ({some(failed)})"
        yield NotChecked("uncompiled-nodes", reason, forbids_exit_0=True)
