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

If nodes are often away for that long, raise `--stale-after`.

## What it cannot see

A whole fleet that has stopped: ages are measured against the newest catalog.
"""

from collections.abc import Iterable
from dataclasses import replace

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import Occurrence
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.flows import Flows


class Staleness:
    """Measures age against the newest catalog, not the clock, so old snapshots audit alike."""

    def __init__(self, inputs: CheckInputs) -> None:
        self._policy = inputs.policy
        self._newest = max(node.compile_time for node in inputs.fleet.nodes if node.audited)
        # The flows whose exporter has gone silent.
        self.exported = inputs.fleet.copies.traced.where(exporter=self.is_stale)

    def is_stale(self, node: Node) -> bool:
        lag = self._newest - node.compile_time
        return node.audited and lag > self._policy.stale_after.total_seconds()

    def describe(self, nodes: Iterable[Node]) -> str:
        """Return a line of evidence that says how far behind these nodes are, the oldest first."""
        lags = []
        for node in sorted(nodes, key=lambda node: node.compile_time):
            lags.append(f"{node.name} by {_describe_duration(self._newest - node.compile_time)}")
        return f"behind the fleet's newest catalog: {some(lags)}"

    def describe_silent_node(self, node: Node, rows: Flows) -> Occurrence:
        """Return a part of the one finding about an exporter that has gone silent."""
        return Occurrence(
            severity="warning",
            message=f"{node.name} has gone silent, and other nodes still collect its exports",
            fix=(
                "Get Puppet running there again. If the node is retired: "
                f"puppet node deactivate {node.name}"
            ),
            edits=(),
            rows=rows,
            joint_name=f"silent {node.name}",
            evidence=(self.describe([node]),),
            prerequisites=(self._policy.age_prerequisite,),
        )


def find(inputs: CheckInputs) -> Results:
    staleness = Staleness(inputs)
    for family, collecting, flows in staleness.exported.by_route():
        for node, rows in flows.grouped(flows.exporter):
            occurrence = staleness.describe_silent_node(node, rows)
            yield replace(occurrence, family=family, collecting=collecting)


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the exporters that another finding stops from compiling."""
    return occurrence.rows.unless(exporter=lambda node: node in known.stopped)


def _describe_duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(round(seconds / length), unit)
    return count(round(seconds), "second")


CHECK = Check(find, unexplained=_unexplained_rows, fixed_by_retiring=True)
