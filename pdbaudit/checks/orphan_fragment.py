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

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from pdbaudit.common.wording import nearest, some
from pdbaudit.fleet.concat import Fragment
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, distinct
from pdbaudit.model.findings import Finding, Result, by_collecting_code
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.resources import FRAGMENTS


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    concats = fleet.concats
    files = cache(concats.files)
    carrying = np.zeros(len(fleet.resources), np.bool_)
    carrying[concats.copies] = True

    def homeless(fragment: Fragment, nodes: list[int]) -> list[int]:
        return [node for node in nodes if not any(file.takes(fragment) for file in files(node))]

    for family, flows in fleet.flowing():
        flows = flows[carrying[flows.copy]]
        # Copies with the same target stand or fall together.
        aimed: dict[tuple[str, tuple[str, ...]], tuple[Fragment, list[int]]] = {}
        for copy in distinct(flows.copy):
            for fragment in map(concats.fragment, concats.carried(fleet.resources[copy])):
                aimed.setdefault((fragment.target, fragment.tag), (fragment, []))[1].append(copy)
        orphaned = np.zeros(len(flows), np.bool_)
        targets: dict[int, str] = {}
        for fragment, copies in aimed.values():
            holding = np.isin(flows.copy, copies) if len(aimed) > 1 else np.ones_like(orphaned)
            if nodes := homeless(fragment, distinct(flows.receiver[holding])):
                orphaned |= holding & np.isin(flows.receiver, nodes)
                targets |= dict.fromkeys(nodes, fragment.target)
        rows = flows[orphaned]
        if rows and family.type not in FRAGMENTS:
            rows = _as_expanded(fleet, rows)
        for collecting, group in by_collecting_code(fleet, rows):
            node = int(group.receiver.min())
            target, paths = targets[node], [file.path for file in files(node)]
            evidence = f"{fleet.nodes[node].name} has no concat {target}"
            fix = f"Declare concat {{ '{target}': }} there, or narrow the collector to leave these."
            if close := nearest(target, paths, 0.8):
                evidence += f", but it has {close}"
                fix = f"Use one name in the concat and in the fragments: {close} or {target}."
            elif paths:
                evidence += f"; it has {some(paths)}"
            yield Finding(
                severity="error",
                message=f"{family.heading} are collected, but end up in no file",
                fix=fix,
                rows=group,
                family=family,
                collecting=collecting,
                evidence=(evidence,),
                inferred=False,
            )


def _as_expanded(fleet: Fleet, suspects: Flows) -> Flows:
    """A define may aim its fragment differently on each node, so look at each node's own."""
    orphans: dict[int, set[int]] = defaultdict(set)
    for node in distinct(suspects.receiver):
        files = fleet.concats.files(node)
        for piece in fleet.concats.pieces(node):
            if piece.export != NONE and not any(file.takes(piece.fragment) for file in files):
                orphans[node].add(piece.export)
    return suspects[np.array([export in orphans[node] for export, node, _, _ in suspects])]
