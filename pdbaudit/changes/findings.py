"""Findings before and after, matched by id: between two reports, or across a simulated change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeVar

from pdbaudit.audit.result import Audit
from pdbaudit.changes.losses import find_leaked_flows
from pdbaudit.checks.findings import SEVERITIES, Finding, Severity, findings_of
from pdbaudit.checks.shared.crossings import purpose_of_export
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.formats.programs import Purpose

K = TypeVar("K")


@dataclass(frozen=True)
class Extent:
    """How far a finding goes, in names that outlast its fleet."""

    severity: Severity
    places: frozenset[str]
    nodes: frozenset[str]
    rows: int = 0

    @classmethod
    def of(cls, finding: Finding) -> "Extent":
        places = frozenset(fault.label.suffix for fault in finding.occurrences)
        return cls(finding.severity, places, frozenset(certnames(finding.nodes)), len(finding.rows))


@dataclass(frozen=True)
class Difference:
    before: Extent | None
    after: Extent | None

    @property
    def added_nodes(self) -> tuple[str, ...]:
        return (
            tuple(sorted(self.after.nodes - self.before.nodes))
            if self.before and self.after
            else ()
        )

    @property
    def added_places(self) -> int:
        if not (self.before and self.after):
            return 0
        new, gone = self.after.places - self.before.places, self.before.places - self.after.places
        # A declaration has a mark only while its class has another.
        is_renamed = bool(new and gone) and "" in new | gone
        return len(new) - is_renamed

    @property
    def rise(self) -> int:
        """How much graver it has become."""
        if not (self.before and self.after):
            return 0
        return SEVERITIES.index(self.before.severity) - SEVERITIES.index(self.after.severity)

    @property
    def rows(self) -> tuple[int, int]:
        return self.before.rows if self.before else 0, self.after.rows if self.after else 0


def differences(before: Mapping[K, Extent], after: Mapping[K, Extent]) -> dict[K, Difference]:
    return {key: Difference(before.get(key), after.get(key)) for key in {**before, **after}}


class FindingShift(NamedTuple):
    """A finding whose rows differ between two fleets."""

    finding: Finding
    verb: str
    before: int
    after: int

    @property
    def is_worse(self) -> bool:
        return self.verb in ("begins", "grows")


def shifts(before: Audit, after: Audit) -> Iterator[FindingShift]:
    """What changes severity ends and begins anew. What another comes to explain has not ended."""
    old, new = _by_severity(before.findings), _by_severity(_without_ended_leaks(before, after))
    extents = ({key: Extent.of(each) for key, each in found.items()} for found in (old, new))
    for key, difference in differences(*extents).items():
        rows_before, rows_after = difference.rows
        stops_more = key in new and key in old and len(new[key].stops) > len(old[key].stops)
        if rows_after > rows_before or difference.added_places or stops_more:
            yield FindingShift(new[key], "grows" if rows_before else "begins", *difference.rows)
        elif rows_after < rows_before and key[0] not in after.withheld:
            verb = "shrinks" if rows_after else "ends"
            yield FindingShift(new.get(key) or old[key], verb, *difference.rows)


def _without_ended_leaks(before: Audit, after: Audit) -> list[Finding]:
    """Return the later findings, less the uncollected exports that only leaked into a pool.

    A staging member reaches nobody once it leaves production's pool, and is none the worse. A host
    whose backup or check reaches nobody is, so any other export still counts.
    """
    fleet, leaks, only_leaked = before.fleet, find_leaked_flows(before), set()
    for export in leaks.exports:
        joins_a_pool = purpose_of_export(fleet, export) is Purpose.POOL
        if joins_a_pool and not fleet.copies.of_export(export).without(leaks.of_export(export)):
            only_leaked.add((export.ref, export.node.name))
    faults = []
    for fault in chain.from_iterable(finding.occurrences for finding in after.findings):
        rows = fault.rows
        if fault.check == "uncollected-export":
            rows = rows.unless(export=lambda each: (each.ref, each.node.name) in only_leaked)
        faults.append(replace(fault, rows=rows))
    return findings_of(faults)


def _by_severity(findings: list[Finding]) -> dict[tuple[str, Severity], Finding]:
    parts = chain.from_iterable(finding.by_severity() for finding in findings)
    return {(part.id, part.severity): part for part in parts}
