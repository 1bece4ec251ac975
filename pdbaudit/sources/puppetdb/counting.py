"""All-to-all exchanges, read from counts.

A copy that is on as many nodes as could hold it is on all of them. Only the exceptions are
downloaded: the nodes that hold fewer copies than their peers, and the copies that some node lacks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from statistics import median_high

import numpy as np

from pdbaudit.fleet.codes import NONE, Codes, codes, distinct_pairs, marked, tally
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Filter, among, batches

MOST_EXCEPTIONS = 5 * LONGEST_LIST
# Rows with tags are large: past this share of the copies, a plain download is as quick.
LARGEST_SHARE = 0.2

Environment = str | None


def deduce(downloader: CopyDownloader, type_: str, held: Counter[int]) -> Copies | None:
    """The copies of a type, from their counts by node and by hash; None if that does not work."""
    reading, of_type = downloader.reading, among("type", [type_])
    peers: dict[Environment, set[int]] = defaultdict(set)
    for node in held:
        peers[reading.nodes[node].environment].add(node)
    light = _light_nodes(held, peers.values())
    allowed = LARGEST_SHARE * held.total()
    if len(light) > MOST_EXCEPTIONS or sum(held[node] for node in light) > allowed:
        return None
    for nodes in peers.values():
        nodes.difference_update(light)

    counts: dict[str, Counter[Environment]] = defaultdict(Counter)
    for row in reading.ask("copies-by-hash", of_type):
        counts[row.resource][row.environment] = row.count
    downloader.fetch_parameters(counts, of_type)
    parts = [downloader.with_tags(of_type, reading.on(batch)) for batch in batches(light)]
    on_light_nodes, hash_of = Copies.joined(parts), list(downloader.resources.codes)
    for node, code in distinct_pairs(on_light_nodes.node, on_light_nodes.resource):
        counts[hash_of[code]][reading.nodes[node].environment] -= 1

    holders, unproven = _proven_holders(downloader, counts, peers)
    if len(unproven) > MOST_EXCEPTIONS or sum(counts[each].total() for each in unproven) > allowed:
        return None
    for batch in batches(unproven):
        part = downloader.with_tags(of_type, among("resource", batch))
        parts.append(part.where(~np.isin(part.node, light)))
    deduced = _with_taggings(downloader, holders, of_type) if holders else []
    if deduced is None:
        return None
    copies = Copies.joined([*parts, *deduced])
    totals = tally(copies.node, len(reading.nodes)).tolist()
    return copies if Counter(dict(enumerate(totals))) == held else None


def _light_nodes(held: Counter[int], environments: Iterable[set[int]]) -> list[int]:
    """The nodes that are cheaper to download than the copies which set them apart."""
    light, behind = [], []
    for nodes in environments:
        numbers = [held[node] for node in nodes]
        fullest, usual = max(numbers), median_high(numbers)
        for node in nodes:
            if 2 * held[node] < fullest:
                light.append(node)
            # An exporter holds one fewer than a node that only collects.
            elif held[node] + 1 < usual:
                behind.append((held[node] - usual, node))
    furthest = sorted(behind)[: int(LARGEST_SHARE / 2 * len(held))]
    return sorted(light + [node for _, node in furthest])


def _proven_holders(
    downloader: CopyDownloader,
    counts: dict[str, Counter[Environment]],
    peers: dict[Environment, set[int]],
) -> tuple[dict[str, Codes], list[str]]:
    """By hash, the nodes that must hold a copy; and the hashes whose counts do not tell."""
    exporters: dict[Ref, set[int]] = defaultdict(set)
    for export in chain.from_iterable(downloader.exports_by_hash.values()):
        exporters[export.ref].add(export.node)
    members: dict[frozenset[Environment], Codes] = {}
    holders, unproven = {}, []
    for hash_ in sorted(counts):
        # A catalog has one resource of a title, so an exporter cannot hold the copy too.
        barred = exporters[downloader.resources.values[downloader.code(hash_)].ref]
        found = {each: number for each, number in counts[hash_].items() if number}
        if any(found[each] != len(peers[each]) - len(barred & peers[each]) for each in found):
            unproven.append(hash_)
        elif environments := frozenset(found):
            if environments not in members:
                members[environments] = codes(sorted(chain(*map(peers.__getitem__, found))))
            nodes = members[environments]
            holders[hash_] = nodes[~marked(codes(barred), len(downloader.reading.nodes))[nodes]]
    return holders, unproven


def _with_taggings(
    downloader: CopyDownloader, holders: dict[str, Codes], of_type: Filter
) -> list[Copies] | None:
    """Tags are read for every copy on a few nodes, and for a few copies on every node.

    Copies that are collected alike on those few nodes are taken to be so on the others.
    """
    reading = downloader.reading
    witnesses: set[int] = set()
    for nodes in holders.values():
        witnesses.update(nodes[[0, -1]].tolist())
    if len(witnesses) > LONGEST_LIST:
        return None
    seen = downloader.with_tags(of_type, reading.on(witnesses))
    taggings_of: dict[int, set[int]] = defaultdict(set)
    for resource, tagging in distinct_pairs(seen.resource, seen.tagging):
        taggings_of[resource].add(tagging)
    alike: dict[frozenset[int], dict[str, Codes]] = defaultdict(dict)
    for hash_, nodes in holders.items():
        alike[frozenset(taggings_of[downloader.code(hash_)])][hash_] = nodes

    probes = [_covering(group, len(reading.nodes)) for group in alike.values()]
    if sum(map(len, probes)) > LONGEST_LIST:
        return None
    probed = downloader.with_tags(of_type, among("resource", chain.from_iterable(probes)))
    parts = []
    for group, its_probes in zip(alike.values(), probes, strict=True):
        rows = probed.where(np.isin(probed.resource, codes(map(downloader.code, its_probes))))
        by_node = np.full(len(reading.nodes), NONE, np.int32)
        by_node[rows.node] = rows.tagging
        nodes = np.concatenate(list(group.values()))
        taggings = by_node[nodes]
        if (by_node[rows.node] != rows.tagging).any() or (taggings == NONE).any():
            return None
        resources = np.repeat(codes(map(downloader.code, group)), list(map(len, group.values())))
        parts.append(Copies(nodes, resources, taggings))
    return parts


def _covering(holders: dict[str, Codes], fleet_size: int) -> list[str]:
    """A few of these copies that between them are on every node that any of them is on."""
    covered = np.zeros(fleet_size, np.bool_)
    chosen = []
    for hash_, nodes in holders.items():
        if not covered[nodes].all():
            covered[nodes] = True
            chosen.append(hash_)
    return chosen
