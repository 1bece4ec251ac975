"""What exported defines expand to.

Two nodes that apply an export show what it becomes. If they differ, the define names its
resources after the node, and every node that applies it is asked.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import NONE, distinct_pairs
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref, may_wrap
from pdbaudit.sources.puppetdb.edges import Edges, Placed
from pdbaudit.sources.puppetdb.hashes import Copies
from pdbaudit.sources.puppetdb.reading import all_of


def read_expansions(
    edges: Edges, exports: Sequence[Export], copies: Copies, scope: pql.Clause | None
) -> dict[Ref, set[Ref]]:
    """It also marks the exports that expand on their own exporter."""
    reading = edges.reading
    wrappers = [export for export in exports if may_wrap(export.type)]
    expanding = {
        (type_, reading.node(row))
        for type_ in sorted({export.type for export in wrappers})
        for row in reading.ask("expanding-nodes", which=all_of(_inside(type_), scope))
    }
    own = {Placed(e.node, e.ref): e for e in wrappers if (e.type, e.node) in expanding}
    # Other threads are still adding the nodes' own resources.
    resources = reading.resources.values[: int(copies.resource.max(initial=NONE)) + 1]
    wraps = {type_: may_wrap(type_) for type_ in {each.type for each in resources}}
    held = copies.where(np.array([wraps[each.type] for each in resources], bool)[copies.resource])
    first = np.full(len(resources), len(reading.names), np.int32)
    last = np.full(len(resources), NONE, np.int32)
    np.minimum.at(first, held.resource, held.node)
    np.maximum.at(last, held.resource, held.node)
    samples = set(own) | {
        Placed(int(ends[code]), resources[code].ref)
        for code in np.flatnonzero(last != NONE).tolist()
        for ends in (first, last)
    }

    children: dict[Placed, set[Ref]] = {}
    _descend(edges, samples, children)
    for placed, export in own.items():
        export.expanded = bool(children[placed])
    if varying := _varying_types(samples, children):
        varies = np.array([each.type in varying for each in resources], bool)
        rest = held.where(varies[held.resource])
        pairs = distinct_pairs(rest.node, rest.resource)
        _descend(edges, (Placed(node, resources[code].ref) for node, code in pairs), children)
    expansions: dict[Ref, set[Ref]] = defaultdict(set)
    for placed, inner in children.items():
        if inner:
            expansions[placed.ref] |= inner
    return dict(expansions)


def _inside(type_: str) -> pql.Clause:
    return pql.clause("tag = $name and type != $type", name=type_.lower(), type=type_)


def _descend(edges: Edges, tops: Iterable[Placed], children: dict[Placed, set[Ref]]) -> None:
    """Add the children of these resources, at every depth."""
    level = set(tops) - children.keys()
    while level:
        found = edges.children(level)
        children.update({placed: found.get(placed, set()) for placed in level})
        below = {Placed(node, ref) for (node, _), refs in found.items() for ref in refs}
        level = {each for each in below if each not in children and may_wrap(each.ref.type)}


def _varying_types(samples: Iterable[Placed], children: dict[Placed, set[Ref]]) -> set[str]:
    seen: dict[Ref, set[Ref]] = {}
    varying = set()
    for node, top in samples:
        inside = [top]
        for ref in inside:
            inside += children.get(Placed(node, ref), set()).difference(inside)
        if len(inside) > 1 and seen.setdefault(top, set(inside)) != set(inside):
            varying.add(top.type)
    return varying
