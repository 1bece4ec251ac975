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

Or widen the rule, as in `to_class = ["backup_server", "standby"]`.

## What it cannot see

With `to_facts`, receivers that have no stored facts. They are listed as not
checked.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind
from pdbaudit.checks.findings import End, Intent, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.shared.crossings import reword_for_query
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.fleet.fleet import Fleet


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    for rule in inputs.policy.restrict:
        if not rule.destination:
            continue
        applied = AppliedRule(fleet, rule, rule.destination)
        receivers = []
        for all_flows in fleet.flows_by_via:
            flows = all_flows.where(export=applied.exports.__contains__)
            receivers += flows.receivers
            for family, collecting, rows in flows.where(receiver=applied.forbids).by_route():
                place = collecting or "the receivers"
                occurrence = Occurrence(
                    severity="error",
                    message=f"{family.heading} reach nodes without {rule.destination}",
                    fix=f"Narrow the collector in {place}, or take it off these nodes.",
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
                yield reword_for_query(occurrence)
        yield from applied.not_checked(receivers)


def _why_nothing_to_check(fleet: Fleet, policy: Policy) -> str:
    rules = [rule for rule in policy.restrict if rule.destination]
    return why_nothing_is_selected(fleet, rules, "[[restrict]] with a to_ key")


CHECK = Check(
    find, RowKind.LEAKS, reads=Data.NONE, lacks=_why_nothing_to_check, cured_by_a_value=True
)
