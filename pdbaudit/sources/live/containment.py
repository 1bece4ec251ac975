"""What contains each export and each copy, and what exported defines expand to.

Only edges say so, and they are by far PuppetDB's slowest answer. But a resource inherits its
container's tags, so in a large fleet the edges of a few resources speak for all with like tags.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdbaudit.fleet.catalogs import NONE, Codes, Export, Ref
from pdbaudit.fleet.flows import Index, codes, distinct
from pdbaudit.fleet.puppet import may_wrap
from pdbaudit.sources.live.copies import Copies
from pdbaudit.sources.live.reading import LONGEST_LIST, Reading, all_of, among, batches, titled
from pdbaudit.sources.records import container_names, required

# Up to this many copies, each one's edge is read.
FEW_COPIES = 3000
NODES_PER_QUERY = 50


class Placed(NamedTuple):
    node: int
    ref: Ref


class Containment:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.saw_edges = False

    def name_containers(self, exports: Iterable[Export]) -> None:
        """Fill in each export's containers."""
        alike: dict[object, list[Export]] = defaultdict(list)
        for export in exports:
            code = frozenset(t for t in export.tags if t in self._reading.classes or "::" in t)
            in_node_block = "node" in export.tags
            alike[export.type, export.file, export.line, code, in_node_block].append(export)
        samples = [(Placed(group[0].node, group[0].ref), group) for group in alike.values()]
        parents: dict[Placed, set[Ref]] = {}
        level = {placed for placed, _ in samples}
        while level:
            found = self._parents(level)
            parents |= {placed: found.get(placed, set()) for placed in level}
            above = {Placed(node, ref) for (node, _), refs in found.items() for ref in refs}
            level = {placed for placed in above - parents.keys() if placed.ref.type != "Stage"}
        for placed, members in samples:
            names = container_names(placed.ref, _on_node(parents, placed.node))
            for export in members:
                export.containers = names

    def collectors_of(self, copies: Copies) -> Codes:
        """The code of the container that collected each copy."""
        found = np.full(len(copies.node), NONE, np.int32)
        unsure = self._by_sample(copies, found) if len(found) > FEW_COPIES else found == NONE
        rows = np.flatnonzero(unsure)
        by_node = Index(copies.node[rows], codes(rows))
        for nodes in batches(distinct(copies.node[rows]), NODES_PER_QUERY):
            batch = np.concatenate([by_node[node] for node in nodes])
            placed = list(self._placed(copies, batch))
            parents = self._parents(placed, by_title=False)
            for row, each in zip(batch.tolist(), placed, strict=True):
                if each in parents:
                    found[row] = self._reading.container(min(parents[each]))
        return found

    def _by_sample(self, copies: Copies, found: Codes) -> np.ndarray:
        """Fill in `found` from the first and last copy of each context; mark the rows left."""
        size = int(copies.context.max()) + 1
        first, last = np.full(size, NONE, np.int32), np.full(size, NONE, np.int32)
        rows = np.arange(len(found), dtype=np.int32)
        last[copies.context] = rows
        first[copies.context[::-1]] = rows[::-1]
        used = np.flatnonzero(first != NONE)
        ends = [list(self._placed(copies, end[used])) for end in (first, last)]
        parents = self._parents({*ends[0], *ends[1]})

        by_context = np.full(size, NONE, np.int32)
        in_instances: dict[str, list[int]] = defaultdict(list)
        for context, *samples in zip(used.tolist(), *ends, strict=True):
            seen = {min(parents[each]) for each in samples if each in parents}
            if len(seen) == 1 and min(seen).type == "Class":
                by_context[context] = self._reading.container(min(seen))
            elif len({ref.type for ref in seen}) == 1 and min(seen).type != "Class":
                in_instances[min(seen).type].append(context)
        found[:] = by_context[copies.context]
        for type_, by_node in self._only_instances(in_instances).items():
            inside = np.isin(copies.context, in_instances[type_])
            found[inside] = by_node[copies.node[inside]]
        return np.asarray((found == NONE) & bool(parents))

    def _only_instances(self, types: Iterable[str]) -> dict[str, Codes]:
        """By define and node, the container's code where the node has just one instance."""
        reading = self._reading
        found = {type_: np.full(len(reading.names), NONE, np.int32) for type_ in types}
        instances: dict[tuple[str, int], list[str]] = defaultdict(list)
        for row in reading.ask("instances", which=among("type", found)) if found else ():
            instances[row["type"], reading.node(row)].append(required(row, "title", str))
        for (type_, node), titles in instances.items():
            if len(titles) == 1 and node != NONE:
                found[type_][node] = reading.container(Ref(type_, titles[0]))
        return found

    def expansions(self, exports: Sequence[Export], copies: Copies) -> dict[Ref, set[Ref]]:
        """What exported defines expand to. It marks those that do so on their own exporter."""
        reading = self._reading
        wrappers = [export for export in exports if may_wrap(export.type)]
        expanding = {
            (type_, reading.node(row))
            for type_ in sorted({export.type for export in wrappers})
            for row in reading.ask("expanding-nodes", name=type_.lower(), type=type_)
        }
        own = {Placed(e.node, e.ref): e for e in wrappers if (e.type, e.node) in expanding}
        # One holder shows what a copy expands to, and the last one for each makes for few nodes.
        holder = np.full(len(reading.resources.values), NONE, np.int32)
        wraps = np.array([may_wrap(each.type) for each in reading.resources.values], np.bool_)
        rows = wraps[copies.resource]
        np.maximum.at(holder, copies.resource[rows], copies.node[rows])
        level = set(own) | {
            Placed(int(holder[code]), reading.resources.values[code].ref)
            for code in np.flatnonzero(holder != NONE).tolist()
        }
        expansions: dict[Ref, set[Ref]] = defaultdict(set)
        visited: set[Placed] = set()
        while level:
            visited |= level
            below = set()
            for node, outer, inner in self._edges(level, "source", by_title=True):
                if Placed(node, outer) in level and inner.type != "Class":
                    expansions[outer].add(inner)
                    below.add(Placed(node, inner))
                    if export := own.get(Placed(node, outer)):
                        export.expanded = True
            level = {placed for placed in below - visited if may_wrap(placed.ref.type)}
        return dict(expansions)

    def _placed(self, copies: Copies, rows: np.ndarray) -> Iterator[Placed]:
        resources = self._reading.resources.values
        held = zip(copies.node[rows].tolist(), copies.resource[rows].tolist(), strict=True)
        return (Placed(node, resources[code].ref) for node, code in held)

    def _parents(self, wanted: Iterable[Placed], by_title: bool = True) -> dict[Placed, set[Ref]]:
        asked = set(wanted)
        parents = defaultdict(set)
        for node, outer, inner in self._edges(asked, "target", by_title):
            if Placed(node, inner) in asked:
                parents[Placed(node, inner)].add(outer)
        return dict(parents)

    def _edges(
        self, wanted: Iterable[Placed], end: str, by_title: bool
    ) -> Iterator[tuple[int, Ref, Ref]]:
        """Edges that have these resources at this end, and some more of the same nodes."""
        by_node: dict[int, set[Ref]] = defaultdict(set)
        for node, ref in wanted:
            by_node[node].add(ref)
        for nodes in batches(sorted(by_node), NODES_PER_QUERY):
            refs = {ref for node in nodes for ref in by_node[node]}
            titles = {ref.title for ref in refs}
            which = all_of(
                among(f"{end}_type", (ref.type for ref in refs)),
                titled(f"{end}_title", titles)
                if by_title and len(titles) <= LONGEST_LIST
                else None,
            )
            for row in self._reading.ask(
                "edges", nodes=self._reading.certnames(nodes), which=which
            ):
                self.saw_edges = True
                yield (
                    self._reading.node(row),
                    Ref(required(row, "source_type", str), required(row, "source_title", str)),
                    Ref(required(row, "target_type", str), required(row, "target_title", str)),
                )


def _on_node(parents: dict[Placed, set[Ref]], node: int) -> dict[Ref, set[Ref]]:
    return {placed.ref: refs for placed, refs in parents.items() if placed.node == node}
