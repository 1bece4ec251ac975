"""Reads edges, which show the code around an export, what a define declares, and relationships.

Edges are PuppetDB's slowest answer, so each query names a few nodes. In a large fleet, the edges
of two similar resources stand for all of them; if the two disagree, all are read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import StoredExport
from pdbaudit.fleet.classifier import ROLE_CLAUSES, Containment, Expansions, add_expansion
from pdbaudit.fleet.codes import Codes, codes, distinct, marked
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import FRAGMENT, Ref, may_wrap
from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.puppetdb.copies import (
    Copies,
    CopyDownloader,
    NodeResource,
    first_and_last_rows,
    own_tags,
)
from pdbaudit.sources.puppetdb.session import (
    LONGEST_LIST,
    Filter,
    Session,
    all_of,
    among,
    ask,
    batches,
)

NODES_PER_QUERY = 50
# Up to this many resources, on nodes that one query can name, each one's edge is read.
FEW_RESOURCES = 3000
# Titles of defines are tags too. Past this many groups, it pays to ask which tags name code.
MOST_SAMPLES = 25

EdgesByNode = defaultdict[int, Containment]
_CodeAround = dict[StoredExport, tuple[str, ...]]


def are_few(node_of_each: Codes) -> bool:
    """Return whether the resources on these nodes are few enough to read all their edges."""
    return len(node_of_each) <= FEW_RESOURCES and len(distinct(node_of_each)) <= NODES_PER_QUERY


def read_code_around(session: Session, exports: Sequence[StoredExport]) -> _CodeAround:
    """Return the classes, defines and node block around each export, innermost first."""
    if are_few(codes(export.node for export in exports)):
        return _read_code_around_each(session, exports)
    groups = _group_by_declaration_and_tags(session, exports)
    samples: list[StoredExport] = []
    for group in groups:
        samples += [group[0], group[-1]]
    code_around = _read_code_around_each(session, samples)

    unknown, in_node_blocks = [], []
    for group in groups:
        around_first = code_around[group[0]]
        if around_first and around_first[0].startswith("node "):
            in_node_blocks += group[1:]
        elif code_around[group[-1]] == around_first:
            code_around |= dict.fromkeys(group, around_first)
        else:
            unknown += group[1:-1]
    # One node block can have several names, and each node has the one that it matched.
    blocks = read_only_instances(session, ["Node"])["Node"] if in_node_blocks else {}
    for export in in_node_blocks:
        if export.node in blocks:
            code_around[export] = blocks[export.node].code_name, "main"
        else:
            unknown.append(export)
    return code_around | _read_code_around_each(session, unknown)


def _read_code_around_each(session: Session, exports: Sequence[StoredExport]) -> _CodeAround:
    wanted = [(export.node, export.ref) for export in exports]
    ancestors = _follow_edges(session, wanted, "target", goes_on=lambda type_: type_ != "Stage")
    return {export: ancestors[export.node].code_around(export.ref) for export in exports}


def _group_by_declaration_and_tags(
    session: Session, exports: Sequence[StoredExport]
) -> list[list[StoredExport]]:
    """Group the exports that come from one line of code and inherited the same tags."""
    groups: dict[tuple[object, frozenset[str]], list[StoredExport]] = defaultdict(list)
    for export in sorted(exports, key=lambda export: (export.node, export.title)):
        tags = session.without_host_tags(export.tags - (own_tags(export) - session.classes))
        groups[(export.type, export.file, export.line), tags].append(export)
    if len(groups) <= MOST_SAMPLES:
        return list(groups.values())
    merged: dict[object, list[StoredExport]] = defaultdict(list)
    for (declaration, tags), members in groups.items():
        merged[declaration, tags & session.code_names] += members
    return list(merged.values())


def read_only_instances(session: Session, types: Collection[str]) -> dict[str, dict[int, Ref]]:
    """Return by type and node the instance of a define or node block, if the node has just one."""
    titles: dict[tuple[str, int], list[str]] = defaultdict(list)
    if types:
        for node, row in session.ask_by_node("instances", among("type", types)):
            titles[row.type, node].append(row.title)
    instances: dict[str, dict[int, Ref]] = defaultdict(dict)
    for (type_, node), its_titles in titles.items():
        if len(its_titles) == 1:
            instances[type_][node] = Ref(type_, its_titles[0])
    return instances


def read_inner_fragments(
    session: Session, exports: Sequence[StoredExport], node_filter: Filter
) -> dict[int, set[str]]:
    """Return by node the titles of the Concat::Fragments that it both exports and applies."""
    titles: dict[int, set[str]] = defaultdict(set)
    if any(export.type == FRAGMENT for export in exports):
        for node, row in session.ask_by_node("applied-fragments", node_filter):
            titles[node].add(row.title)
    return titles


def read_expansions(
    downloader: CopyDownloader, exports: Sequence[StoredExport], copies: Copies, node_filter: Filter
) -> tuple[Expansions, EdgesByNode]:
    """Return what each exported define declares, and the edges below exports on their exporters.

    The exporter and two receivers are read. If they differ, the define names its resources after
    the node, and so every receiver is read.
    """
    session, resources = downloader.session, downloader.resources.values
    defines = [code for code in distinct(copies.resource) if may_wrap(resources[code].type)]
    define_copies = copies.where(marked(codes(defines), len(resources))[copies.resource])
    samples = _find_applied_defines(session, exports, node_filter)
    for rows in first_and_last_rows(define_copies.resource, define_copies.node):
        samples.update(downloader.node_resources(define_copies.where(rows)))
    below_samples = _follow_edges(session, samples, "source", goes_on=may_wrap)

    expansions: Expansions = {}
    first_seen: dict[Ref, Expansions] = {}
    varying_types = set()
    for node, define in samples:
        expansion = below_samples[node].expansion(define)
        add_expansion(expansions, expansion)
        if expansion and first_seen.setdefault(define, expansion) != expansion:
            varying_types.add(define.type)

    varying = [code for code in defines if resources[code].type in varying_types]
    is_varying = marked(codes(varying), len(resources))[define_copies.resource]
    others = set(downloader.node_resources(define_copies.where(is_varying))) - samples
    below_others = _follow_edges(session, others, "source", goes_on=may_wrap)
    for node, define in others:
        add_expansion(expansions, below_others[node].expansion(define))
    return expansions, below_samples


def _find_applied_defines(
    session: Session, exports: Sequence[StoredExport], node_filter: Filter
) -> set[NodeResource]:
    """Return the exported defines that their exporter may apply: something there has their tag."""
    applied: set[NodeResource] = set()
    for type_, of_type in grouped(exports, lambda export: export.type).items():
        if not may_wrap(type_):
            continue
        inside = pql.clause("tag = $name and type != $type", name=type_.lower(), type=type_)
        nodes = {node for node, _ in session.ask_by_node("expanding-nodes", inside, node_filter)}
        applied.update((export.node, export.ref) for export in of_type if export.node in nodes)
    return applied


def read_parents(session: Session, wanted: Iterable[NodeResource]) -> EdgesByNode:
    """Return the edges from their containers to these resources."""
    return _follow_edges(session, wanted, "target", goes_on=lambda type_: False)


def count_edges_to_copies(
    session: Session, nodes: Collection[int], types: Collection[str]
) -> dict[tuple[int, str], Counter[Ref]]:
    """Return by node and type how many copies each container holds."""
    on_nodes = session.on_nodes(nodes)
    # Naming the containers too would make PostgreSQL choose a plan that is ten times slower.
    leads_to_a_copy = pql.clause(
        "[certname, target_type, target_title] in resources[certname, type, title] { $which }",
        which=all_of(ROLE_CLAUSES["is_copy"], among("type", types), on_nodes),
    )
    counts: dict[tuple[int, str], Counter[Ref]] = defaultdict(Counter)
    for node, row in session.ask_by_node("copies-by-container", on_nodes, leads_to_a_copy):
        counts[node, row.target_type][Ref(row.source_type, row.source_title)] = row.count
    return counts


def _follow_edges(
    session: Session, start: Iterable[NodeResource], end: str, goes_on: Callable[[str], bool]
) -> EdgesByNode:
    """Return the edges that have these resources at this end: "target" goes up, "source" down.

    It goes on from each resource at the other end whose type `goes_on` accepts.
    """
    edges: EdgesByNode = defaultdict(Containment)
    level, asked = set(start), set()
    while level:
        asked |= level
        next_level = set()
        for node, outer, inner in _ask_containment(session, level, end):
            session.saw_edges = True
            near, far = (inner, outer) if end == "target" else (outer, inner)
            if (node, near) not in level:
                continue
            edges[node].add(outer, inner)
            if goes_on(far.type):
                next_level.add((node, far))
        level = next_level - asked
    return edges


def _ask_containment(
    session: Session, wanted: set[NodeResource], end: str
) -> Iterator[tuple[int, Ref, Ref]]:
    """Yield the node and both ends of each edge with a wanted resource at `end`, and a few more."""
    refs_by_node: dict[str, set[Ref]] = defaultdict(set)
    for node, ref in wanted:
        refs_by_node[session.nodes[node].name].add(ref)
    # On one node, parsing a long list of titles costs more than the edges that it leaves out.
    for which in _filters_for_edges(refs_by_node, end, titles_per_node=20):
        for node, row in session.ask_by_node("edges", which):
            outer = Ref(row.source_type, row.source_title)
            yield node, outer, Ref(row.target_type, row.target_title)


def read_relationship_edges(
    client: PuppetDB, wanted: Mapping[str, Set[Ref]]
) -> Iterator[tuple[str, Ref, str, Ref]]:
    """Yield the edges, other than `contains`, of these resources by certname, and a few more."""
    for end in ("source", "target"):
        for which in _filters_for_edges(wanted, end, titles_per_node=LONGEST_LIST):
            for row in ask(client, "relationships", which):
                first = Ref(row.source_type, row.source_title)
                yield row.certname, first, row.relationship, Ref(row.target_type, row.target_title)


def _filters_for_edges(
    wanted: Mapping[str, Set[Ref]], end: str, titles_per_node: int
) -> Iterator[Filter]:
    """Yield a filter for each batch of certnames, which passes the edges of their resources."""
    for certnames in batches(sorted(wanted), NODES_PER_QUERY):
        refs: set[Ref] = set()
        for certname in certnames:
            refs.update(wanted[certname])
        filters = [among("certname", certnames), among(f"{end}_type", {ref.type for ref in refs})]
        titles = {ref.title for ref in refs}
        is_short = len(titles) <= min(LONGEST_LIST, titles_per_node * len(certnames))
        if is_short and all(pql.fits(title) for title in titles):
            filters.append(among(f"{end}_title", titles))
        yield all_of(*filters)
