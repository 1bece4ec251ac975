"""Nodes still receive an export from a node that has gone silent.

Severity: warning.

## Evidence

The exporter is active, but its catalog is older than the fleet's newest by
`--stale-after` (3 days). Collectors go on taking its exports until it is
deactivated or expires, so a dead server stays in the pool. Each silent node is
one finding, whatever it exports.

## Before

    server old1.example.com:8080    # in the balancer; old1 is switched off

## After

    puppet node deactivate old1.example.com

If the node is alive, mend its Puppet run instead. PuppetDB's `node-ttl` expires
silent nodes by itself, but not those whose compiles fail while facts arrive.

## How to accept it

Raise `--stale-after`, or:

    [[allow]]
    check = "stale-export"
    exporter = "laptop-*"
    reason = "laptops are often away"

## What it cannot see

A whole fleet that has stopped: ages are measured against the newest catalog.
"""

from dataclasses import replace

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.shared.staleness import Staleness
from pdbaudit.fleet.flows import Flows


def find(inputs: CheckInputs) -> Results:
    staleness = Staleness(inputs)
    for family, collecting, flows in staleness.exported.by_route():
        for node, rows in flows.grouped(flows.exporter):
            occurrence = staleness.describe_silent_node(node, rows)
            yield replace(occurrence, family=family, collecting=collecting)


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the exporters that another finding stops from compiling."""
    return occurrence.rows.unless(exporter=lambda node: node in known.stopped)


CHECK = Check(find, unexplained=_unexplained_rows, fixed_by_retiring=True)
