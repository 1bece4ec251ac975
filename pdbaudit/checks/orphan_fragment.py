"""A collected fragment belongs to no file on its receiver.

Severity: error.

## Evidence

The fragment's target matches no concat on the receiver by title, path or tag.
The agent logs a warning at most, and the file that was meant is written without
it. The nearest concat on that node is suggested.

## Before

    concat { '/etc/daemon/conf': }
    Concat::Fragment <<| target == '/etc/daemon/config' |>>

## After

    concat { '/etc/daemon/config': }
    Concat::Fragment <<| target == '/etc/daemon/config' |>>

## How to accept it

    [[allow]]
    check = "orphan-fragment"
    target = "/etc/haproxy/*"
    reason = "each balancer takes all members and builds only its own file"

## What it cannot see

Orphans that a node declares for itself: they are no flow.
"""

from collections.abc import Iterator
from functools import cache

from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.spelling import KnownNames
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Copy
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.concat import Address
from pdbaudit.puppet.resources import FRAGMENTS


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    concats = fleet.concats
    paths_on = cache(lambda node: KnownNames(file.path for file in concats.files(node)))
    for family, collecting, rows in _orphans(fleet).by_route():
        node = rows.receivers[0]
        copy = rows.to(node).copy.distinct[0]
        fragments = map(concats.fragment, concats.fragments_in(copy))
        target = next(each.target for each in fragments if not concats.files(node).taking(each))
        evidence = f"{node.name} has no concat {target}"
        fix = f"Declare concat {{ '{target}': }} there, or narrow the collector to leave these."
        if close := paths_on(node).nearest(target, 0.8):
            evidence += f", but it has {close}"
            fix = f"Use one name in the concat and in the fragments: {close} or {target}."
        elif paths := some(paths_on(node).names):
            evidence += f"; it has {paths}"
        yield Occurrence(
            severity="error",
            message=f"{family.heading} are collected, but end up in no file",
            fix=fix,
            edits=(End.EXPORT,) if close else (End.COLLECTOR,),
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(evidence,),
            inferred=False,
        )


def _orphans(fleet: Fleet) -> Flows:
    concats = fleet.concats

    def addresses(copy: Copy) -> frozenset[tuple[Address, ...]]:
        return frozenset(concats.fragment(each).addresses for each in concats.fragments_in(copy))

    def lacks_a_file(wanted: frozenset[tuple[Address, ...]], node: Node) -> bool:
        return not all(map(concats.files(node).at, wanted))

    suspects = concats.flows.where_pair(concats.flows.copy.mapped(addresses), lacks_a_file)
    # A define may aim its fragment differently on each node, so look at each node's own.
    wrapped = suspects.unless(copy=lambda copy: copy.type in FRAGMENTS)
    orphaned = set()
    for node in wrapped.receivers:
        for piece in concats.pieces(node):
            if not concats.files(node).taking(piece.fragment):
                orphaned.add((piece.export, node))
    housed = Flows.of(flow for flow in wrapped if (flow.export, flow.receiver) not in orphaned)
    return suspects.without(housed)


CHECK = Check(find, compares_answers=True, flows_should_end=True)
