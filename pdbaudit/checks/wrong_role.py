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

from pdbaudit.checks.evidence.rules import destinations, selected_exports
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding, Result, Unchecked, by_collecting_code
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    for rule in policy.restrict:
        selected = selected_exports(fleet, rule)
        allowed, unknown = destinations(fleet, rule)
        unchecked: list[int] = []
        for family, flows in fleet.flowing():
            confined = flows[selected[flows.export]]
            unchecked += distinct(confined.receiver[unknown[confined.receiver]])
            astray = confined[~(allowed | unknown)[confined.receiver]]
            for collecting, rows in by_collecting_code(fleet, astray):
                yield Finding(
                    severity="error",
                    message=f"{family.heading} reach nodes without {rule.destination}",
                    fix=(
                        f"Narrow the collector in {collecting or 'the receivers'}, or take it off "
                        "these nodes."
                    ),
                    rows=rows,
                    family=family,
                    collecting=collecting,
                    subject=rule.destination,
                    evidence=(f"the policy's {rule.name} confines them to {rule.destination}",),
                    inferred=False,
                )
        if unchecked:
            reason = f"{rule.name} needs facts, and they have none stored"
            yield Unchecked(reason=reason, nodes=tuple(fleet.names(unchecked)))
