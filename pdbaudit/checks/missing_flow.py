"""An export does not reach a node to which the policy sends it.

Severity: error.

## Evidence

A `[[require]]` in the policy selects the export, and a node with its `to_class`
or `to_facts` holds no copy:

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

import numpy as np

from pdbaudit.checks.evidence.near_misses import near_miss
from pdbaudit.checks.evidence.rules import destinations, selected_exports
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding, Result, Unchecked
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy, Rule
from pdbaudit.predict.receivers import Takers


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    takers = Takers(fleet)
    for rule in policy.require:
        selected = selected_exports(fleet, rule)
        required, unknown = destinations(fleet, rule)
        for family in fleet.families:
            absent, waiting = [], np.zeros(len(fleet.nodes), np.bool_)
            for export in filter(selected.__getitem__, fleet.active_exports(family)):
                lacking = required[:-1].copy()
                lacking[fleet.receivers(export)] = False
                lacking[
                    [fleet.exports[export].node, *fleet.undecided_receivers.get(export, [])]
                ] = False
                if lacking.any():
                    soon = lacking & takers.of(export)
                    waiting |= soon
                    absent.append(Flows.of(export=export, receiver=np.flatnonzero(lacking & ~soon)))
            if rows := Flows.joined(absent):
                yield _finding(fleet, rule, family, rows)
            if waiting.any():
                reason = "they have not compiled since the newest of these exports"
                nodes = tuple(fleet.names(np.flatnonzero(waiting).tolist()))
                yield Unchecked(reason=reason, nodes=nodes, family=family, routine=True)
        if unknown.any():
            reason = f"{rule.name} needs facts, and they have none stored"
            yield Unchecked(
                reason=reason, nodes=tuple(fleet.names(np.flatnonzero(unknown).tolist()))
            )


def _finding(fleet: Fleet, rule: Rule, family: Family, rows: Flows) -> Finding:
    miss = None
    if fleet.collecting:
        here = fleet.collecting.by_node(family.type).get(int(rows.receiver[0]), [])
        miss = near_miss(fleet, here, distinct(rows.export)[:20])
    why = f"the policy's {rule.name} sends them to every node with {rule.destination}"
    return Finding(
        severity="error",
        message=f"{family.heading} do not reach nodes with {rule.destination}",
        fix=miss.fix
        if miss
        else "Add or widen a collector on these nodes, or mend the export's tag.",
        rows=rows,
        family=family,
        subject=rule.destination,
        evidence=(why, miss.why) if miss else (why,),
        values=miss.values if miss else (),
        inferred=False,
    )
