"""`contains` edges, PuppetDB's slowest answer: only ever asked of a few nodes at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Reading, all_of, among, batches, titled
from pdbaudit.sources.records import required

NODES_PER_QUERY = 50


class Placed(NamedTuple):
    node: int
    ref: Ref


class Edges:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.saw_any = False

    def parents(self, wanted: Iterable[Placed]) -> dict[Placed, set[Ref]]:
        asked, found = set(wanted), defaultdict(set)
        for node, outer, inner in self._ask(asked, "target"):
            if Placed(node, inner) in asked:
                found[Placed(node, inner)].add(outer)
        return dict(found)

    def children(self, wanted: Iterable[Placed]) -> dict[Placed, set[Ref]]:
        """A class that a define includes is not part of it."""
        asked, found = set(wanted), defaultdict(set)
        for node, outer, inner in self._ask(asked, "source"):
            if Placed(node, outer) in asked and inner.type != "Class":
                found[Placed(node, outer)].add(inner)
        return dict(found)

    def _ask(self, wanted: Iterable[Placed], end: str) -> Iterator[tuple[int, Ref, Ref]]:
        """Edges that have these resources at this end, and some more of the same nodes."""
        reading = self.reading
        by_node: dict[int, set[Ref]] = defaultdict(set)
        for node, ref in wanted:
            by_node[node].add(ref)
        for nodes in batches(sorted(by_node), NODES_PER_QUERY):
            refs = {ref for node in nodes for ref in by_node[node]}
            titles = {ref.title for ref in refs}
            # On one node, parsing a list of titles costs more than the edges that it leaves out.
            narrows = len(titles) <= min(LONGEST_LIST, 20 * len(nodes))
            which = all_of(
                among(f"{end}_type", (ref.type for ref in refs)),
                titled(f"{end}_title", titles) if narrows else None,
            )
            for row in reading.ask("edges", nodes=reading.certnames(nodes), which=which):
                self.saw_any = True
                yield (
                    reading.node(row),
                    Ref(required(row, "source_type", str), required(row, "source_title", str)),
                    Ref(required(row, "target_type", str), required(row, "target_title", str)),
                )
