"""An export does not reach a node to which the policy sends it.

Severity: error.

## Evidence

A `[[require]]` in the policy selects the export, and a node with its `to_class`
or `to_facts` holds no copy, nor reads it with a `puppetdb_query` in the
manifests:

    [[require]]
    tag = "jobs_main"
    to_class = "director"

An export that is newer than the node's catalog, and like others that the node
takes, is listed as not checked until the node has run.

## Before

    Concat::Fragment <<| tag == 'jobs_${site}' |>>

## After

    Concat::Fragment <<| tag == "jobs_${site}" |>>

## How to accept it

    [[allow]]
    check = "missing-flow"
    exporter = "scratch*"
    reason = "scratch hosts are not backed up"

## What it cannot see

A node that exports nothing. With `to_facts`, nodes that have no stored facts.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.near_misses import NearMisses
from pdbaudit.checks.findings import BOTH_ENDS, Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for rule in policy.require:
        destination = AppliedRule(fleet, rule, rule.destination)
        required = sorted(export for export in destination.exports if export.active)
        for family, exports in grouped(required, lambda export: export.family).items():
            absent, waiting = [], set()
            for export in exports:
                lacking = _lacking(fleet, export, destination.nodes)
                soon = lacking & next_run.receivers.predict(export) if lacking else set()
                waiting |= soon
                absent.append(Flows.between([export], sorted(lacking - soon)))
            if rows := Flows.joined(absent):
                yield _fault(fleet, rule, family, rows)
            if waiting:
                reason = "they have not compiled since the newest of these exports"
                nodes = certnames(waiting)
                yield NotChecked("receivers-due", reason, nodes=nodes, family=family, routine=True)
        yield from destination.not_checked(destination.without_facts)


def _lacking(fleet: Fleet, export: Export, nodes: set[Node]) -> set[Node]:
    holders = fleet.copies.of_export(export).receiver.distinct
    undecided, reading = (
        fleet.copies.undecided_receivers(export),
        fleet.queries.nodes_that_may_read(export),
    )
    return nodes.difference(holders, undecided, reading, [export.node])


def _fault(fleet: Fleet, rule: Rule, family: Family, rows: Flows) -> Occurrence:
    runs = fleet.collectors.by_node(family.type).get(rows[:1].receivers[0], [])
    miss = NearMisses(fleet, rows.exports[:20]).likeliest(runs)
    why = f"the policy's {rule.name} sends them to every node with {rule.destination}"
    fix = "Add or widen a collector on these nodes, or mend the export's tag."
    return Occurrence(
        severity="error",
        message=f"{family.heading} do not reach nodes with {rule.destination}",
        fix=miss.fix if miss else fix,
        edits=miss.edits if miss else BOTH_ENDS,
        rows=rows,
        family=family,
        subject=str(rule.destination),
        evidence=(why, miss.why) if miss else (why,),
        values=miss.values if miss else (),
        related=miss.related if miss else (),
        prerequisites=(rule.prerequisite,),
        inferred=False,
    )


def _explains(fault: Occurrence) -> Consequences:
    # The policy's finding is graver than that of an empty collector, and names the collector too.
    starved = {(fault.export_type, node) for node in fault.rows.receivers}
    return Consequences(uncollected=set(fault.rows.exports), starved=starved)


CHECK = Check(
    find,
    lacks=lambda fleet, policy: why_nothing_is_selected(fleet, policy.require, "[[require]]"),
    compares_answers=True,
    rows_are_missing=True,
    explains=_explains,
    unexplained=lambda fault, known: fault.rows.unless(receiver=known.stopped.__contains__),
)
