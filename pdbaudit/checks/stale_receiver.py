"""A node holds copies, and has not compiled for a long time.

Severity: warning.

## Evidence

The receiver's own catalog is older than the fleet's newest by `--stale-after`
(3 days). It has missed every export that was added, changed or withdrawn since.
Often its compile fails, which PuppetDB does not record. If others collect its
exports too, this is a part of that node's `stale-export` finding.

## Before

    monitor.example.com last compiled 40 days ago, and watches no newer host

## After

    puppet agent --test    # on that node, to see why

If nodes are often away for that long, raise `--stale-after`.

## What it cannot see

A whole fleet that has stopped, and a node that compiles but fails to apply.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Results, RowKind, without_stopped_receivers
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.stale_export import Staleness


def find(inputs: CheckInputs) -> Results:
    staleness = Staleness(inputs)
    flows = inputs.fleet.copies.where(receiver=staleness.is_stale)
    exporters = set(staleness.exported.exporters)
    for node in sorted(exporters.intersection(flows.receivers)):
        yield staleness.describe_silent_node(node, flows.to(node))
    if rows := flows.unless(receiver=lambda node: node in exporters):
        yield Occurrence(
            severity="warning",
            message="Nodes that collect exports have not compiled for a long time",
            fix="Run `puppet agent --test` there to see why, or deactivate a node that is retired.",
            edits=(),
            rows=rows,
            joint_name="stale receivers",
            evidence=(staleness.describe(rows.receivers),),
            prerequisites=(inputs.policy.age_prerequisite,),
        )


CHECK = Check(
    find, RowKind.RECEIVERS, unexplained=without_stopped_receivers, fixed_by_retiring=True
)
