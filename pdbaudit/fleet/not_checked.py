"""What a command could not check, and how that decides its exit code.

`report` remembers a NotChecked or a Notice by its kind and subject, so its wording may change.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some

if TYPE_CHECKING:  # Every command imports this module at start-up, so it must not import numpy.
    from pdbaudit.fleet.catalogs import Catalogs, Node, Recording
    from pdbaudit.fleet.exports import Export, Family

UNSEEN_QUERIES = "unseen-queries"  # the kind that lists the queries in functions and templates
_MOST_REASONS_TOLD = 5


@dataclass(frozen=True)
class NotChecked:
    """Something that could not be checked. With no nodes and no family, it holds for the fleet."""

    kind: str
    reason: str
    subject: str = ""  # the fact, file or other thing that it is about
    nodes: tuple[str, ...] = ()  # certnames
    family: "Family | None" = None
    exports: tuple["Export", ...] = ()  # if it is about only some exports of the family
    routine: bool = False  # it follows from the command line or passes by itself, so it is no news
    check: str = ""  # empty if it holds for every check
    forbids_exit_0: bool = False  # so much is unseen that finding nothing would prove nothing
    places: tuple[str, ...] = ()  # every line of code, if the reason names only a few


@dataclass(frozen=True)
class Notice:
    """Something that is amiss in the policy or the manifests, and is not a finding."""

    kind: str
    text: str
    subjects: tuple[str, ...]


def find_incomplete_source(catalogs: "Catalogs") -> list[NotChecked]:
    """Return one NotChecked if the source seems to be cut off or inconsistent, and else none."""
    if not catalogs.doubt:
        return []
    return [NotChecked("incomplete-source", catalogs.doubt, forbids_exit_0=True)]


def find_uncompiled(
    recordings: Mapping[str, "Recording"], among: Iterable[str]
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


def may_be_read_unseen(
    readers: Mapping["Node", str], family: "Family", nodes: tuple[str, ...]
) -> NotChecked:
    """Return the item for exports that `readers` may read with unseen queries at these lines."""
    places = some(sorted(set(readers.values())), 2)
    reason = f"a query at {places} may read them, on nodes that were not compiled here"
    return NotChecked("unseen-reader", reason, nodes=nodes, family=family)


def exit_code(fails: bool, not_checked: Iterable[NotChecked]) -> int:
    """Return 1 if the command has failing findings, and else 0.

    In place of a 0 that cannot be trusted, raise CannotAuditError, which becomes exit code 3.
    """
    if fails:
        return 1
    require_complete(not_checked)
    return 0


def require_complete(not_checked: Iterable[NotChecked]) -> None:
    """Raise CannotAuditError if anything was not checked that forbids exit code 0."""
    items = list(not_checked)
    if reasons := blind_spots_in(items):
        lines = [f"The result cannot be trusted: {'; and '.join(reasons)}."]
        # An audit prints nothing else, so Puppet's errors must be told here.
        for item in [item for item in items if item.kind == "uncompiled"][:_MOST_REASONS_TOLD]:
            lines.append(f"Not checked on {some(item.nodes)}: {item.reason}.")
        raise CannotAuditError(*lines)


def blind_spots_in(not_checked: Iterable[NotChecked]) -> list[str]:
    """Return each reason that forbids exit code 0, once."""
    return list(dict.fromkeys(item.reason for item in not_checked if item.forbids_exit_0))
