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

## How to accept it

    [[allow]]
    check = "self-realized"
    type = "Host"
    reason = "each node should have its own entry too"

## What it cannot see

`realize()`, and collectors whose query or condition needs Hiera.
"""

from collections.abc import Iterator
from functools import cache

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    @cache
    def collecting_unseen(family: Family) -> set[Node]:
        """Where the collector that takes the siblings is out of sight, it may take this one too."""
        return set(
            fleet.copies.of_family(family).unless(collected_at=lambda s: s.collector).receivers
        )

    realized = []
    for export in fleet.exports.active:
        virtual = fleet.collectors.self_collectors(export, exported=False)
        run = next((run for run, verdict in virtual.items() if verdict is YES), None)
        if run is None or export.node in collecting_unseen(export.family):
            continue
        is_meant = fleet.collectors.self_collectors(export, exported=True)
        if not is_meant and fleet.self_collection(export) is YES:
            realized.append(Flow(export, export.node, collected_at=run.collected_at))
    for family, collecting, rows in Flows.of(realized).by_route():
        site = rows.first.collected_at
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} are also applied on their own node",
            fix=f"Narrow the collector at {site.location}, so that it misses the export.",
            edits=(End.COLLECTOR,),
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(f"{site.collector} realizes all that it matches, exports too",),
        )


def _unexplained(fault: Occurrence, known: Consequences) -> Flows:
    return fault.rows.unless(export=known.with_stray_relationship.__contains__)


CHECK = Check(find, requires_manifests=True, unexplained=_unexplained)
