"""One cause reads as one finding: rows that another fault explains are left out."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import Consequences
from pdbaudit.checks.findings import Occurrence
from pdbaudit.fleet.caveats import NotChecked


def consequences_of(causes: Iterable[Occurrence], reported: Collection[str]) -> Consequences:
    consequences = Consequences()
    for fault in causes:
        if fault.rows and (explains := BY_NAME[fault.check].explains):
            explained = explains(fault)
            if fault.check not in reported:
                # It only says the same more gravely, which is no use if it is not said.
                explained.starved.clear()
            consequences.add(explained)
    return consequences


def without_consequences(fault: Occurrence, consequences: Consequences) -> Occurrence:
    """The fault with the rows that remain to it. That may be none."""
    unexplained = BY_NAME[fault.check].unexplained
    return replace(fault, rows=unexplained(fault, consequences)) if unexplained else fault


def still_waiting(gaps: Iterable[NotChecked], causes: Iterable[Occurrence]) -> list[NotChecked]:
    """An export that stops its receiver compiling is not waiting for that receiver's next run."""
    blocked = set().union(*(fault.rows.exports for fault in causes if fault.stops_compiling))
    return [gap for gap in gaps if not (gap.exports and blocked.issuperset(gap.exports))]
