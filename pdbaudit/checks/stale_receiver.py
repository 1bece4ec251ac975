"""A node holds copies, and has not compiled for a long time.

Severity: warning.

## Evidence

The receiver's own catalog is older than the fleet's newest by `--stale-after`
(3 days). It has missed every export that was added, changed or withdrawn since.
Often its compile fails, which PuppetDB does not record.

## Before

    monitor.example.com last compiled 40 days ago, and watches no newer host

## After

    puppet agent --test    # on that node, to see why

## How to accept it

Raise `--stale-after`, or:

    [[allow]]
    check = "stale-receiver"
    receiver = "standby.*"
    reason = "it is started only for drills"

## What it cannot see

A whole fleet that has stopped, and a node that compiles but fails to apply.
"""

from collections.abc import Iterator

from pdbaudit.checks.evidence.staleness import Staleness
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding, Result
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    staleness = Staleness(fleet, policy.stale_after)
    if not staleness.nodes.any():
        return
    held = (fleet.flows, fleet.untraced)
    rows = Flows.joined([flows[staleness.nodes[flows.receiver]] for flows in held])
    if rows:
        yield Finding(
            severity="warning",
            message="Nodes that collect exports have not compiled for a long time",
            fix="Run `puppet agent --test` there to see why, or deactivate a node that is retired.",
            rows=rows,
            evidence=(staleness.describe(distinct(rows.receiver)),),
            per_receiver=True,
        )
