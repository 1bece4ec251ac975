"""`contains` edges, PuppetDB's slowest answer: only ever asked of a few nodes at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from pdbaudit.fleet.classifier import ROLE_CLAUSES, Containment
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref, may_wrap
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Reading, all_of, among, batches
from pdbaudit.sources.puppetdb.rows import Row

NODES_PER_QUERY = 50

ContainmentByNode = defaultdict[int, Containment]
NodeResource = tuple[int, Ref]


def parents(reading: Reading, wanted: Iterable[NodeResource]) -> ContainmentByNode:
    return _follow(reading, wanted, "target", goes_on=lambda type_: False)


def ancestors(reading: Reading, wanted: Iterable[NodeResource]) -> ContainmentByNode:
    return _follow(reading, wanted, "target", goes_on=lambda type_: type_ != "Stage")


def descendants(reading: Reading, wanted: Iterable[NodeResource]) -> ContainmentByNode:
    return _follow(reading, wanted, "source", goes_on=may_wrap)


def count_copies(
    reading: Reading, nodes: Collection[int], types: Collection[str]
) -> dict[tuple[int, str], Counter[Ref]]:
    """By node and type, how many copies each container holds."""
    # Naming the containers too would make PostgreSQL choose a plan that is ten times slower.
    is_copy = pql.clause(
        "[certname, target_type, target_title] in resources[certname, type, title] { $which }",
        which=all_of(ROLE_CLAUSES["is_copy"], among("type", types), reading.on(nodes)),
    )
    counts: dict[tuple[int, str], Counter[Ref]] = defaultdict(Counter)
    for node, row in reading.ask_by_node("copies-by-container", reading.on(nodes), is_copy):
        counts[node, row.target_type][Ref(row.source_type, row.source_title)] = row.count
    return counts


def _follow(
    reading: Reading, wanted: Iterable[NodeResource], end: str, goes_on: Callable[[str], bool]
) -> ContainmentByNode:
    """The edges with these resources at this end, then with those at their other ends."""
    found: ContainmentByNode = defaultdict(Containment)
    level, asked = set(wanted), set()
    while level:
        asked |= level
        next_level = set()
        for node, row in _ask(reading, level, end):
            reading.saw_edges = True
            outer = Ref(row.source_type, row.source_title)
            inner = Ref(row.target_type, row.target_title)
            near, far = (inner, outer) if end == "target" else (outer, inner)
            if (node, near) not in level:
                continue
            found[node].add(outer, inner)
            if goes_on(far.type):
                next_level.add((node, far))
        level = next_level - asked
    return found


def _ask(reading: Reading, wanted: set[NodeResource], end: str) -> Iterator[tuple[int, Row]]:
    """Edges that have these resources at this end, and some more of the same nodes."""
    by_node: dict[int, set[Ref]] = defaultdict(set)
    for node, ref in wanted:
        by_node[node].add(ref)
    for nodes in batches(sorted(by_node), NODES_PER_QUERY):
        refs = set().union(*map(by_node.__getitem__, nodes))
        filters = [reading.on(nodes), among(f"{end}_type", {ref.type for ref in refs})]
        titles = {ref.title for ref in refs}
        # On one node, parsing a list of titles costs more than the edges that it leaves out.
        if len(titles) <= min(LONGEST_LIST, 20 * len(nodes)) and all(map(pql.fits, titles)):
            filters.append(among(f"{end}_title", titles))
        yield from reading.ask_by_node("edges", *filters)
