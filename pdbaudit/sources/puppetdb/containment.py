"""What contains each export and each copy.

Only edges say so. But a resource inherits its container's tags, so in a large fleet the edges of
two resources speak for all with like tags. Where the two disagree, every edge is read.
What is so inferred of copies, `inheriting.py` can prove, and `proving.py` prove or correct.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from pdbaudit.fleet.catalogs import StoredExport
from pdbaudit.fleet.codes import NONE, Codes, Index, Mask, codes, distinct, distinct_pairs
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.numbering import Numbering
from pdbaudit.sources.puppetdb.downloading import (
    Copies,
    CopyDownloader,
    Tagging,
    first_and_last,
    own_tags,
)
from pdbaudit.sources.puppetdb.edges import NODES_PER_QUERY, ancestors, parents
from pdbaudit.sources.puppetdb.reading import Reading, among, batches

# Up to this many copies or exports, on nodes that one query can name, each one's edge is read.
FEW_COPIES = 3000
# Titles of defines are tags too. Past this many samples, it pays to ask which tags name code.
MOST_SAMPLES = 25
_EXTRA_SAMPLES = 16


def code_around(
    reading: Reading, exports: Sequence[StoredExport]
) -> dict[StoredExport, tuple[str, ...]]:
    if _few(codes(export.node for export in exports)):
        return _code_around_each(reading, exports)
    groups = _exported_alike(reading, exports)
    samples: list[StoredExport] = []
    for group in groups:
        samples += group[0], group[-1]
    found = _code_around_each(reading, samples)
    unsure, in_node_blocks = [], []
    for group in groups:
        around = found[group[0]]
        if around and around[0].startswith("node "):
            in_node_blocks += group[1:]
        elif found[group[-1]] != around:
            unsure += group[1:-1]
        else:
            found |= dict.fromkeys(group, around)
    # One block can have several names, and each node has the one that it matched.
    blocks = _only_instances(reading, ["Node"] if in_node_blocks else [])["Node"]
    for export in in_node_blocks:
        if block := blocks.get(export.node):
            found[export] = block.code_name, "main"
        else:
            unsure.append(export)
    return found | _code_around_each(reading, unsure)


def _code_around_each(
    reading: Reading, exports: Sequence[StoredExport]
) -> dict[StoredExport, tuple[str, ...]]:
    above = ancestors(reading, [(export.node, export.ref) for export in exports])
    return {export: above[export.node].code_around(export.ref) for export in exports}


def _exported_alike(reading: Reading, exports: Sequence[StoredExport]) -> list[list[StoredExport]]:
    """The exports of each declaration, grouped by the classes and defines in their tags."""
    groups: dict[tuple[object, frozenset[str]], list[StoredExport]] = defaultdict(list)
    for export in sorted(exports, key=lambda each: (each.node, each.title)):
        tags = reading.without_hosts(export.tags - (own_tags(export) - reading.classes))
        groups[(export.type, export.file, export.line), tags].append(export)
    if len(groups) <= MOST_SAMPLES:
        return list(groups.values())
    merged: dict[object, list[StoredExport]] = defaultdict(list)
    for (declaration, tags), members in groups.items():
        merged[declaration, tags & reading.code_names] += members
    return list(merged.values())


class CollectorFinder:
    def __init__(self, downloader: CopyDownloader) -> None:
        self._downloader, self._reading = downloader, downloader.reading
        self.containers: Numbering[Ref] = Numbering()

    def collected_in(self, copies: Copies) -> tuple[Codes, Mask]:
        """The code of the container that collected each copy, and whether that is inferred."""
        size = len(copies.node)
        found = np.full(size, NONE, np.int32) if _few(copies.node) else self._inferred(copies)
        if found is None:
            # No sample has an edge, so this server stores none.
            return np.full(size, NONE, np.int32), np.zeros(size, np.bool_)
        is_inferred = found != NONE
        unsure = codes(np.flatnonzero(~is_inferred))
        unsure_on = Index(copies.node[unsure], unsure)
        for nodes in batches(distinct(copies.node[unsure]), NODES_PER_QUERY):
            rows = np.concatenate([unsure_on[node] for node in nodes])
            found[rows] = self.read(copies, rows)
        return found, is_inferred

    def read(self, copies: Copies, rows: Codes) -> Codes:
        """The container of each of these rows, or NONE if it has no edge."""
        located = self._downloader.located(copies.where(rows))
        above = parents(self._reading, located)
        found = (above[node].collected_in(ref) for node, ref in located)
        return codes(self.containers.code(each) if each else NONE for each in found)

    def _inferred(self, copies: Copies) -> Codes | None:
        """The containers that a few copies of each tagging show; NONE where they disagree."""
        taggings, group = self._grouped(copies)
        sampled: dict[int, set[Ref]] = defaultdict(set)
        rows = _samples(group, copies.node, taggings)
        for number, code in distinct_pairs(group[rows], self.read(copies, rows)):
            if code != NONE:
                sampled[number].add(self.containers.values[code])
        if not sampled:
            return None
        by_group = np.full(len(taggings), NONE, np.int32)
        groups_in_define: dict[str, list[int]] = defaultdict(list)
        for number, containers in sorted(sampled.items()):
            first = min(containers)
            if first.type == "Class" and len(containers) == 1:
                by_group[number] = self.containers.code(first)
            elif first.type != "Class" and first.type == max(containers).type:
                groups_in_define[first.type].append(number)
        found: Codes = by_group[group]
        for type_, instances in _only_instances(self._reading, groups_in_define).items():
            by_node = np.full(len(self._reading.nodes), NONE, np.int32)
            by_node[list(instances)] = list(map(self.containers.code, instances.values()))
            inside = np.isin(np.arange(len(taggings)), groups_in_define[type_])[group]
            found[inside] = by_node[copies.node[inside]]
        return found

    def _grouped(self, copies: Copies) -> tuple[list[Tagging], Codes]:
        """The taggings that need samples of their own, and which of them each copy has."""
        taggings, used = self._downloader.taggings.values, distinct(copies.tagging)
        groups: Numbering[Tagging] = Numbering()
        group_of = np.full(len(taggings), NONE, np.int32)
        for code in used:
            tagging = taggings[code]
            if len(used) > MOST_SAMPLES:
                tagging = tagging._replace(inherited=tagging.inherited & self._reading.code_names)
            group_of[code] = groups.code(tagging)
        return groups.values, group_of[copies.tagging]


def _only_instances(reading: Reading, types: Collection[str]) -> dict[str, dict[int, Ref]]:
    """By define and node, the instance where the node has just one."""
    found: dict[str, dict[int, Ref]] = defaultdict(dict)
    if not types:
        return found
    titles: dict[tuple[str, int], list[str]] = defaultdict(list)
    for node, row in reading.ask_by_node("instances", among("type", types)):
        titles[row.type, node].append(row.title)
    for (type_, node), (title, *others) in titles.items():
        if not others:
            found[type_][node] = Ref(type_, title)
    return found


def _few(nodes: Codes) -> bool:
    return len(nodes) <= FEW_COPIES and len(distinct(nodes)) <= NODES_PER_QUERY


def _samples(group: Codes, node: Codes, taggings: Sequence[Tagging]) -> Codes:
    """Two rows of each group, and more where the copies' own tags could hide a second collector."""
    first, last = first_and_last(group, node)
    is_ambiguous = [bool(tagging.ambiguous) for tagging in taggings]
    sampled_node = codes(np.where(is_ambiguous, node[first], NONE))
    rows = codes(np.flatnonzero(sampled_node[group] == node))
    rows_of = Index(group[rows], rows)
    samples = [first, last]
    for number in distinct(group[rows]):
        alike = rows_of[number]
        samples.append(alike[np.linspace(0, len(alike) - 1, _EXTRA_SAMPLES, dtype=int)])
    return np.concatenate(samples)
