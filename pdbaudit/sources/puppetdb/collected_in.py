"""Finds the container (a class, define or node block) in which each copy was collected.

Only PuppetDB's `contains` edges say so, and they are slow to read. In a small fleet all are read.
In a large one:

1. A copy inherits its container's tags, so a few edges are read for each group of copies with the
   same tags. If they agree, the group's container is inferred. If not, all its edges are read.
2. A copy that inherited the tag of a class is in that class, unless something else on its node
   could have handed the tag on. That proves most inferred classes, with one short query for each.
3. Other inferred containers are proven or corrected by counting edges: all of them if few nodes
   are concerned, and otherwise those on unusual nodes. The rest stay marked as inferred.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set

import numpy as np

from pdbaudit.common.grouping import Numbering, grouped
from pdbaudit.fleet.catalogs import MOST_NODES_PROVEN, CopyGroup
from pdbaudit.fleet.codes import (
    NONE,
    Codes,
    Index,
    Mask,
    codes,
    distinct,
    distinct_pairs,
    marked,
    tally,
)
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref, may_wrap
from pdbaudit.sources.puppetdb import edges
from pdbaudit.sources.puppetdb.copies import (
    Copies,
    CopyDownloader,
    TagGroup,
    first_and_last_rows,
    own_tags,
)
from pdbaudit.sources.puppetdb.counting import correct_tags
from pdbaudit.sources.puppetdb.session import Session, all_of, among, batches

# A snapshot cannot ask later, so up to this many copies it proves every container.
MOST_PROVEN_FOR_A_SNAPSHOT = 1_000_000
# Where not all containers are proven, this many unusual cases are.
MOST_UNUSUAL = 200
# Each test of a collecting class costs a query, so only those that collect most are tested.
_MOST_CLASSES_TESTED = 5
MOST_PROVEN_BY_TAGS = 20
_EXTRA_SAMPLES = 16


def find_collected_in(
    downloader: CopyDownloader, copies: Copies, counted_types: Set[str], for_snapshot: bool
) -> "CollectedIn":
    """Return the container of each copy.

    The copies of `counted_types` were too many to download, and were worked out from counts (see
    `counting.py`). So their tags are known only from samples.
    """
    if not edges.are_few(copies.node):
        # The proof by tags will need the types, and they take a while to list.
        downloader.session.pool.submit(downloader.session.types)
    collected = CollectedIn(downloader, copies)

    # A copy in a class has that class's tag. Where tags were only sampled, count the copies that
    # lack it, and download again the nodes on which the sample turns out to be wrong.
    counted_tags: dict[str, set[str]] = {type_: set() for type_ in counted_types}
    if counted_types:
        types_and_tags = []
        for (type_, container), _ in collected.count_copies().most_common():
            if type_ in counted_types and container.type == "Class":
                types_and_tags.append((type_, container.code_name))
        del types_and_tags[_MOST_CLASSES_TESTED:]
        corrected = correct_tags(downloader, copies, types_and_tags)
        if corrected is not None:
            collected = CollectedIn(downloader, corrected)
        for type_, tag in types_and_tags:
            counted_tags[type_].add(tag)
    collected.prove_by_tags(counted_tags)

    nodes_to_prove = {copy_group.certname for copy_group in collected.inferred}
    is_quick = len(nodes_to_prove) <= MOST_NODES_PROVEN
    if is_quick or (for_snapshot and len(copies.node) <= MOST_PROVEN_FOR_A_SNAPSHOT):
        collected.prove(collected.inferred)
    else:
        collected.prove(set(collected.find_unusual()[:MOST_UNUSUAL]))
    return collected


class CollectedIn:
    """The container of each row of `copies`. Making it reads the edges, or a sample of them.

    Containers are proven by `CopyGroup`: all the copies of one type on one node.
    """

    def __init__(self, downloader: CopyDownloader, copies: Copies) -> None:
        self.downloader, self._session, self.copies = downloader, downloader.session, copies
        self.containers: Numbering[Ref] = Numbering()
        # For each row, a code in `containers`, or NONE if the copy has no edge.
        self.container: Codes = np.full(len(copies.node), NONE, np.int32)
        # The nodes and types whose containers are inferred, and not yet proven.
        self.inferred: frozenset[CopyGroup] = frozenset()
        self._types: Numbering[str] = Numbering()
        groups = downloader.tag_groups.values
        self._type_of_group = codes(self._types.code(group.type) for group in groups)

        is_sampled = not edges.are_few(copies.node)
        has_edges = self._infer_from_samples() if is_sampled else True
        # The rows whose container rests on a sample, and on no proof by tags.
        self._was_inferred: Mask = self.container != NONE
        if not has_edges:
            return
        self.inferred = self._copy_groups(self._was_inferred)
        unknown_rows = codes(np.flatnonzero(~self._was_inferred))
        rows_by_node = Index(copies.node[unknown_rows], unknown_rows)
        for nodes in batches(distinct(copies.node[unknown_rows]), edges.NODES_PER_QUERY):
            rows = np.concatenate([rows_by_node[node] for node in nodes])
            self.container[rows] = self._read_edges(rows)

    def count_copies(self) -> Counter[tuple[str, Ref]]:
        """Return about how many copies of each type each container holds in the whole fleet.

        A group of tags that spans several containers counts in full for each.
        """
        groups = self.downloader.tag_groups.values
        sizes = tally(self.copies.tag_group, len(groups))
        counts: Counter[tuple[str, Ref]] = Counter()
        for group, container in distinct_pairs(self.copies.tag_group, self.container):
            if container != NONE:
                counts[groups[group].type, self.containers.values[container]] += int(sizes[group])
        return counts

    def find_unusual(self) -> list[CopyGroup]:
        """Return where an inferred class includes more or fewer classes than usual, rarest first.

        An included class hands on the same tag, so it may be a collector that the sample missed.
        """
        rarity: dict[CopyGroup, int] = {}
        for code, class_ in self._inferred_classes()[:_MOST_CLASSES_TESTED]:
            tagged = pql.clause("tag = $tag", tag=class_.code_name)
            rows = self._session.ask("classes-by-node", tagged)
            class_counts = {row.certname: row.count for row in rows}
            by_class_count = defaultdict(list)
            in_class = self._copy_groups(self._was_inferred & (self.container == code))
            for copy_group in sorted(in_class):
                by_class_count[class_counts.get(copy_group.certname)].append(copy_group)
            # The commonest count is the usual case.
            for alike in sorted(by_class_count.values(), key=len)[:-1]:
                rarity |= dict.fromkeys(alike, len(alike))
        return sorted(rarity, key=lambda copy_group: rarity[copy_group])

    def prove_by_tags(self, counted_tags: dict[str, set[str]]) -> None:
        """Stop marking as inferred the classes that the copies' tags leave no doubt about.

        `counted_tags` has each type whose copies' tags were only sampled, with the tags that have
        since been counted on all of them.
        """
        session, copies = self._session, self.copies
        proven, doubtful = np.zeros(len(copies.node), np.bool_), {}
        for code, class_ in self._inferred_classes()[:MOST_PROVEN_BY_TAGS]:
            rows = (self.container == code) & self._known_to_have(class_.code_name, counted_tags)
            if rows.any():
                proven |= rows
                tags = self._all_tags(copies.where(rows), counted_tags.keys())
                doubtful[code] = session.pool.submit(_find_other_carriers, session, class_, tags)
        for code, nodes in doubtful.items():
            proven &= (self.container != code) | ~nodes.result()[copies.node]
        if doubtful:
            self._was_inferred &= ~proven
            self.inferred = self._copy_groups(self._was_inferred)

    def _known_to_have(self, tag: str, counted_tags: dict[str, set[str]]) -> Mask:
        """Return the rows of which it was read, or counted, that they inherited the tag."""
        by_group, copies = [], self.copies
        for group in self.downloader.tag_groups.values:
            # A resource has the tags of its own type wherever it is.
            type_tags = (group.type.lower(), *group.type.lower().split("::"))
            by_group.append(tag in group.inherited and tag not in type_tags)
        known: Mask = np.array(by_group)[copies.tag_group]
        for type_, tags in counted_tags.items():
            unknown = self.downloader.is_of_type(copies, type_)
            if tag in tags:
                # A count says how many of a node's copies lack the tag, but not which.
                some_lack_it = marked(copies.node[unknown & ~known], len(self._session.nodes))
                unknown &= some_lack_it[copies.node]
            known &= ~unknown
        return known

    def _all_tags(self, copies: Copies, counted_types: Set[str]) -> set[str] | None:
        """Return every tag that the copies have, or None if some were not read."""
        # A copy collected at top scope is in Class[main] but lacks that tag, so it is added here.
        tags = {"main"}
        for code in distinct(copies.tag_group):
            group = self.downloader.tag_groups.values[code]
            if group.type in counted_types:
                return None
            tags |= group.inherited
        for code in distinct(copies.resource):
            tags |= own_tags(self.downloader.resources.values[code])
        return tags

    def _inferred_classes(self) -> list[tuple[int, Ref]]:
        """Return each class that copies are inferred to be in, with its code, largest first."""
        sizes = tally(self.container[self._was_inferred], len(self.containers.values))
        classes = []
        for code, container in enumerate(self.containers.values):
            if sizes[code] and container.type == "Class":
                classes.append((code, container))
        return sorted(classes, key=lambda entry: -sizes[entry[0]])

    def prove(self, wanted: Set[CopyGroup]) -> bool:
        """Take the containers of these nodes and types from the edges. Return whether any changed.

        A container with as many edges to a type as its node has copies holds them all. Counting
        takes one row for the node, where reading the edges takes one for each copy.
        """
        if not wanted:
            return False
        session, copies = self._session, self.copies
        by_node = grouped(
            sorted(wanted), lambda copy_group: session.node_codes[copy_group.certname]
        )
        edge_counts = []
        for nodes in batches(list(by_node), edges.NODES_PER_QUERY):
            types: set[str] = set()
            for node in nodes:
                types.update(copy_group.type for copy_group in by_node[node])
            counting = session.pool.submit(edges.count_edges_to_copies, session, nodes, types)
            edge_counts.append((nodes, counting))

        wanted_rows = codes(np.flatnonzero(marked(codes(by_node), len(session.nodes))[copies.node]))
        rows_by_node = Index(copies.node[wanted_rows], wanted_rows)
        # Catalogs that were returned earlier share the old array.
        proven = self.container.copy()
        for nodes, counting in edge_counts:
            divided = []  # the rows that several containers share
            for node in nodes:
                node_rows = rows_by_node[node]
                row_types = self._type_of_group[copies.tag_group[node_rows]]
                for copy_group in by_node[node]:
                    rows = node_rows[row_types == self._types.codes[copy_group.type]]
                    counts = counting.result()[node, copy_group.type]
                    if list(counts.values()) == [len(rows)]:
                        proven[rows] = self.containers.code(next(iter(counts)))
                    else:
                        divided.append(rows)
            if divided:
                rows = np.concatenate(divided)
                proven[rows] = self._read_edges(rows)
        is_changed = bool((proven != self.container).any())
        self.container, self.inferred = proven, self.inferred - wanted
        return is_changed

    def _copy_groups(self, rows: Mask) -> frozenset[CopyGroup]:
        """Return each node and type that occurs in these rows."""
        nodes, types = self._session.nodes, self._types.values
        row_types = self._type_of_group[self.copies.tag_group[rows]]
        pairs = distinct_pairs(self.copies.node[rows], row_types)
        return frozenset(CopyGroup(nodes[node].name, types[type_]) for node, type_ in pairs)

    def _read_edges(self, rows: Codes) -> Codes:
        """Return the container of each of these rows, or NONE for one that has no edge."""
        wanted = self.downloader.node_resources(self.copies.where(rows))
        parents = edges.read_parents(self._session, wanted)
        container_codes = []
        for node, ref in wanted:
            container = parents[node].collected_in(ref)
            container_codes.append(self.containers.code(container) if container else NONE)
        return codes(container_codes)

    def _infer_from_samples(self) -> bool:
        """Fill in `container` where a group's samples agree. Return whether any has an edge."""
        copies = self.copies
        groups, group_of_row = self._merge_tag_groups()
        rows = _choose_samples(groups, group_of_row, copies.node)
        sampled: dict[int, set[Ref]] = defaultdict(set)
        for group, code in distinct_pairs(group_of_row[rows], self._read_edges(rows)):
            if code != NONE:
                sampled[group].add(self.containers.values[code])

        class_of_group = np.full(len(groups), NONE, np.int32)
        groups_by_define: dict[str, list[int]] = defaultdict(list)
        for group, containers in sorted(sampled.items()):
            first = min(containers)
            if first.type == "Class" and len(containers) == 1:
                class_of_group[group] = self.containers.code(first)
            elif first.type != "Class" and first.type == max(containers).type:
                groups_by_define[first.type].append(group)
        self.container = class_of_group[group_of_row]

        # A define or node block has another title on each node. Where it has only one, that is it.
        for type_, instances in edges.read_only_instances(self._session, groups_by_define).items():
            instance_of_node = np.full(len(self._session.nodes), NONE, np.int32)
            for node, instance in instances.items():
                instance_of_node[node] = self.containers.code(instance)
            is_inside = marked(codes(groups_by_define[type_]), len(groups))[group_of_row]
            self.container[is_inside] = instance_of_node[copies.node[is_inside]]
        return bool(sampled)

    def _merge_tag_groups(self) -> tuple[list[TagGroup], Codes]:
        """Return the groups that need samples of their own, and the position of each row's group.

        If there are many groups, the tags that name no class or define are ignored.
        """
        originals, used = self.downloader.tag_groups.values, distinct(self.copies.tag_group)
        merged: Numbering[TagGroup] = Numbering()
        merged_code = np.full(len(originals), NONE, np.int32)
        for code in used:
            group = originals[code]
            if len(used) > edges.MOST_SAMPLES:
                group = group._replace(inherited=group.inherited & self._session.code_names)
            merged_code[code] = merged.code(group)
        return merged.values, merged_code[self.copies.tag_group]


def _choose_samples(groups: Sequence[TagGroup], group_of_row: Codes, node_of_row: Codes) -> Codes:
    """Return two rows of each group, and more where a copy's own tags could hide a collector."""
    first, last = first_and_last_rows(group_of_row, node_of_row)
    samples = [first, last]
    # The extra samples of an ambiguous group are spread over its rows on its first node.
    is_ambiguous = [bool(group.ambiguous) for group in groups]
    extra_node = codes(np.where(is_ambiguous, node_of_row[first], NONE))
    candidates = codes(np.flatnonzero(extra_node[group_of_row] == node_of_row))
    candidates_by_group = Index(group_of_row[candidates], candidates)
    for group in distinct(group_of_row[candidates]):
        rows = candidates_by_group[group]
        samples.append(rows[np.linspace(0, len(rows) - 1, _EXTRA_SAMPLES, dtype=int)])
    return np.concatenate(samples)


def _find_other_carriers(session: Session, class_: Ref, tags: set[str] | None) -> Mask:
    """Return the nodes where another container has the class's tag, and could hold the copies.

    A container cannot hold them if its own name is not among their `tags`.
    """

    def may_hold(name: str) -> bool:
        return tags is None or session.without_host_tags([name.lower()]) <= tags

    defines = [type_ for type_ in session.types() if may_wrap(type_) and may_hold(type_)]
    other_classes = pql.clause("title != $title", title=class_.title)
    if tags is not None:
        titles = [title for title in session.class_titles if may_hold(title)]
        other_classes = all_of(other_classes, among("title", titles))
    carriers = pql.clause(
        'tag = $tag and type in $types and (type != "Class" or ($others))',
        tag=class_.code_name,
        types=["Class", "Node", *sorted(defines)],
        others=other_classes,
    )
    nodes = [node for node, _ in session.ask_by_node("tag-carriers", carriers)]
    return marked(codes(nodes), len(session.nodes))
