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

from collections.abc import Iterator
from functools import partial

from pdbaudit.checks.contract import Check, Data, Result
from pdbaudit.checks.evidence.crossings import Sides
from pdbaudit.checks.evidence.reads import as_read
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node
from pdbaudit.model.caveats import Unchecked
from pdbaudit.model.findings import BOTH_ENDS, Fault, Intent
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy, Premise
from pdbaudit.predict.next_run import NextRun


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for fact in dict.fromkeys(policy.boundaries):
        sides = Sides(partial(Node.fact, dotted=fact))
        yield from _faults(fact, sides, fleet.trail.flows)
        yield from map(as_read, _faults(fact, sides, fleet.readers.flows))
        if unplaced := sides.unplaced(fleet):
            yield Unchecked("lacks-fact", f"they lack the fact {fact}", fact, nodes=unplaced)


def _faults(fact: str, sides: Sides, flows: Flows) -> Iterator[Fault]:
    for family, collecting, rows in sides.crossing(flows).by_route():
        yield Fault(
            severity="error",
            message=f"{family.heading} cross the boundary {fact}",
            fix=(
                f"Tag the export at {family.location} with the node's {fact}. Once every "
                "exporter has run, ask for that tag in the collector."
            ),
            edits=BOTH_ENDS,
            rows=rows,
            family=family,
            collecting=collecting,
            subject=fact,
            evidence=(f"{fact} goes {sides.directions(rows)}",),
            premises=(Premise("boundary", fact),),
            intent=Intent(same_facts=(fact,)),
            inferred=False,
        )


def _lacks(fleet: Fleet, policy: Policy) -> str:
    return "" if policy.boundaries else "no --boundary was given"


CHECK = Check(find, leak=True, reads=Data.NONE, lacks=_lacks)
