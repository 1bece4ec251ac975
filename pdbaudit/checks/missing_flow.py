"""An export does not reach a node to which the policy sends it.

Severity: error.

## Evidence

A `[[require]]` in the policy selects the export, and a node with its `to_class`
or `to_facts` holds no copy, nor reads it with a query:

    [[require]]
    tag = "jobs_main"
    to_class = "director"

With `type = "Node"`, a query of theirs must return each node that the rule
selects by `title` (the certname) or `exported_by` (a class of that node).

An export that is newer than the node's catalog, and like others that the node
takes, is listed as not checked until the node has run. So is, without
`--compile`, one that the node may read from a function or a template.

## Before

    Concat::Fragment <<| tag == 'jobs_${site}' |>>

## After

    Concat::Fragment <<| tag == "jobs_${site}" |>>

## What it cannot see

A node that exports nothing. With `to_facts`, nodes that have no stored facts.
"""

from dataclasses import replace

from pdbaudit.checks.contract import (
    Check,
    CheckInputs,
    Consequences,
    Results,
    RowKind,
    without_stopped_receivers,
)
from pdbaudit.checks.findings import BOTH_ENDS, Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.checks.shared.uncollected import AskedValues, NearMissFinder
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family, NodeRow
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked, may_be_read_unseen


def find(inputs: CheckInputs) -> Results:
    fleet, policy, next_run = inputs.fleet, inputs.policy, inputs.next_run
    for rule in policy.require:
        destination = AppliedRule(fleet, rule, rule.destination)
        if not fleet.has_manifests and any(isinstance(e, NodeRow) for e in destination.exports):
            yield NotChecked("no-manifests", f"{rule.name} is about queries: pass --manifests")
            continue
        if not (destination.nodes or destination.without_facts):
            reason = f"no node has {rule.destination}, to which {rule.name} sends exports"
            yield NotChecked("no-destination", reason, str(rule.destination))
        required = sorted(export for export in destination.exports if export.active)
        for family, exports in grouped(required, lambda export: export.family).items():
            missing, waiting = [], set()
            unseen: dict[Node, str] = {}
            readers = fleet.queries.unseen_readers(exports[0])
            for export in exports:
                lacking = _nodes_lacking(fleet, export, destination.nodes)
                unseen |= {node: readers[node] for node in lacking if node in readers}
                if lacking := lacking - unseen.keys():
                    will_collect = set()
                    if not isinstance(export, NodeRow):
                        will_collect = lacking & next_run.receivers.predict(export)
                    waiting |= will_collect
                    missing.append(Flows.between([export], sorted(lacking - will_collect)))
            if rows := Flows.joined(missing):
                yield _describe_error(fleet, rule, family, rows)
            if unseen:
                yield may_be_read_unseen(unseen, family, certnames(unseen))
            if waiting:
                reason = "they have not compiled since the newest of these exports"
                nodes = certnames(waiting)
                yield NotChecked("receivers-due", reason, nodes=nodes, family=family, routine=True)
        yield from destination.not_checked(destination.without_facts)


def _nodes_lacking(fleet: Fleet, export: Export, nodes: set[Node]) -> set[Node]:
    """Return those of the nodes that neither hold the export nor read it with a known query."""
    return nodes.difference(
        [export.node],
        fleet.copies.of_export(export).receiver.distinct,
        fleet.copies.undecided_receivers(export),
        fleet.queries.nodes_that_may_read(export),
    )


def _describe_error(fleet: Fleet, rule: Rule, family: Family, rows: Flows) -> Occurrence:
    """Return the error for the missing flows. The first receiver's collectors may show why."""
    error = Occurrence(
        severity="error",
        message=f"{family.heading} do not reach nodes with {rule.destination}",
        fix="Add or widen a collector on these nodes, or mend the export's tag.",
        edits=BOTH_ENDS,
        rows=rows,
        family=family,
        subject=str(rule.destination),
        evidence=(f"the policy's {rule.name} sends them to every node with {rule.destination}",),
        prerequisites=(rule.prerequisite,),
        inferred=False,
    )
    if isinstance(rows.exports[0], NodeRow):
        return replace(error, fix="Add or widen a query on these nodes.", edits=())
    runs = fleet.collectors.by_node(family.type).get(rows[:1].receivers[0], [])
    miss = NearMissFinder(fleet, rows.exports[:20], AskedValues(fleet)).find(runs)
    return miss.add_to(error) if miss else error


def _consequences(error: Occurrence) -> Consequences:
    """Say that these exports and receivers need no second finding, which would be less grave."""
    receivers = {(error.export_type, node) for node in error.rows.receivers}
    return Consequences(uncollected=set(error.rows.exports), lacking_exports=receivers)


def _why_nothing_to_check(fleet: Fleet, policy: Policy) -> str:
    rules = [rule for rule in policy.require if AppliedRule(fleet, rule, rule.destination).nodes]
    if policy.require and not rules:
        return "no node has the to_class or to_facts of a [[require]]"
    return why_nothing_is_selected(fleet, rules, "[[require]]")


CHECK = Check(
    find,
    RowKind.MISSING,
    lacks=_why_nothing_to_check,
    compares_answers=True,
    explains=_consequences,
    unexplained=without_stopped_receivers,
    cured_by_a_value=True,
)
