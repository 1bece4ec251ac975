"""Compares findings by their ids: between two reports, or before and after a change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from pdbaudit.audit.coverage import find_unreadable_code
from pdbaudit.audit.result import Audit
from pdbaudit.changes.losses import find_leaked_flows
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.findings import SEVERITIES, Finding, Severity, findings_of
from pdbaudit.checks.shared.crossings import purpose_of_export
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.flows import Flow
from pdbaudit.formats.programs import Purpose


@dataclass(frozen=True)
class Extent:
    """How grave a finding is and how far it reaches, in names that can be stored."""

    severity: Severity
    # One for each occurrence: "a593d70ed438-6848", or "a593d70ed438-" if it needs no suffix.
    places: frozenset[str]
    nodes: frozenset[str]

    @classmethod
    def of(cls, finding: Finding) -> "Extent":
        """Return a finding's extent. An error or a warning does not count what is only info."""
        if alarming := [part for part in finding.occurrences if part.severity != "info"]:
            finding = Finding(tuple(alarming))
        places = frozenset(f"{part.own_id}-{part.label.suffix}" for part in finding.occurrences)
        return cls(finding.severity, places, frozenset(certnames(finding.nodes)))


def counts_alike(one: Severity, other: Severity) -> bool:
    """Tell whether two extents can be compared: both count what is only info, or neither does."""
    return (one == "info") == (other == "info")


def ids_in(places: Iterable[str]) -> set[str]:
    """Return the ids, without suffixes, in the places of an Extent."""
    return {place.partition("-")[0] for place in places}


def keys_of(finding: Finding) -> list[tuple[str, str]]:
    """Return the keys of a finding. Findings of two audits are the same if they share one.

    A key is one of its ids, and the name of its cause. Two nodes that have stopped running may
    export from the same class, and so have the same id; only the cause tells their findings apart.
    """
    return [(id_, finding.main.joint_name) for id_ in sorted(finding.ids)]


@dataclass(frozen=True)
class Growth:
    """The extent of one finding at two times. `before` is None if it did not exist then."""

    before: Extent | None
    after: Extent

    @property
    def added_nodes(self) -> tuple[str, ...]:
        """Return the nodes to which an existing finding has spread."""
        if not self.before or not counts_alike(self.before.severity, self.after.severity):
            return ()
        return tuple(sorted(self.after.nodes - self.before.nodes))

    @property
    def added_places(self) -> int:
        """Return how many occurrences an existing finding has gained."""
        if not self.before or not counts_alike(self.before.severity, self.after.severity):
            return 0
        new, gone = self.after.places - self.before.places, self.before.places - self.after.places
        # A place has a suffix only while its class has a second declaration. So "id-" may become
        # "id-6848", or the reverse, and still be the same place.
        without_suffix = {place.removesuffix("-") for place in new | gone if place.endswith("-")}
        return len(new) - len(without_suffix & ids_in(new) & ids_in(gone))

    @property
    def rise(self) -> int:
        """Return by how many levels the severity has risen. It is negative if that has fallen."""
        if not self.before:
            return 0
        return SEVERITIES.index(self.before.severity) - SEVERITIES.index(self.after.severity)


class FindingShift(NamedTuple):
    """A finding that differs between two fleets, with its number of rows in each."""

    finding: Finding
    verb: str  # "begins", "grows", "shrinks" or "ends"
    before: int
    after: int

    @property
    def is_worse(self) -> bool:
        return self.verb in ("begins", "grows")


def shifts(before: Audit, after: Audit) -> Iterator[FindingShift]:
    """Yield the findings that begin, grow, shrink or end.

    A finding grows if it reaches a new place or node, stops more nodes, or has more rows. One that
    changes severity ends and begins anew. A finding that is no longer listed has still not ended if
    another one explains it, if its manifest can no longer be read, or if its collector or query
    still gets nothing.
    """
    old_ids = {}
    for finding in before.findings:
        old_ids.update(dict.fromkeys(keys_of(finding), finding.id))
    old = _by_id_and_severity(before.findings, {})
    new = _by_id_and_severity(_without_ended_leaks(before, after), old_ids)
    unreadable = find_unreadable_code(after.fleet)
    is_code_unreadable = unreadable and unreadable != find_unreadable_code(before.fleet)
    new_ids = {id_ for id_, _ in new}
    still_empty = cache(lambda check: _find_still_empty(check, before, after))

    for key, finding in (old | new).items():
        was = old.get(key, finding)
        rows_before = len(was.rows) if key in old else 0
        rows_after = len(finding.rows) if key in new else 0
        if key[0] not in new_ids and (places := still_empty(finding.check)):
            rows_after = sum(_place_of(row) in places for row in was.rows)
        growth = Growth(Extent.of(was), Extent.of(finding))
        has_spread = growth.added_places or growth.added_nodes
        if rows_after > rows_before or has_spread or len(finding.stops) > len(was.stops):
            verb = "grows" if rows_before else "begins"
        elif rows_after == rows_before or finding.id in after.withheld:
            continue
        else:
            verb = "shrinks" if rows_after else "ends"
        shift = FindingShift(finding, verb, rows_before, rows_after)
        if shift.is_worse or not (is_code_unreadable and BY_NAME[finding.check].requires_manifests):
            yield shift


def _find_still_empty(check: str, before: Audit, after: Audit) -> set[object]:
    """Return the places where no fewer collectors or queries get nothing than before."""
    find = BY_NAME[check].still_empty
    old, new = (Counter(map(_place_of, find(audit.fleet))) for audit in (before, after))
    return {place for place, number in old.items() if new[place] >= number}


def _place_of(row: Flow) -> object:
    """Return where a collector or query runs, in terms that outlast an edit of its file."""
    at = row.collected_at
    return row.receiver and row.receiver.name, at.container, at.code_name, at.via


def _without_ended_leaks(before: Audit, after: Audit) -> list[Finding]:
    """Return the later findings, less the uncollected exports that only leaked into a pool.

    A staging member that leaves production's load balancer reaches nobody, and that does no harm.
    It does harm if a host's backup job or check reaches nobody, so other exports still count.
    """
    fleet, leaks = before.fleet, find_leaked_flows(before)
    only_leaked = set()
    for export in leaks.exports:
        joins_a_pool = purpose_of_export(fleet, export) is Purpose.POOL
        if joins_a_pool and not fleet.copies.of_export(export).without(leaks.of_export(export)):
            only_leaked.add((export.ref, export.node.name))
    occurrences = []
    for finding in after.findings:
        for occurrence in finding.occurrences:
            rows = occurrence.rows
            if BY_NAME[occurrence.check].rows is RowKind.UNCOLLECTED:
                rows = rows.unless(export=lambda e: (e.ref, e.node.name) in only_leaked)
            occurrences.append(replace(occurrence, rows=rows))
    return findings_of(occurrences)


def _by_id_and_severity(
    findings: list[Finding], old_ids: Mapping[tuple[str, str], str]
) -> dict[tuple[str, Severity], Finding]:
    """Return the findings, split by severity, under the ids that they had before the change."""
    parts = {}
    for finding in findings:
        id_ = next((old_ids[key] for key in keys_of(finding) if key in old_ids), finding.id)
        for part in finding.by_severity():
            is_taken = (id_, part.severity) in parts
            parts[part.id if is_taken else id_, part.severity] = part
    return parts
