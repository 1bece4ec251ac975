"""An export reaches a node outside the role that the policy confines it to.

Severity: error.

## Evidence

A `[[restrict]]` in the policy selects the export, and the receiver lacks its
`to_class` or `to_facts`:

    [[restrict]]
    type = "File"
    tag = "job"
    to_class = "backup_server"

## Before

    class workstation {
      File <<| |>>
    }

## After

    class workstation {
      File <<| tag == 'workstation' |>>
    }

## How to accept it

Widen the rule, as in `to_class = ["backup_server", "standby"]`, or:

    [[allow]]
    check = "wrong-role"
    receiver = "restore-test.*"
    reason = "it rehearses restores"

## What it cannot see

With `to_facts`, receivers that have no stored facts. They are listed as not
checked.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Data, Result
from pdbaudit.checks.findings import End, Intent, Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.crossings import reword_for_query
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for rule in _rules(policy):
        destination = AppliedRule(fleet, rule, rule.destination)
        collected = fleet.copies.traced.where(export=destination.exports.__contains__)
        read = fleet.queries.flows.where(export=destination.exports.__contains__)
        yield from _faults(rule, destination, collected)
        yield from map(reword_for_query, _faults(rule, destination, read))
        receivers = collected.receivers + read.receivers
        yield from destination.not_checked(destination.without_facts.intersection(receivers))


def _rules(policy: Policy) -> list[Rule]:
    return [rule for rule in policy.restrict if rule.destination]


def _faults(rule: Rule, destination: AppliedRule, confined: Flows) -> Iterator[Occurrence]:
    astray = confined.unless(receiver=(destination.nodes | destination.without_facts).__contains__)
    for family, collecting, rows in astray.by_route():
        yield Occurrence(
            severity="error",
            message=f"{family.heading} reach nodes without {rule.destination}",
            fix=(
                f"Narrow the collector in {collecting or 'the receivers'}, or take it off "
                "these nodes."
            ),
            edits=(End.COLLECTOR,),
            rows=rows,
            family=family,
            collecting=collecting,
            subject=str(rule.destination),
            evidence=(f"the policy's {rule.name} confines them to {rule.destination}",),
            prerequisites=(rule.prerequisite,),
            intent=Intent(other_roles=True),
            inferred=False,
        )


CHECK = Check(
    find,
    leak=True,
    reads=Data.NONE,
    lacks=lambda fleet, policy: why_nothing_is_selected(
        fleet, _rules(policy), "[[restrict]] with a to_ key"
    ),
)
