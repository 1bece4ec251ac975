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

from collections import defaultdict
from collections.abc import Iterator

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import YES
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.codes import distinct_pairs
from pdbaudit.model.findings import Finding, Result, by_collecting_code, needs_manifests
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    if not (collecting := fleet.collecting):
        yield needs_manifests()
        return
    for family in fleet.families:
        virtual = collecting.by_node(family.type, exported=False)
        if not virtual:
            continue
        flows = fleet.flows_of(family)
        # Where the collector that takes the siblings is out of sight, it may take this one too.
        pairs = distinct_pairs(flows.receiver, flows.site)
        unseen = {node for node, site in pairs if not fleet.site(site).collector_at}
        columns = defaultdict(list)
        for export in fleet.active_exports(family):
            node = fleet.exports[export].node
            taking = [r for r in virtual.get(node, []) if collecting.from_itself(r, export) == YES]
            if not taking or node in unseen or collecting.own_verdict(export, exported=True):
                continue
            if fleet.self_collection(export) == SelfCollection.CERTAIN:
                columns["export"].append(export)
                columns["receiver"].append(node)
                columns["site"].append(fleet.site_code(taking[0].site))
        for code, rows in by_collecting_code(fleet, Flows.of(**columns)) if columns else ():
            site = fleet.sites[rows.site[0]]
            yield Finding(
                severity="warning",
                message=f"{family.heading} are also applied on their own node",
                fix=f"Narrow the collector at {site.collector_at}, so that it misses the export.",
                rows=rows,
                family=family,
                collecting=code,
                evidence=(f"{site.collector} realizes all that it matches, exports too",),
            )
