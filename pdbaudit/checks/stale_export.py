"""Nodes still receive an export from a node that has gone silent.

Severity: warning.

## Evidence

The exporter is active, but its catalog is older than the fleet's newest by
`--stale-after` (3 days). Collectors go on taking its exports until it is
deactivated or expires, so a dead server stays in the pool.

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

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.shared.staleness import Staleness
from pdbaudit.fleet.flows import Flows


def find(inputs: CheckInputs) -> Results:
    staleness = Staleness(inputs.fleet, inputs.policy.stale_after)
    stale = inputs.fleet.copies.traced.where(export=lambda export: staleness.is_stale(export.node))
    for family, collecting, rows in stale.by_route():
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} come from nodes that have gone silent",
            fix=(
                "Get Puppet running there again. If the node is retired: "
                f"puppet node deactivate {rows.exporters[0].name}"
            ),
            edits=(),
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(staleness.describe(rows.exporters),),
            prerequisites=(inputs.policy.age_prerequisite,),
        )


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the exporters that another finding stops from compiling."""
    return occurrence.rows.unless(exporter=lambda node: node in known.stopped)


CHECK = Check(find, unexplained=_unexplained_rows, fixed_by_retiring=True)
