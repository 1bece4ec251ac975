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

## What it cannot see

Orphans that a node declares for itself: they are no flow.
"""

from functools import cache

from pdbaudit.checks.contract import Check, CheckInputs, Results, RowKind
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.common.wording import KnownNames, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.concats import Concats
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.puppet.concat import Address
from pdbaudit.puppet.resources import FRAGMENTS


def find(inputs: CheckInputs) -> Results:
    concats = inputs.fleet.concats
    paths_on = cache(lambda node: KnownNames(file.path for file in concats.files(node)))
    for family, collecting, rows in _find_orphans(concats).by_route():
        node = rows.receivers[0]
        resources = concats.fragments_in(rows.to(node).copy.distinct[0])
        fragments = [concats.fragment(resource) for resource in resources]
        target = next(f.target for f in fragments if not concats.files(node).targeted_by(f))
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


def _find_orphans(concats: Concats) -> Flows:
    """Return the flows whose copy is, or declares, a fragment that no concat on the node takes."""

    def addresses_in(copy: Copy) -> frozenset[tuple[Address, ...]]:
        """Return, for each fragment in the copy, the target and tags by which it finds a file."""
        resources = concats.fragments_in(copy)
        return frozenset(concats.fragment(resource).addresses for resource in resources)

    def lacks_a_file(fragments: frozenset[tuple[Address, ...]], node: Node) -> bool:
        return not all(concats.files(node).with_address(addresses) for addresses in fragments)

    suspects = concats.flows.where_pair(concats.flows.copy.mapped(addresses_in), lacks_a_file)

    # A collected define may give its fragment another target on each node, so check each node's.
    defines = suspects.unless(copy=lambda copy: copy.type in FRAGMENTS)
    orphans = set()
    for node in defines.receivers:
        for piece in concats.pieces(node):
            if not concats.files(node).targeted_by(piece.fragment):
                orphans.add((piece.export, node))
    cleared = Flows.of(flow for flow in defines if (flow.export, flow.receiver) not in orphans)
    return suspects.without(cleared)


CHECK = Check(find, RowKind.UNWANTED, compares_answers=True)
