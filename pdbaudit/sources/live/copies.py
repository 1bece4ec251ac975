"""Which node holds which copy.

Where a type is exchanged all-to-all, counts prove who holds what: a copy that is on as many
nodes as could hold it is on all of them. Only the other copies are downloaded.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pdbaudit.fleet.catalogs import NONE, Codes, Export, Ref, Resource, no_codes
from pdbaudit.fleet.flows import codes, distinct, distinct_pairs, marked, pair_keys
from pdbaudit.fleet.puppet import SCAFFOLDING
from pdbaudit.sources import pql
from pdbaudit.sources.live.reading import (
    LONGEST_LIST,
    ChangedError,
    Interned,
    Reading,
    all_of,
    among,
    batches,
)
from pdbaudit.sources.records import Record, required, resource_from

# With fewer copies of a type than this, counting them saves nothing.
WORTH_COUNTING = 50_000
MOST_EXCEPTIONS = 5 * LONGEST_LIST

Context = tuple[str, frozenset[str], frozenset[str]]


@dataclass
class Copies:
    """Copies with the same `context` have tags that point to the same collecting code."""

    node: Codes = field(default_factory=no_codes)
    resource: Codes = field(default_factory=no_codes)
    context: Codes = field(default_factory=no_codes)

    @staticmethod
    def joined(parts: Iterable["Copies"]) -> "Copies":
        columns = zip(*((p.node, p.resource, p.context) for p in (Copies(), *parts)), strict=True)
        return Copies(*map(np.concatenate, columns))

    def where(self, kept: np.ndarray) -> "Copies":
        return Copies(self.node[kept], self.resource[kept], self.context[kept])


class CopyReader:
    def __init__(self, reading: Reading, exports: dict[str, list[Export]], pool: Executor) -> None:
        """`exports` is by PuppetDB's hash: a copy with the same hash needs no fetching."""
        self._reading, self._exports, self._pool = reading, exports, pool
        self._contexts: Interned[Context, Context] = Interned()
        self._hosts = {part for name in reading.names for part in (name, name.split(".")[0])}

    def read(self, types: set[str] | None, scope: pql.Clause | None) -> Copies:
        """The copies of these types, or of all, on the nodes that `scope` allows."""
        everything = pql.clause("!(type in $types)", types=SCAFFOLDING)
        which = all_of(everything if types is None else among("type", types), scope)
        held: dict[str, Counter[int]] = defaultdict(Counter)
        for row in self._reading.ask("copies-by-node", which=which):
            held[required(row, "type", str)][self._reading.node(row)] += required(row, "count", int)
        large = sorted(
            type_
            for type_, counts in held.items()
            if counts.total() >= WORTH_COUNTING and scope is None and NONE not in counts
        )
        parts = []
        if small := set(held).difference(large):
            parts.append(self._download(all_of(among("type", small), scope)))
        for type_ in large:
            parts.append(self._deduce(type_, held[type_]) or self._download(among("type", [type_])))
        return Copies.joined(parts)

    def _download(self, which: pql.Clause) -> Copies:
        tagged = self._pool.submit(self._contexts_by_hash, which)
        hashes: dict[str, int] = {}
        nodes, found = array("i"), array("i")
        node_codes = self._reading.node_codes
        for row in self._reading.ask("copies", which=which):
            if (node := node_codes.get(row["certname"])) is not None:
                nodes.append(node)
                found.append(hashes.setdefault(row["resource"], len(hashes)))
        contexts = tagged.result()
        if not contexts.keys() >= hashes.keys():
            raise ChangedError
        positions = np.frombuffer(found, np.int32)
        copies = Copies(
            np.frombuffer(nodes, np.int32),
            codes(map(self._code, hashes))[positions],
            codes(min(contexts[h]) if len(contexts[h]) == 1 else NONE for h in hashes)[positions],
        )
        varied = [each for each in hashes if len(contexts[each]) > 1]
        if not varied:
            return copies
        if len(varied) > LONGEST_LIST:
            types = {self._reading.resources.values[self._code(each)].type for each in varied}
            again = self._tagged(all_of(which, among("type", types)))
        else:
            again = self._tagged(all_of(which, among("resource", varied)))
        fetched = marked(again.resource, len(self._reading.resources.values))
        settled = (copies.context != NONE) & ~fetched[copies.resource]
        return Copies.joined([copies.where(settled), again])

    def _contexts_by_hash(self, which: pql.Clause) -> dict[str, set[int]]:
        contexts: dict[str, set[int]] = defaultdict(set)
        for row in self._reading.ask("copy-tags", which=which):
            contexts[row["resource"]].add(self._tag_set(row))
        self._learn(contexts, which)
        return {h: {self._context(self._code(h), t) for t in sets} for h, sets in contexts.items()}

    def _tagged(self, which: pql.Clause) -> Copies:
        hashes: dict[str, int] = {}
        nodes, found, tag_sets = array("i"), array("i"), array("i")
        for row in self._reading.ask("copies-tagged", which=which):
            if (node := self._reading.node(row)) != NONE:
                nodes.append(node)
                found.append(hashes.setdefault(row["resource"], len(hashes)))
                tag_sets.append(self._tag_set(row))
        self._learn(hashes, which)
        resources = codes(map(self._code, hashes))[np.frombuffer(found, np.int32)]
        tags = np.frombuffer(tag_sets, np.int32)
        pairs = distinct_pairs(resources, tags)
        known = pair_keys(codes(r for r, _ in pairs), codes(t for _, t in pairs))
        contexts = codes(self._context(*pair) for pair in pairs)
        return Copies(
            np.frombuffer(nodes, np.int32),
            resources,
            contexts[np.searchsorted(known, pair_keys(resources, tags))],
        )

    def _deduce(self, type_: str, held: Counter[int]) -> Copies | None:
        """The copies of a type from counts, or None where that would not pay or add up."""
        reading, of_type = self._reading, among("type", [type_])
        fullest: Counter[str | None] = Counter()
        for node, number in held.items():
            fullest[reading.environments[node]] = max(fullest[reading.environments[node]], number)
        light = [n for n, number in held.items() if 2 * number < fullest[reading.environments[n]]]
        if len(light) > MOST_EXCEPTIONS:
            return None
        full: dict[str | None, set[int]] = defaultdict(set)
        for node in held.keys() - light:
            full[reading.environments[node]].add(node)

        rows = list(reading.ask("copies-by-hash", which=of_type))
        hashes = {row["resource"] for row in rows}
        self._learn(hashes, of_type)
        counts: dict[int, Counter[str | None]] = defaultdict(Counter)
        for row in rows:
            counts[self._code(row["resource"])][row["environment"]] = required(row, "count", int)
        downloaded = [
            self._tagged(all_of(of_type, among("certname", batch)))
            for batch in batches(reading.certnames(light))
        ]
        for part in downloaded:
            for node, resource in zip(part.node.tolist(), part.resource.tolist(), strict=True):
                counts[resource][reading.environments[node]] -= 1

        holders = self._proven_holders(counts, full)
        unproven = sorted(each for each in hashes if self._code(each) not in holders)
        left = sum(counts[self._code(each)].total() for each in unproven)
        if len(unproven) > MOST_EXCEPTIONS or 5 * left > held.total():
            return None
        for batch in batches(unproven):
            part = self._tagged(all_of(of_type, among("resource", batch)))
            downloaded.append(part.where(~np.isin(part.node, light)))
        by_code = {self._code(each): each for each in hashes}
        deduced = self._with_contexts(holders, of_type, by_code)
        if deduced is None:
            return None
        copies = Copies.joined([*downloaded, deduced])
        totals = np.bincount(copies.node, minlength=len(reading.names))
        return copies if all(totals[node] == number for node, number in held.items()) else None

    def _proven_holders(
        self, counts: dict[int, Counter[str | None]], full: dict[str | None, set[int]]
    ) -> dict[int, Codes]:
        exporters: dict[Ref, set[int]] = defaultdict(set)
        for alike in self._exports.values():
            for export in alike:
                exporters[export.ref].add(export.node)
        members = {environment: codes(sorted(nodes)) for environment, nodes in full.items()}
        holders = {}
        for resource, by_environment in counts.items():
            # A catalog has one resource of a title, so an exporter cannot hold the copy too.
            barred = exporters[self._reading.resources.values[resource].ref]
            present = {each: number for each, number in by_environment.items() if number}
            if all(
                each in full and number == len(full[each]) - len(barred & full[each])
                for each, number in present.items()
            ):
                nodes = np.concatenate([no_codes(), *(members[each] for each in present)])
                holders[resource] = nodes[~np.isin(nodes, list(barred))]
        return holders

    def _with_contexts(
        self, holders: dict[int, Codes], of_type: pql.Clause, hashes: dict[int, str]
    ) -> Copies | None:
        """Tags are read for every copy on a few nodes, and for a few copies on every node.

        Copies that are collected alike on those few nodes are taken to be so on the others.
        """
        reading = self._reading
        holders = {resource: nodes for resource, nodes in holders.items() if len(nodes)}
        if not holders:
            return Copies()
        witnesses = {int(nodes[end]) for nodes in holders.values() for end in (0, -1)}
        seen = self._tagged(all_of(of_type, among("certname", reading.certnames(witnesses))))
        contexts_of: dict[int, set[int]] = defaultdict(set)
        for resource, context in distinct_pairs(seen.resource, seen.context):
            contexts_of[resource].add(context)
        alike: dict[frozenset[int], list[int]] = defaultdict(list)
        for resource in sorted(holders, key=hashes.__getitem__):
            alike[frozenset(contexts_of[resource])].append(resource)

        probes = {
            key: _covering(group, holders, len(reading.names)) for key, group in alike.items()
        }
        wanted = [hashes[resource] for group in probes.values() for resource in group]
        if len(wanted) > LONGEST_LIST:
            return None
        probed = self._tagged(all_of(of_type, among("resource", wanted)))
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

    def _learn(self, hashes: Iterable[str], which: pql.Clause) -> None:
        """Make sure that each hash has a code, fetching the copies that differ from an export."""
        resources = self._reading.resources
        unknown = set()
        for each in hashes:
            if alike := self._exports.get(each):
                same = alike[0]
                resources.code(each, partial(Resource, same.type, same.title, same.parameters))
            elif resources.get(each) is None:
                unknown.add(each)
        if not unknown:
            return
        few = among("resource", unknown) if len(unknown) <= LONGEST_LIST else None
        for row in self._reading.ask("copy-parameters", which=all_of(which, few)):
            resources.code(row["resource"], partial(resource_from, row))

    def _code(self, hash_: str) -> int:
        code = self._reading.resources.get(hash_)
        if code is None:
            raise ChangedError
        return code

    def _tag_set(self, row: Record) -> int:
        # Host names come from titles and node blocks, and would make every set unique.
        tags = frozenset(
            tag
            for tag in required(row, "tags", list)
            if tag in self._reading.classes
            or not (tag in self._hosts or tag.startswith("__node_regexp__"))
        )
        key: Context = ("", tags, frozenset())
        return self._contexts.code(key, lambda: key)

    def _context(self, resource: int, tag_set: int) -> int:
        copy = self._reading.resources.values[resource]
        own = {copy.title.lower(), *copy.explicit_tags}
        own |= {segment for tag in own for segment in tag.split("::")}
        inherited = self._contexts.values[tag_set][1] - own
        # An own tag that is also a class's name may hide an inherited one.
        key = copy.type, inherited, frozenset(own & self._reading.classes)
        return self._contexts.code(key, lambda: key)


def _covering(resources: Sequence[int], holders: dict[int, Codes], size: int) -> list[int]:
    """A few of `resources` that between them are on every node that any of them is on."""
    covered = np.zeros(size, np.bool_)
    chosen = []
    for resource in resources:
        if not covered[holders[resource]].all():
            covered[holders[resource]] = True
            chosen.append(resource)
    return chosen
