"""All-to-all exchanges, read from counts.

A copy that is on as many nodes as could hold it is on all of them. Only the exceptions are
downloaded: the nodes that hold fewer copies than their peers, and the copies that some node lacks.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median_high

import numpy as np

from pdbaudit.model.codes import NONE, Codes, codes, distinct, distinct_pairs, tally
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.hashes import Copies, Hashes
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, all_of, among, batches
from pdbaudit.sources.records import required

MOST_EXCEPTIONS = 5 * LONGEST_LIST
# Rows with tags are large: past this share of the copies, a plain download is as quick.
LARGEST_SHARE = 0.2

Environment = str | None


def deduce(hashes: Hashes, type_: str, held: Counter[int]) -> Copies | None:
    """The copies of a type, from how many each node holds; None if it would not pay or add up."""
    reading, of_type = hashes.reading, among("type", [type_])
    light = _light_nodes(held, reading.environments)
    allowed = LARGEST_SHARE * held.total()
    if len(light) > MOST_EXCEPTIONS or sum(held[node] for node in light) > allowed:
        return None
    full: dict[Environment, set[int]] = defaultdict(set)
    for node in held.keys() - light:
        full[reading.environments[node]].add(node)

    by_hash: dict[str, Counter[Environment]] = defaultdict(Counter)
    for row in reading.ask("copies-by-hash", which=of_type):
        by_hash[required(row, "resource", str)][row["environment"]] = required(row, "count", int)
    hashes.learn(by_hash, of_type)
    hash_of = {hashes.code(each): each for each in by_hash}
    counts = defaultdict(Counter, {code: by_hash[each] for code, each in hash_of.items()})
    downloaded = [hashes.tagged(all_of(of_type, reading.on(batch))) for batch in batches(light)]
    for part in downloaded:
        for node, resource in zip(part.node.tolist(), part.resource.tolist(), strict=True):
            counts[resource][reading.environments[node]] -= 1

    holders = _proven_holders(hashes, counts, full)
    unproven = sorted(hash_of.keys() - holders.keys())
    if len(unproven) > MOST_EXCEPTIONS or sum(counts[each].total() for each in unproven) > allowed:
        return None
    for batch in batches([hash_of[each] for each in unproven]):
        part = hashes.tagged(all_of(of_type, among("resource", batch)))
        downloaded.append(part.where(~np.isin(part.node, light)))
    proven = {code: nodes for code, nodes in holders.items() if len(nodes)}
    deduced = _with_contexts(hashes, proven, of_type, hash_of) if proven else Copies()
    if deduced is None:
        return None
    copies = Copies.joined([*downloaded, deduced])
    totals = tally(copies.node, len(reading.names))
    return copies if totals.tolist() == [held[node] for node in range(len(totals))] else None


def _light_nodes(held: Counter[int], environments: Sequence[Environment]) -> list[int]:
    """The nodes that are cheaper to download than the copies which set them apart."""
    numbers: dict[Environment, list[int]] = defaultdict(list)
    for node, number in held.items():
        numbers[environments[node]].append(number)
    fullest = {each: max(found) for each, found in numbers.items()}
    usual = {each: median_high(found) for each, found in numbers.items()}
    light = {node for node, number in held.items() if 2 * number < fullest[environments[node]]}
    # An exporter holds one fewer than a node that only collects.
    behind = {n for n, number in held.items() if number + 1 < usual[environments[n]]} - light
    furthest = sorted(behind, key=lambda node: (held[node] - usual[environments[node]], node))
    return sorted(light.union(furthest[: int(LARGEST_SHARE / 2 * len(held))]))


def _proven_holders(
    hashes: Hashes, counts: dict[int, Counter[Environment]], full: dict[Environment, set[int]]
) -> dict[int, Codes]:
    reading = hashes.reading
    exporters: dict[Ref, set[int]] = defaultdict(set)
    for alike in hashes.exports.values():
        for export in alike:
            exporters[export.ref].add(export.node)
    members: dict[frozenset[Environment], Codes] = {}
    holders = {}
    for resource, by_environment in counts.items():
        # A catalog has one resource of a title, so an exporter cannot hold the copy too.
        barred = exporters[reading.resources.values[resource].ref]
        present = frozenset(each for each, number in by_environment.items() if number)
        if all(
            each in full and by_environment[each] == len(full[each]) - len(barred & full[each])
            for each in present
        ):
            if present not in members:
                members[present] = codes(sorted(node for each in present for node in full[each]))
            holders[resource] = members[present][~np.isin(members[present], list(barred))]
    return holders


def _with_contexts(
    hashes: Hashes, holders: dict[int, Codes], of_type: pql.Clause, hash_of: dict[int, str]
) -> Copies | None:
    """Tags are read for every copy on a few nodes, and for a few copies on every node.

    Copies that are collected alike on those few nodes are taken to be so on the others.
    """
    reading = hashes.reading
    witnesses = {int(nodes[end]) for nodes in holders.values() for end in (0, -1)}
    if len(witnesses) > LONGEST_LIST or not holders.keys() <= hash_of.keys():
        return None
    seen = hashes.tagged(all_of(of_type, reading.on(witnesses)))
    contexts_of: dict[int, set[int]] = defaultdict(set)
    for resource, context in distinct_pairs(seen.resource, seen.context):
        contexts_of[resource].add(context)
    alike: dict[frozenset[int], list[int]] = defaultdict(list)
    for resource in sorted(holders, key=hash_of.__getitem__):
        alike[frozenset(contexts_of[resource])].append(resource)

    probes = {key: _covering(group, holders, len(reading.names)) for key, group in alike.items()}
    wanted = [hash_of[resource] for group in probes.values() for resource in group]
    if len(wanted) > LONGEST_LIST:
        return None
    probed = hashes.tagged(all_of(of_type, among("resource", wanted)))
    parts = []
    for key, group in alike.items():
        rows = probed.where(np.isin(probed.resource, probes[key]))
        if len(distinct_pairs(rows.node, rows.context)) != len(distinct(rows.node)):
            return None
        by_node = np.full(len(reading.names), NONE, np.int32)
        by_node[rows.node] = rows.context
        nodes = np.concatenate([holders[resource] for resource in group])
        sizes = [len(holders[resource]) for resource in group]
        parts.append(Copies(nodes, np.repeat(codes(group), sizes), by_node[nodes]))
    return None if any((part.context == NONE).any() for part in parts) else Copies.joined(parts)


def _covering(resources: Sequence[int], holders: dict[int, Codes], size: int) -> list[int]:
    """A few of `resources` that between them are on every node that any of them is on."""
    covered = np.zeros(size, np.bool_)
    chosen = []
    for resource in resources:
        if not covered[holders[resource]].all():
            covered[holders[resource]] = True
            chosen.append(resource)
    return chosen
