"""An export reaches a node that differs in a fact named as a boundary.

Severity: error.

## Evidence

You named the fact, with `--boundary` or `boundaries` in the policy, and the
exporter's value is not the receiver's. Facts may be dotted, as in
`location.dc` or `trusted.extensions.pp_role`. To hold only some exports to a
boundary, write it as a rule:

    [[boundary]]
    fact = "datacenter"
    type = "Haproxy::Balancermember"

The boundary `environment` is the catalog's, and `cross-environment` reports it.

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
from pdbaudit.checks.findings import BOTH_ENDS, Intent, Occurrence
from pdbaudit.checks.policy import ENVIRONMENT, Policy, Prerequisite
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.crossings import Sides, reword_for_query
from pdbaudit.checks.shared.rules import idle_rule_notice, selects
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    selected = []
    for rule in policy.boundary:
        selected.append((rule, {each for each in fleet.exports if selects(fleet, rule, each)}))
    yield from (idle_rule_notice(rule) for rule, exports in selected if not exports)
    for fact in _facts(fleet, policy):
        collected, read = fleet.copies.traced, fleet.queries.flows
        prerequisites, held = [Prerequisite("boundary", fact)], set()
        if fact not in policy.boundaries:
            prerequisites = [rule.prerequisite for rule, _ in selected if fact in rule.fact]
            held = set().union(*(exports for rule, exports in selected if fact in rule.fact))
            collected, read = (each.where(export=held.__contains__) for each in (collected, read))
        sides = Sides(partial(Node.fact, dotted=fact))
        yield from _faults(fact, sides, collected, prerequisites)
        yield from map(reword_for_query, _faults(fact, sides, read, prerequisites))
        if unplaced := sides.nodes_without_value(collected):
            reason = f"they lack the fact {fact}"
            yield NotChecked("lacks-fact", reason, fact, unplaced, exports=tuple(sorted(held)))


def _facts(fleet: Fleet, policy: Policy) -> list[str]:
    """Return the boundaries, but the environment only if the site has a fact of that name."""
    if any(node.fact(ENVIRONMENT) is not None for node in fleet.nodes):
        return policy.boundary_facts
    return [fact for fact in policy.boundary_facts if fact != ENVIRONMENT]


def _faults(
    fact: str, sides: Sides, flows: Flows, prerequisites: list[Prerequisite]
) -> Iterator[Occurrence]:
    for family, collecting, rows in sides.crossing(flows).by_route():
        yield Occurrence(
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
            evidence=(f"{fact} goes {sides.describe_directions(rows)}",),
            prerequisites=tuple(prerequisites),
            intent=Intent(same_facts=(fact,)),
            inferred=False,
        )


def _lacks(fleet: Fleet, policy: Policy) -> str:
    if not policy.boundary_facts:
        return "no --boundary was given"
    return "" if _facts(fleet, policy) else "the boundary environment is for cross-environment"


CHECK = Check(find, leak=True, reads=Data.NONE, lacks=_lacks)
