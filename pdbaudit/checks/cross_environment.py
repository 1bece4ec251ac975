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
      tag => "env_${environment}", ...
    }
    Haproxy::Balancermember <<|
      listening_service == 'shop' and tag == "env_${environment}"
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

import numpy as np

from pdbaudit.checks.evidence.crossings import Sides
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.findings import Finding, Result, Unchecked, by_collecting_code
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    sides = Sides(fleet, [node.environment for node in fleet.nodes])
    alike = np.eye(len(sides.labels) + 1, dtype=np.bool_)
    for group in policy.same_environment:
        members = [code for code, name in enumerate(sides.labels) if matches_any(name, group)]
        alike[np.ix_(members, members)] = True
    for family, flows in fleet.flowing():
        for collecting, rows in by_collecting_code(fleet, sides.crossing(flows, alike)):
            yield Finding(
                severity="warning",
                message=f"{family.heading} reach other environments",
                fix=(
                    f'Tag the export at {family.at} with "env_${{environment}}". Once every '
                    "exporter has run, ask for that tag in the collector."
                ),
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(f"environment goes {sides.directions(rows)}",),
            )
    if unplaced := sides.unplaced():
        yield Unchecked(reason="their catalogs name no environment", nodes=unplaced)
