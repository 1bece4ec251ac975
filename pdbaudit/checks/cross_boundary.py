"""An export reaches a node that differs in a fact named as a boundary.

Severity: error.

## Evidence

You named the fact, with `--boundary` or `boundaries` in the policy, and the
exporter's value is not the receiver's. Facts may be dotted, as in
`location.dc` or `trusted.extensions.pp_role`.

## Before

    @@host { $trusted['certname']: ip => $address }
    Host <<| |>>

## After

    @@host { $trusted['certname']:
      ip  => $address,
      tag => "dc_${facts['location']['dc']}",
    }
    Host <<| tag == "dc_${facts['location']['dc']}" |>>

Deploy the tag first, and narrow the collector once every exporter has run.

## How to accept it

    [[allow]]
    check = "cross-boundary"
    receiver = "monitor*"
    reason = "monitoring watches every site"

## What it cannot see

Nodes without the fact. They are listed as not checked.
"""

import json
from collections.abc import Iterator
from typing import Any

from pdbaudit.checks.evidence.crossings import Sides
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.findings import Finding, Result, Unchecked, by_collecting_code
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    for fact in dict.fromkeys(policy.boundaries):
        sides = Sides(fleet, [label(node.fact(fact)) for node in fleet.nodes])
        for family, flows in fleet.flowing():
            for collecting, rows in by_collecting_code(fleet, sides.crossing(flows)):
                yield Finding(
                    severity="error",
                    message=f"{family.heading} cross the boundary {fact}",
                    fix=(
                        f"Tag the export at {family.at} with the node's {fact}. Once every "
                        "exporter has run, ask for that tag in the collector."
                    ),
                    rows=rows,
                    family=family,
                    collecting=collecting,
                    subject=fact,
                    evidence=(f"{fact} goes {sides.directions(rows)}",),
                    inferred=False,
                )
        if unplaced := sides.unplaced():
            yield Unchecked(reason=f"they lack the fact {fact}", nodes=unplaced)


def label(value: Any) -> str | None:
    """A fact's value as one side of a boundary."""
    return value if value is None or isinstance(value, str) else json.dumps(value, sort_keys=True)
