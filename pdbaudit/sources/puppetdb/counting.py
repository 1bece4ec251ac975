"""Finds which node holds which copy, from counts where that is cheaper than a download.

When many nodes exchange a type all-to-all, PostgreSQL counts its copies by node and by hash:

1. Nodes that hold clearly fewer copies than their environment's other nodes are downloaded.
2. A copy that is on as many of the other nodes as could hold it must be on all of them.
3. The remaining copies, which some node lacks, are downloaded.
4. The result must match every node's count. If not, the whole type is downloaded.

So who holds what is exact. Only the tags of the counted copies come from a sample.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from statistics import median_high

import numpy as np

from pdbaudit.fleet.codes import NONE, Codes, codes, distinct_pairs, marked, tally
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.copies import Copies, CopyDownloader
from pdbaudit.sources.puppetdb.session import (
    LONGEST_LIST,
    AnswerRow,
    Filter,
    Session,
    among,
    batches,
)

# With fewer copies of a type than this, counting them saves nothing.
WORTH_COUNTING = 50_000
# Nothing beats a plain download unless an export has about this many receivers.
WIDELY_SHARED = 8
# Past so many irregular nodes or copies, or this share of the rows, a download is as quick.
_MOST_EXCEPTIONS = 5 * LONGEST_LIST
_LARGEST_SHARE = 0.2

CountsByType = dict[str, Counter[int]]  # by type and node
_NodesByEnvironment = dict[str | None, set[int]]
_CountsByHash = dict[str, Counter[str | None]]  # by hash and environment


def count_by_node(session: Session, which: Filter) -> CountsByType:
    """Return how many copies of each type each active node holds. NONE stands for new nodes."""
    counts: CountsByType = defaultdict(Counter)
    for row in session.ask("copies-by-node", which):
        node = session.node_codes.get(row.certname, NONE)
        if node == NONE or session.nodes[node].active:
            counts[row.type][node] += row.count
    return counts


def read_copies(
    downloader: CopyDownloader,
    types: set[str] | None,
    node_filter: Filter,
    counts: Future[CountsByType] | None,
) -> tuple[Copies, set[str]]:
    """Return the copies of these types (None is all), and the types that were read from counts.

    `counts` is `count_by_node` of these types, if the caller has started it already.
    """
    session = downloader.session
    if types == set():
        return Copies(), set()
    of_types = among("type", types) if types else None
    if node_filter:
        return downloader.download(of_types, node_filter), set()

    counts_by_type = counts.result() if counts else count_by_node(session, of_types)
    narrowly_shared, widely_shared = [], []
    hash_counts: dict[str, Future[list[AnswerRow]]] = {}
    for type_, by_node in sorted(counts_by_type.items()):
        if by_node.total() < WIDELY_SHARED * max(by_node.values()):
            narrowly_shared.append(type_)
        # The counts by hash would include a node that is new since the read began.
        elif by_node.total() < WORTH_COUNTING or NONE in by_node:
            widely_shared.append(type_)
        else:
            by_hash = session.ask("copies-by-hash", among("type", [type_]))
            hash_counts[type_] = session.pool.submit(list, by_hash)

    tables, counted_types = [], set()
    if widely_shared:
        tables.append(_download_widely_shared(downloader, widely_shared))
    if narrowly_shared:
        tables.append(downloader.download(among("type", narrowly_shared)))
    for type_, rows in hash_counts.items():
        deduced = _deduce(downloader, type_, counts_by_type[type_], rows.result())
        if deduced is None:
            tables.append(_download_widely_shared(downloader, [type_]))
        else:
            tables.append(deduced)
            counted_types.add(type_)
    return Copies.join(tables), counted_types


def correct_tags(
    downloader: CopyDownloader, copies: Copies, types_and_tags: Iterable[tuple[str, str]]
) -> Copies | None:
    """Compare, for each node, how many copies lack a tag by the samples and by PuppetDB's count.

    Return the copies with the nodes that differ downloaded again, or None if none differs.
    """
    session = downloader.session
    wrong_nodes: dict[str, set[int]] = defaultdict(set)
    for type_, tag in types_and_tags:
        groups = downloader.tag_groups.values
        lacks_tag = np.array([group.type == type_ and not group.has_tag(tag) for group in groups])
        difference = tally(copies.node[lacks_tag[copies.tag_group]], len(session.nodes))
        untagged = pql.clause("type = $type and !(tag = $tag)", type=type_, tag=tag)
        for node, number in count_by_node(session, untagged)[type_].items():
            if node != NONE:
                difference[node] -= number
        if difference.any():
            wrong_nodes[type_].update(np.flatnonzero(difference).tolist())
    if not wrong_nodes:
        return None

    for type_, nodes in wrong_nodes.items():
        is_replaced = downloader.is_of_type(copies, type_)
        if len(nodes) > LONGEST_LIST:
            downloaded = _download_widely_shared(downloader, [type_])
        else:
            is_replaced &= marked(codes(nodes), len(session.nodes))[copies.node]
            downloaded = downloader.download(among("type", [type_]), session.on_nodes(nodes))
        copies = Copies.join([copies.where(~is_replaced), downloaded])
    return copies


def _download_widely_shared(downloader: CopyDownloader, types: list[str]) -> Copies:
    session = downloader.session
    # A node block's name is a tag of all that is inside it, so with many blocks few share tags.
    if WIDELY_SHARED * session.node_block_count > len(session.nodes):
        return downloader.download(among("type", types))
    return downloader.download_sharing_tags(among("type", types))


def _deduce(
    downloader: CopyDownloader, type_: str, by_node: Counter[int], hash_rows: list[AnswerRow]
) -> Copies | None:
    """Return the copies of a type from their counts, or None if the exchange is too irregular."""
    session, of_type = downloader.session, among("type", [type_])
    most_rows = _LARGEST_SHARE * by_node.total()
    peers: _NodesByEnvironment = defaultdict(set)
    for node in by_node:
        peers[session.nodes[node].environment].add(node)
    by_hash: _CountsByHash = defaultdict(Counter)
    for row in hash_rows:
        by_hash[row.resource][row.environment] = row.count

    # 1. Download the nodes with few copies, and take them out of the counts.
    sparse = _find_sparse_nodes(by_node, peers)
    if len(sparse) > _MOST_EXCEPTIONS or sum(by_node[node] for node in sparse) > most_rows:
        return None
    downloader.fetch_parameters(by_hash, of_type)
    tables = [downloader.download(of_type, session.on_nodes(batch)) for batch in batches(sparse)]
    on_sparse, hashes = Copies.join(tables), list(downloader.resources.codes)
    for node, resource in distinct_pairs(on_sparse.node, on_sparse.resource):
        by_hash[hashes[resource]][session.nodes[node].environment] -= 1
    for nodes in peers.values():
        nodes.difference_update(sparse)

    # 2 and 3. Find the copies that are everywhere, and download the others.
    holders, irregular = _find_holders(downloader, by_hash, peers)
    irregular_rows = sum(by_hash[hash_].total() for hash_ in irregular)
    if len(irregular) > _MOST_EXCEPTIONS or irregular_rows > most_rows:
        return None
    for batch in batches(irregular):
        table = downloader.download(of_type, among("resource", batch))
        tables.append(table.where(~np.isin(table.node, sparse)))
    counted = _sample_tags(downloader, holders, of_type) if holders else []
    if counted is None:
        return None

    # 4. Check the result.
    copies = Copies.join([*tables, *counted])
    totals = tally(copies.node, len(session.nodes)).tolist()
    return copies if Counter(dict(enumerate(totals))) == by_node else None


def _find_sparse_nodes(by_node: Counter[int], peers: _NodesByEnvironment) -> list[int]:
    """Return the nodes with so few copies that downloading them is cheaper than what they lack."""
    sparse, behind = [], []
    for nodes in peers.values():
        numbers = [by_node[node] for node in nodes]
        fullest, usual = max(numbers), median_high(numbers)
        for node in nodes:
            if 2 * by_node[node] < fullest:
                sparse.append(node)
            # An exporter holds one copy fewer than a node that only collects.
            elif by_node[node] + 1 < usual:
                behind.append((by_node[node] - usual, node))
    furthest_behind = sorted(behind)[: int(_LARGEST_SHARE / 2 * len(by_node))]
    return sorted(sparse + [node for _, node in furthest_behind])


def _find_holders(
    downloader: CopyDownloader, by_hash: _CountsByHash, peers: _NodesByEnvironment
) -> tuple[dict[str, Codes], list[str]]:
    """Return by hash the nodes that must hold a copy, and the hashes whose counts do not tell."""
    exporters: dict[Ref, set[int]] = defaultdict(set)
    for exports in downloader.exports_by_hash.values():
        for export in exports:
            exporters[export.ref].add(export.node)
    peer_codes = {environment: codes(nodes) for environment, nodes in peers.items()}

    holders, irregular = {}, []
    for hash_, counts in sorted(by_hash.items()):
        # A catalog has one resource of a title, so an exporter cannot hold the copy too.
        barred = exporters[downloader.resources.values[downloader.resource_code(hash_)].ref]
        environments = [name for name, number in counts.items() if number]
        possible = {name: len(peers[name]) - len(barred & peers[name]) for name in environments}
        if any(counts[name] != possible[name] for name in environments):
            irregular.append(hash_)
        elif environments:
            nodes = np.sort(np.concatenate([peer_codes[name] for name in environments]))
            holders[hash_] = nodes[~marked(codes(barred), len(downloader.session.nodes))[nodes]]
    return holders, irregular


def _sample_tags(
    downloader: CopyDownloader, holders: dict[str, Codes], of_type: Filter
) -> list[Copies] | None:
    """Return the rows of the counted copies, with sampled tags; None if the samples disagree.

    It reads every copy on a few nodes, and groups the copies that have the same tags there. Then
    it reads a few copies of each group on every node, and gives their tags to the whole group.
    """
    session = downloader.session
    sample_nodes: set[int] = set()
    for nodes in holders.values():
        sample_nodes.update((int(nodes[0]), int(nodes[-1])))
    if len(sample_nodes) > LONGEST_LIST:
        return None
    on_sample_nodes = downloader.download(of_type, session.on_nodes(sample_nodes))
    seen_tags: dict[int, set[int]] = defaultdict(set)
    for resource, tag_group in distinct_pairs(on_sample_nodes.resource, on_sample_nodes.tag_group):
        seen_tags[resource].add(tag_group)
    groups: dict[frozenset[int], dict[str, Codes]] = defaultdict(dict)
    for hash_, nodes in holders.items():
        groups[frozenset(seen_tags[downloader.resource_code(hash_)])][hash_] = nodes

    sample_hashes = []
    for group in groups.values():
        sample_hashes += _choose_covering_copies(group, len(session.nodes))
    if len(sample_hashes) > LONGEST_LIST:
        return None
    samples = downloader.download(of_type, among("resource", sample_hashes))

    tables = []
    for group in groups.values():
        resources = codes(downloader.resource_code(hash_) for hash_ in group)
        own_samples = samples.where(np.isin(samples.resource, resources))
        tags_by_node = np.full(len(session.nodes), NONE, np.int32)
        tags_by_node[own_samples.node] = own_samples.tag_group
        nodes = np.concatenate(list(group.values()))
        tag_groups = tags_by_node[nodes]
        samples_disagree = (tags_by_node[own_samples.node] != own_samples.tag_group).any()
        if samples_disagree or (tag_groups == NONE).any():
            return None
        sizes = [len(its_holders) for its_holders in group.values()]
        tables.append(Copies(nodes, np.repeat(resources, sizes), tag_groups))
    return tables


def _choose_covering_copies(holders: dict[str, Codes], fleet_size: int) -> list[str]:
    """Return a few of these hashes, such that every holder of any of them holds one of the few."""
    covered = np.zeros(fleet_size, np.bool_)
    chosen = []
    for hash_, nodes in holders.items():
        if not covered[nodes].all():
            covered[nodes] = True
            chosen.append(hash_)
    return chosen
