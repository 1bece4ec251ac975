"""What contains each export and each copy.

Only edges say so. But a resource inherits its container's tags, so in a large fleet the edges of
two resources speak for all with like tags. Where the two disagree, every edge is read.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import CHUNK, NONE, Codes, Index, Mask, codes, distinct
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.edges import NODES_PER_QUERY, Edges, Placed
from pdbaudit.sources.puppetdb.hashes import Context, Copies, own_tags
from pdbaudit.sources.puppetdb.reading import among, batches
from pdbaudit.sources.records import container_names, required

# Up to this many copies or exports, on nodes that one query can name, each one's edge is read.
FEW_COPIES = 3000
# Titles of defines are tags too. Past this many samples, it pays to ask which tags name code.
MOST_SAMPLES = 25
_SPREAD = 16


class Containment:
    def __init__(self, edges: Edges) -> None:
        self._edges, self._reading = edges, edges.reading

    def name_containers(self, exports: Sequence[Export]) -> None:
        """Fill in each export's containers."""
        if _few(codes(export.node for export in exports)):
            self._name_each(exports)
            return
        groups = self._alike(exports)
        self._name_each([end for group in groups for end in (group[0], group[-1])])
        unsure, in_node_blocks = [], []
        for first, *others in groups:
            if first.containers and first.containers[0].startswith("node "):
                in_node_blocks += others
            elif others and others[-1].containers != first.containers:
                unsure += others[:-1]
            else:
                for export in others:
                    export.containers = first.containers
        # One block can have several names, and each node has the one that it matched.
        blocks = self._only_instances(["Node"] if in_node_blocks else [])
        for export in in_node_blocks:
            if block := blocks["Node"].get(export.node):
                export.containers = (block.code_name, "main")
            else:
                unsure.append(export)
        self._name_each(unsure)

    def _alike(self, exports: Sequence[Export]) -> list[list[Export]]:
        """The exports of each declaration, grouped by the classes and defines in their tags."""
        reading = self._reading
        groups: dict[tuple[object, frozenset[str]], list[Export]] = defaultdict(list)
        for export in sorted(exports, key=lambda each: (each.node, each.title)):
            tags = reading.without_hosts(export.tags - (own_tags(export) - reading.classes))
            groups[(export.type, export.file, export.line), tags].append(export)
        if len(groups) <= MOST_SAMPLES:
            return list(groups.values())
        merged: dict[object, list[Export]] = defaultdict(list)
        for (declaration, tags), members in groups.items():
            merged[declaration, tags & reading.code_names()] += members
        return list(merged.values())

    def _name_each(self, exports: Sequence[Export]) -> None:
        parents: dict[int, dict[Ref, set[Ref]]] = defaultdict(dict)
        level = {Placed(export.node, export.ref) for export in exports}
        while level:
            found = self._edges.parents(level)
            for placed in level:
                parents[placed.node][placed.ref] = found.get(placed, set())
            level = {
                Placed(node, ref)
                for (node, _), refs in found.items()
                for ref in refs
                if ref.type != "Stage" and ref not in parents[node]
            }
        for export in exports:
            export.containers = container_names(export.ref, parents[export.node])

    def collectors_of(self, copies: Copies, contexts: Sequence[Context]) -> Codes:
        """The code of the container that collected each copy."""
        found = np.full(len(copies.node), NONE, np.int32)
        unsure = found == NONE if _few(copies.node) else self._by_sample(copies, contexts, found)
        rows = codes(np.flatnonzero(unsure))
        by_node = Index(copies.node[rows], rows)
        for nodes in batches(distinct(copies.node[rows]), NODES_PER_QUERY):
            batch = np.concatenate([by_node[node] for node in nodes])
            placed = self._placed(copies, batch)
            parents = self._edges.parents(placed)
            for row, each in zip(batch.tolist(), placed, strict=True):
                if each in parents:
                    found[row] = self._reading.container(min(parents[each]))
        return found

    def _by_sample(self, copies: Copies, contexts: Sequence[Context], found: Codes) -> Mask:
        """Fill in `found` from a few copies of each context; mark the rows that are left."""
        kinds, kind_of = self._merged(contexts, distinct(copies.context))
        kind = kind_of[copies.context]
        rows = _samples(kind, copies.node, kinds)
        placed = self._placed(copies, rows)
        parents = self._edges.parents(placed)
        seen: list[set[Ref]] = [set() for _ in kinds]
        for number, each in zip(kind[rows].tolist(), placed, strict=True):
            if each in parents:
                seen[number].add(min(parents[each]))

        by_kind = np.full(len(kinds), NONE, np.int32)
        in_instances: dict[str, list[int]] = defaultdict(list)
        for number, refs in enumerate(seen):
            if len({ref.type for ref in refs}) != 1:
                continue
            if min(refs).type != "Class":
                in_instances[min(refs).type].append(number)
            elif len(refs) == 1:
                by_kind[number] = self._reading.container(min(refs))
        found[:] = by_kind[kind]
        for type_, instances in self._only_instances(in_instances).items():
            by_node = np.full(len(self._reading.names), NONE, np.int32)
            by_node[list(instances)] = [self._reading.container(ref) for ref in instances.values()]
            inside = np.isin(np.arange(len(kinds)), in_instances[type_])[kind]
            found[inside] = by_node[copies.node[inside]]
        return np.asarray((found == NONE) & bool(parents))

    def _merged(self, contexts: Sequence[Context], used: list[int]) -> tuple[list[Context], Codes]:
        """The distinct contexts in use, and the position of each among them."""
        code = self._reading.code_names() if len(used) > MOST_SAMPLES else None
        kinds: dict[Context, int] = {}
        kind_of = np.full(len(contexts), NONE, np.int32)
        for each in used:
            context = contexts[each]
            if code is not None:
                context = context._replace(inherited=context.inherited & code)
            kind_of[each] = kinds.setdefault(context, len(kinds))
        return list(kinds), kind_of

    def _only_instances(self, types: Iterable[str]) -> dict[str, dict[int, Ref]]:
        """By define and node, the instance where the node has just one."""
        reading = self._reading
        found: dict[str, dict[int, Ref]] = {type_: {} for type_ in types}
        instances: dict[tuple[str, int], list[str]] = defaultdict(list)
        for row in reading.ask("instances", which=among("type", found)) if found else ():
            instances[row["type"], reading.node(row)].append(required(row, "title", str))
        for (type_, node), titles in instances.items():
            if len(titles) == 1 and node != NONE:
                found[type_][node] = Ref(type_, titles[0])
        return found

    def _placed(self, copies: Copies, rows: np.ndarray) -> list[Placed]:
        resources = self._reading.resources.values
        held = zip(copies.node[rows].tolist(), copies.resource[rows].tolist(), strict=True)
        return [Placed(node, resources[code].ref) for node, code in held]


def _few(nodes: Codes) -> bool:
    return len(nodes) <= FEW_COPIES and len(distinct(nodes)) <= NODES_PER_QUERY


def _samples(kind: Codes, node: Codes, kinds: Sequence[Context]) -> Codes:
    """Two rows of each kind, and more where the copies' own tags could hide a second collector."""
    first, last = _ends(kind, node, len(kinds))
    on_node = codes(np.where([bool(each.hiding) for each in kinds], node[first], NONE))
    rows = codes(np.flatnonzero(on_node[kind] == node))
    by_kind = Index(kind[rows], rows)
    alike = (by_kind[each] for each in distinct(kind[rows]))
    spread = (each[np.linspace(0, len(each) - 1, _SPREAD, dtype=int)] for each in alike)
    return np.concatenate([first, last, *spread])


def _ends(kind: Codes, node: Codes, size: int) -> tuple[Codes, Codes]:
    """For each kind, a row on the first node that has one, and a row on the last."""
    first = np.full(size, np.iinfo(np.int64).max)
    last = np.full(size, -1, np.int64)
    for start in range(0, len(kind), CHUNK):
        part = slice(start, start + CHUNK)
        keys = node[part].astype(np.int64) << 32
        keys += np.arange(start, start + len(keys))
        np.minimum.at(first, kind[part], keys)
        np.maximum.at(last, kind[part], keys)
    return codes(first & 0xFFFFFFFF), codes(last & 0xFFFFFFFF)
