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

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind
from pdbaudit.checks.findings import End, Intent, Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.shared.crossings import reword_for_query
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def find(inputs: CheckInputs) -> Results:
    fleet, policy = inputs.fleet, inputs.policy
    for rule in _rules_with_destination(policy):
        applied = AppliedRule(fleet, rule, rule.destination)
        receivers = []
        for all_flows in fleet.flows_by_via:
            flows = all_flows.where(export=applied.selects)
            receivers += flows.receivers
            for family, collecting, rows in flows.where(receiver=applied.forbids).by_route():
                yield reword_for_query(_describe(rule, family, collecting, rows))
        yield from applied.not_checked(receivers)


def _rules_with_destination(policy: Policy) -> list[Rule]:
    return [rule for rule in policy.restrict if rule.destination]


def _describe(rule: Rule, family: Family, collecting: str, rows: Flows) -> Occurrence:
    return Occurrence(
        severity="error",
        message=f"{family.heading} reach nodes without {rule.destination}",
        fix=f"Narrow the collector in {collecting or 'the receivers'}, or take it off these nodes.",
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


def _why_nothing_to_check(fleet: Fleet, policy: Policy) -> str:
    rules = _rules_with_destination(policy)
    return why_nothing_is_selected(fleet, rules, "[[restrict]] with a to_ key")


CHECK = Check(find, RowKind.LEAKS, reads=Data.NONE, lacks=_why_nothing_to_check)
