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

What a query returns about another node is held to a boundary too: its facts,
classes and resources. A rule selects a row that is no resource with
`type = "Node"`.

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

## What it cannot see

Nodes without the fact. They are listed as not checked.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind
from pdbaudit.checks.findings import BOTH_ENDS, Intent, Occurrence
from pdbaudit.checks.policy import ENVIRONMENT, Policy, Prerequisite, Rule
from pdbaudit.checks.shared.crossings import ASK_FOR_TAG, Sides, reword_for_query
from pdbaudit.checks.shared.rules import idle_rule_notice, selected_exports
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.not_checked import NotChecked


def find(inputs: CheckInputs) -> Results:
    fleet, policy = inputs.fleet, inputs.policy
    rules = [(rule, selected_exports(fleet, rule)) for rule in policy.boundary]
    for rule, exports in rules:
        if not exports:
            yield idle_rule_notice(rule)
    for fact in _boundary_facts(fleet, policy):
        yield from _check_boundary(fleet, policy, fact, rules)


def _boundary_facts(fleet: Fleet, policy: Policy) -> list[str]:
    """Return the facts that are boundaries. `environment` is one only if nodes have such a fact."""
    if any(node.fact(ENVIRONMENT) is not None for node in fleet.nodes):
        return policy.boundary_facts
    return [fact for fact in policy.boundary_facts if fact != ENVIRONMENT]


def _check_boundary(
    fleet: Fleet, policy: Policy, fact: str, rules: list[tuple[Rule, set[Export]]]
) -> Results:
    """Yield the crossings of one fact. `rules` has each [[boundary]], with what it selects."""
    collected, queried = fleet.flows_by_via
    prerequisites = []
    selected: set[Export] = set()  # stays empty if the boundary holds for every export
    if fact in policy.boundaries:
        prerequisites.append(Prerequisite("boundary", fact))
    else:
        for rule, exports in rules:
            if fact in rule.fact:
                prerequisites.append(rule.prerequisite)
                selected |= exports
        collected = collected.where(export=lambda export: export in selected)
        queried = queried.where(export=lambda export: export in selected)

    sides = Sides(lambda node: node.fact(fact))
    for flows in (collected, queried):
        for family, collecting, rows in sides.crossing(flows).by_route():
            occurrence = Occurrence(
                severity="error",
                message=f"{family.heading} cross the boundary {fact}",
                fix=f"Tag the export at {family.location} with the node's {fact}. {ASK_FOR_TAG}",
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
            yield reword_for_query(occurrence)
    if nodes := sides.nodes_without_value(collected, queried):
        reason = f"they lack the fact {fact}"
        yield NotChecked("lacks-fact", reason, fact, nodes, exports=tuple(sorted(selected)))


def _why_nothing_to_check(fleet: Fleet, policy: Policy) -> str:
    if not policy.boundary_facts:
        return "no --boundary was given"
    if not _boundary_facts(fleet, policy):
        return "the boundary environment is for cross-environment"
    return ""


CHECK = Check(
    find, RowKind.LEAKS, reads=Data.NONE, lacks=_why_nothing_to_check, cured_by_a_value=True
)
