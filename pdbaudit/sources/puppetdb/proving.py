"""From inferred containers to known ones.

If a container has as many edges to copies of a type as its node holds, it holds them all. That
takes one row for the node, where reading the edges takes one for each copy.
"""

from collections.abc import Iterable, Set

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import CopyGroup
from pdbaudit.fleet.codes import Codes, Index, Mask, codes, distinct_pairs, marked
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.numbering import Numbering
from pdbaudit.sources.puppetdb.containment import CollectorFinder
from pdbaudit.sources.puppetdb.copies import MOST_CLASSES_CHECKED
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader
from pdbaudit.sources.puppetdb.edges import NODES_PER_QUERY, count_copies
from pdbaudit.sources.puppetdb.inheriting import largest_classes
from pdbaudit.sources.puppetdb.reading import batches


class ContainerProver:
    def __init__(self, downloader: CopyDownloader, finder: CollectorFinder, copies: Copies) -> None:
        self._reading, self._finder, self._copies = downloader.reading, finder, copies
        self._types: Numbering[str] = Numbering()
        self._type_of = codes(self._types.code(each.type) for each in downloader.taggings.values)

    def receipts(self, rows: Mask) -> frozenset[CopyGroup]:
        nodes, types = self._reading.nodes, self._types.values
        pairs = distinct_pairs(self._copies.node[rows], self._type_of[self._copies.tagging[rows]])
        return frozenset(CopyGroup(nodes[node].name, types[type_]) for node, type_ in pairs)

    def unusual(self, collected_in: Codes, is_inferred: Mask) -> list[CopyGroup]:
        """Where the supposed class includes more or fewer classes than on most nodes, rarest first.

        One that it includes gives copies its tag too, so a sample could have missed that one.
        """
        containers = self._finder.containers.values
        peers: dict[CopyGroup, int] = {}
        for code in largest_classes(collected_in[is_inferred], containers)[:MOST_CLASSES_CHECKED]:
            receipts = self.receipts(is_inferred & (collected_in == code))
            for group in sorted(self._by_classes_inside(containers[code], receipts), key=len)[:-1]:
                peers |= dict.fromkeys(group, len(group))
        return sorted(peers, key=peers.__getitem__)

    def _by_classes_inside(
        self, class_: Ref, receipts: Set[CopyGroup]
    ) -> Iterable[list[CopyGroup]]:
        rows = self._reading.ask("classes-by-node", pql.clause("tag = $tag", tag=class_.code_name))
        inside = {row.certname: row.count for row in rows}
        return grouped(sorted(receipts), lambda each: inside.get(each.certname)).values()

    def proven(self, collected_in: Codes, wanted: Set[CopyGroup]) -> Codes:
        """The same containers, with those of the wanted copies as the edges have them."""
        copies, found = self._copies, collected_in.copy()
        by_node = grouped(sorted(wanted), lambda each: self._reading.node_codes[each.certname])
        is_wanted = marked(codes(by_node), len(self._reading.nodes))
        rows = codes(np.flatnonzero(is_wanted[copies.node]))
        rows_on = Index(copies.node[rows], rows)
        for nodes in batches(list(by_node), NODES_PER_QUERY):
            types = {each.type for node in nodes for each in by_node[node]}
            counts, divided = count_copies(self._reading, nodes, types), []
            for node in nodes:
                for _, type_ in by_node[node]:
                    held = self._of_type(rows_on[node], type_)
                    if list(counts[node, type_].values()) == [len(held)]:
                        (container,) = counts[node, type_]
                        found[held] = self._finder.containers.code(container)
                    else:
                        divided.append(held)
            if divided:
                rows = np.concatenate(divided)
                found[rows] = self._finder.read(copies, rows)
        return found

    def _of_type(self, rows: Codes, type_: str) -> Codes:
        return codes(rows[self._type_of[self._copies.tagging[rows]] == self._types.codes[type_]])
