"""An export reaches a node in another environment.

Severity: warning.

## Evidence

The exporter's catalog and the receiver's were compiled in different
environments. A collector takes exports from every environment unless its query
says otherwise, so a staging server can join a production pool.

## Before

    @@haproxy::balancermember { $trusted['certname']: ... }
    Haproxy::Balancermember <<| listening_service == 'shop' |>>

## After

    @@haproxy::balancermember { $trusted['certname']:
      tag => "env_${::environment}", ...
    }
    Haproxy::Balancermember <<|
      listening_service == 'shop' and tag == "env_${::environment}"
    |>>

Deploy the tag first, and narrow the collector once every exporter has run.

## How to accept it

    same_environment = [["production", "feature_*"]]

    [[allow]]
    check = "cross-environment"
    type = "Sshkey"
    reason = "host keys are fleet-wide"

## What it cannot see

Nodes whose catalog has no environment. It compares environments as they are
now, so a node that has just moved shows until its receivers have run.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Data, Result
from pdbaudit.checks.evidence.crossings import Sides
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.caveats import Unchecked
from pdbaudit.model.findings import BOTH_ENDS, Fault, Intent
from pdbaudit.model.policy import Policy
from pdbaudit.predict.next_run import NextRun


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    def are_apart(one: str, other: str) -> bool:
        for group in policy.same_environment:
            if matches_any(one, group) and matches_any(other, group):
                return False
        return one != other

    sides = Sides(lambda node: node.environment)
    crossing = fleet.trail.flows.where_ends(lambda each: sides.of(each.node), sides.of, are_apart)
    for family, collecting, rows in crossing.by_route():
        yield Fault(
            severity="warning",
            message=f"{family.heading} reach other environments",
            fix=(
                f'Tag the export at {family.location} with "env_${{::environment}}". Once every '
                "exporter has run, ask for that tag in the collector."
            ),
            edits=BOTH_ENDS,
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(f"environment goes {sides.directions(rows)}",),
            intent=Intent(own_environment=True),
        )
    if unplaced := sides.unplaced(fleet.trail.flows):
        yield Unchecked("no-environment", "their catalogs name no environment", nodes=unplaced)


CHECK = Check(find, leak=True, reads=Data.NONE, excused_by=("same_environment",))
