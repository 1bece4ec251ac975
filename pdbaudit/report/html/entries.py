"""What the page shows of findings that are not open: resolved, accepted or not rechecked."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pdbaudit.fleet.catalogs import certnames
from pdbaudit.report.comparison import Comparison
from pdbaudit.report.mail import why_accepted
from pdbaudit.report.state import RememberedFinding


class Entry(NamedTuple):
    id: str
    severity: str
    check: str
    message: str
    locations: Sequence[str]
    nodes: Sequence[str]
    reasons: Sequence[str]
    first_seen: datetime | None = None
    is_partly_open: bool = False  # the finding's address is then its card's


def resolved(comparison: Comparison) -> list[Entry]:
    return [_remembered(known, []) for known in comparison.resolved]


def not_rechecked(comparison: Comparison) -> list[Entry]:
    return [_remembered(known, [why]) for known, why in comparison.unseen]


def accepted(comparison: Comparison) -> list[Entry]:
    open_ids = {each.finding.id for each in comparison.open}
    entries = []
    for finding, _, _ in comparison.accepted.values():
        entry = Entry(
            id=finding.id,
            severity=finding.severity,
            check=finding.check,
            message=finding.message,
            locations=[str(location) for location in finding.locations],
            nodes=certnames(finding.nodes),
            reasons=why_accepted(comparison, finding.id),
            is_partly_open=finding.id in open_ids,
        )
        entries.append(entry)
    return entries


def _remembered(known: RememberedFinding, reasons: Sequence[str]) -> Entry:
    return Entry(
        known.id,
        known.severity,
        known.check,
        known.message,
        known.locations,
        known.nodes,
        reasons,
        known.first_seen,
    )
