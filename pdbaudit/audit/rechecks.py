"""Second looks at a live PuppetDB, for two ways in which a first read can make a false finding.

- On a large fleet, the class that collected a copy is inferred from a sample of nodes. Where a
  finding depends on it, the real containment edges are read.
- Each query is a transaction of its own, so a catalog may be replaced between two of them. A
  finding that this could have caused is reported only if a second read shows it too.
"""

from collections.abc import Collection, Iterable, Set
from dataclasses import replace

from pdbaudit.checks import BY_NAME, run_checks
from pdbaudit.checks.contract import CheckResults
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.attribution import inferred_groups, notice_of
from pdbaudit.fleet.catalogs import MOST_NODES_PROVEN, CopyGroup, Node, certnames
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.not_checked import NotChecked, Notice

# A finding's id, and a row's title, exporter and receiver. These are the same in both reads.
_RowKey = tuple[str, str, str, str]


def confirm_collecting_classes(
    fleet: Fleet, results: CheckResults, policy: Policy, checks: Collection[str]
) -> tuple[Fleet, CheckResults]:
    """Read the edges that errors and warnings depend on. Check again if an inference was wrong."""
    alarms = [occurrence for occurrence in results.occurrences if occurrence.severity != "info"]
    if fleet.has_manifests:
        # With manifests, fixes are proposed, and tried out on every copy of the same type.
        groups = inferred_of_types(fleet, {alarm.export_type for alarm in alarms})
    else:
        groups = _quick_to_read(fleet, alarms)

    confirmed = with_edges_read(fleet, groups)
    if confirmed.copies is not fleet.copies:  # The fleet was built again.
        results = run_checks(NextRun.of(confirmed), policy, checks)
    return confirmed, results


def _quick_to_read(fleet: Fleet, alarms: list[Occurrence]) -> set[CopyGroup]:
    """Return the inferred copies of as many alarms as fit a limit on nodes, smallest first."""
    chosen: set[CopyGroup] = set()
    nodes: set[str] = set()
    by_alarm = [inferred_groups(fleet.catalogs, alarm.rows) for alarm in alarms]
    for groups in sorted(by_alarm, key=len):
        new_nodes = {group.certname for group in groups} - nodes
        if len(nodes) + len(new_nodes) <= MOST_NODES_PROVEN:
            chosen |= groups
            nodes |= new_nodes
    return chosen


def with_edges_read(fleet: Fleet, groups: Set[CopyGroup]) -> Fleet:
    """Return the fleet with the real collecting class of these copies, if a server can be asked."""
    server = fleet.catalogs.edge_source
    if server is None or not groups:
        return fleet
    catalogs, is_corrected = server.read_edges(groups)
    # A fleet has a notice about its disputed copies, which goes only if it is built again.
    if is_corrected or fleet.disputed:
        catalogs = replace(catalogs, recordings=fleet.catalogs.recordings)
        return build_fleet(catalogs, fleet.manifests if fleet.has_manifests else None)
    return replace(fleet, catalogs=replace(fleet.catalogs, inferred=catalogs.inferred))


def inferred_of_types(fleet: Fleet, types: Collection[str]) -> set[CopyGroup]:
    """Return the copies of these types whose collecting class is only inferred."""
    return {group for group in fleet.catalogs.inferred if group.type in types}


def inferred_in(fleet: Fleet, occurrences: Iterable[Occurrence]) -> set[CopyGroup]:
    """Return the copies in errors and warnings whose collecting class is only inferred."""
    groups: set[CopyGroup] = set()
    for occurrence in occurrences:
        if occurrence.severity != "info":
            groups |= inferred_groups(fleet.catalogs, occurrence.rows)
    return groups


def notices_of_inferred(fleet: Fleet, groups: Set[CopyGroup]) -> list[Notice]:
    """Return a notice that these copies' class is inferred. Disputed ones already have theirs."""
    return [notice_of(groups)] if groups - fleet.disputed else []


def has_suspect_rows(results: CheckResults) -> bool:
    """Return whether a catalog that was replaced during the read could have caused a finding."""
    replaced = _replaced_nodes(results)
    return any(_suspect_rows(occurrence, replaced) for occurrence in results.occurrences)


def rows_to_confirm(first: CheckResults) -> set[_RowKey]:
    """Return every row of the first read that could be a suspect in the second."""
    keys: set[_RowKey] = set()
    for occurrence in filter(_can_be_misled, first.occurrences):
        keys.update(_key(occurrence, row) for row in occurrence.rows)
    return keys


def without_new_suspects(second: CheckResults, seen_first: set[_RowKey]) -> CheckResults:
    """Return the second read's results, without the suspect rows that the first did not show."""
    replaced = _replaced_nodes(second)
    reason = "their catalogs were being replaced during the audit"
    changing = NotChecked("catalogs-changing", reason, nodes=certnames(replaced), routine=True)
    kept, not_checked = [], list(second.not_checked)
    for occurrence in second.occurrences:
        suspects = _suspect_rows(occurrence, replaced)
        unconfirmed = {row for row in suspects if _key(occurrence, row) not in seen_first}
        if unconfirmed:
            rows = Flows.of(row for row in occurrence.rows if row not in unconfirmed)
            occurrence = replace(occurrence, rows=rows)
            not_checked.append(replace(changing, check=occurrence.check))
        if occurrence.rows:
            kept.append(occurrence)
    return replace(second, occurrences=kept, not_checked=not_checked)


def _replaced_nodes(results: CheckResults) -> set[Node]:
    fleet = results.next_run.fleet
    return {fleet.nodes[index] for index in fleet.catalogs.unsettled}


def _can_be_misled(occurrence: Occurrence) -> bool:
    return BY_NAME[occurrence.check].compares_answers and occurrence.severity != "info"


def _suspect_rows(occurrence: Occurrence, replaced: set[Node]) -> Iterable[Flow]:
    """Return the occurrence's rows that may be due only to these nodes' new catalogs."""
    if not (replaced and _can_be_misled(occurrence)):
        return ()
    rows = occurrence.rows.where(either_end=lambda node: node in replaced)
    if occurrence.stops and (rows or replaced & occurrence.stops):
        # A predicted failure depends on all of its rows together.
        return occurrence.rows
    return rows


def _key(occurrence: Occurrence, row: Flow) -> _RowKey:
    title = row.origin.title if row.origin else ""
    exporter = row.export.node.name if row.export else ""
    receiver = row.receiver.name if row.receiver else ""
    return occurrence.id, title, exporter, receiver
