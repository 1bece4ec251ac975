"""Queries are separate transactions, so a catalog replaced between two can fake a fault.

Such a fault is reported only if a second read shows it too.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from pdbaudit.audit.checking import Results
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import Occurrence
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.flows import Flow, Flows

RowName = tuple[str, ...]


def unsettled_rows(results: Results) -> set[RowName]:
    """The rows of such faults that involve a node whose catalog changed during the read."""
    changed = _changed_nodes(results)
    names: set[RowName] = set()
    for fault in results.occurrences:
        names.update(_name(fault, row) for row in _unsettled(fault, changed))
    return names


def confirmed(results: Results, suspected: set[RowName], reported: Collection[str]) -> Results:
    """The second read's results, without what is both unsettled again and new."""
    changed, faults, unchecked = _changed_nodes(results), [], list(results.unchecked)
    for fault in results.occurrences:
        new = {row for row in _unsettled(fault, changed) if _name(fault, row) not in suspected}
        if new:
            fault = replace(fault, rows=Flows.of(row for row in fault.rows if row not in new))
        if new and fault.check in reported:
            reason = "their catalogs were being replaced during the audit"
            gap = NotChecked("catalogs-changing", reason, nodes=certnames(changed), routine=True)
            unchecked.append(replace(gap, check=fault.check))
        if fault.rows:
            faults.append(fault)
    return replace(results, occurrences=faults, unchecked=unchecked)


def _changed_nodes(results: Results) -> set[Node]:
    fleet = results.next_run.fleet
    return set(map(fleet.nodes.__getitem__, fleet.catalogs.unsettled))


def _unsettled(fault: Occurrence, changed: set[Node]) -> Iterable[Flow]:
    if not (changed and BY_NAME[fault.check].compares_answers) or fault.severity == "info":
        return ()
    involved = fault.rows.where(either_end=changed.__contains__)
    # A prediction stands or falls as a whole.
    return fault.rows if fault.stops and (involved or changed & fault.stops) else involved


def _name(fault: Occurrence, row: Flow) -> RowName:
    title = row.origin.title if row.origin else ""
    exporter = row.export.node.name if row.export else ""
    return fault.id, title, exporter, row.receiver.name if row.receiver else ""
