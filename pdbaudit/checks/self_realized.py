"""A virtual collector applies a node's own export on that node.

Severity: warning. Needs `--manifests`.

## Evidence

`<| |>` realizes everything that it matches, exported resources too. One on the
exporter matches the export, and none of that node's exported collectors takes
it anyway. The usual cause is a collector that was meant only for ordering.

## Before

    @@file { '/etc/checks/builder': tag => 'check', ... }
    Package['compiler'] -> File <| |>

## After

    Package['compiler'] -> File <| tag == 'toolchain' |>

## What it cannot see

`realize()`, and collectors whose query or condition needs Hiera.
"""

from functools import cache

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows


def find(inputs: CheckInputs) -> Results:
    for family, collecting, rows in _find_realized(inputs.fleet).by_route():
        at = rows.first.collected_at
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} are also applied on their own node",
            fix=f"Narrow the collector at {at.location}, so that it misses the export.",
            edits=(End.COLLECTOR,),
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(f"{at.collector} realizes all that it matches, exports too",),
        )


def _find_realized(fleet: Fleet) -> Flows:
    """Return a row for each export that its own node applies only through a virtual collector."""

    @cache
    def nodes_with_unknown_collector(family: Family) -> set[Node]:
        flows = fleet.copies.of_family(family)
        return set(flows.unless(collected_at=lambda at: at.collector).receivers)

    realized = []
    for export in fleet.exports.active:
        virtual = fleet.collectors.self_collectors(export, exported=False)
        runs = [run for run, verdict in virtual.items() if verdict is YES]
        # A collector that takes the siblings, and is in no manifest, may take this export too.
        if not runs or export.node in nodes_with_unknown_collector(export.family):
            continue
        is_meant = fleet.collectors.self_collectors(export, exported=True)
        if not is_meant and fleet.self_collection(export) is YES:
            realized.append(Flow(export, export.node, collected_at=runs[0].collected_at))
    return Flows.of(realized)


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the exports for which another check names the same collector."""
    return occurrence.rows.unless(export=lambda export: export in known.with_virtual_collector)


CHECK = Check(find, requires_manifests=True, unexplained=_unexplained_rows)
