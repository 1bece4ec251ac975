"""Which node holds which copy: for each type, the cheapest way to find out."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from pdbaudit.model.codes import NONE, Codes, codes, distinct_pairs, marked, tally
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import SCAFFOLDING, Ref
from pdbaudit.sources.puppetdb.counting import deduce
from pdbaudit.sources.puppetdb.hashes import Copies, Hashes
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, all_of, among
from pdbaudit.sources.records import required

# With fewer copies of a type than this, counting them saves nothing.
WORTH_COUNTING = 50_000
# Nor does anything but a plain download, unless an export has about this many receivers.
WIDELY_SHARED = 8
# Each check of a collecting class is a pass over the copies in PostgreSQL.
MOST_CLASSES_CHECKED = 5


class CopyReader:
    def __init__(self, hashes: Hashes) -> None:
        self._hashes, self._reading = hashes, hashes.reading
        self._deduced: set[str] = set()

    def read(self, types: set[str] | None, scope: pql.Clause | None) -> Copies:
        """The copies of these types, or of all, on the nodes that `scope` allows."""
        everything = pql.clause("!(type in $types)", types=SCAFFOLDING)
        which = everything if types is None else among("type", types)
        if scope:
            return self._hashes.tagged(all_of(which, scope))
        held = self._count(which)
        shared = {t for t, n in held.items() if n.total() >= WIDELY_SHARED * max(n.values())}
        parts = []
        for type_ in sorted(shared):
            worth_it = held[type_].total() >= WORTH_COUNTING and NONE not in held[type_]
            if worth_it and (copies := deduce(self._hashes, type_, held[type_])):
                parts.append(copies)
                self._deduced.add(type_)
        if rest := shared - self._deduced:
            parts.append(self._download(among("type", rest)))
        if rest := held.keys() - shared:
            parts.append(self._hashes.tagged(among("type", rest)))
        return Copies.joined(parts)

    def corrected(self, copies: Copies, containers: Codes) -> Copies | None:
        """The copies again, if counts show that some lack the tag of their supposed collector."""
        if not self._deduced:
            return None
        wrong: dict[str, set[int]] = defaultdict(set)
        for type_, class_ in self._collecting_classes(copies, containers):
            wrong[type_] |= self._miscounted(copies, type_, class_)
        if not any(wrong.values()):
            return None
        reading, contexts = self._reading, self._hashes.contexts.values
        for type_, nodes in wrong.items():
            if not nodes:
                continue
            which = among("type", [type_])
            doubted = np.array([each.type == type_ for each in contexts])[copies.context]
            if len(nodes) > LONGEST_LIST:
                again = self._download(which)
            else:
                doubted &= marked(codes(nodes), len(reading.names))[copies.node]
                again = self._hashes.tagged(all_of(which, reading.on(nodes)))
            copies = Copies.joined([copies.where(~doubted), again])
        return copies

    def _collecting_classes(self, copies: Copies, containers: Codes) -> list[tuple[str, str]]:
        """The classes that collect the most of what was deduced, each with the type."""
        contexts = self._hashes.contexts.values
        refs: Sequence[Ref] = self._reading.containers.values
        sizes = tally(copies.context, len(contexts))
        taken: Counter[tuple[str, str]] = Counter()
        for context, container in distinct_pairs(copies.context, containers):
            type_ = contexts[context].type
            if type_ in self._deduced and container != NONE and refs[container].type == "Class":
                taken[type_, refs[container].code_name] += int(sizes[context])
        return [pair for pair, _ in taken.most_common(MOST_CLASSES_CHECKED)]

    def _miscounted(self, copies: Copies, type_: str, class_: str) -> set[int]:
        """The nodes on which the copies without this tag are not as many as supposed."""
        contexts = self._hashes.contexts.values
        lacking = np.array([each.type == type_ and not each.has(class_) for each in contexts])
        supposed = tally(copies.node[lacking[copies.context]], len(self._reading.names))
        which = pql.clause("type = $type and !(tag = $tag)", type=type_, tag=class_)
        for node, number in self._count(which)[type_].items():
            if node != NONE:
                supposed[node] -= number
        return set(np.flatnonzero(supposed).tolist())

    def _count(self, which: pql.Clause) -> dict[str, Counter[int]]:
        held: dict[str, Counter[int]] = defaultdict(Counter)
        for row in self._reading.ask("copies-by-node", which=which):
            held[required(row, "type", str)][self._reading.node(row)] += required(row, "count", int)
        return held

    def _download(self, which: pql.Clause) -> Copies:
        """Tags are most of a row, so where all holders of a copy agree they are read once."""
        reading, hashes = self._reading, self._hashes
        if WIDELY_SHARED * reading.node_blocks > len(reading.names):
            # A node block's name is a tag of all that is inside it, so hardly any would agree.
            return hashes.tagged(which)
        contexts = hashes.contexts_by_hash(which)
        agreed = {hash_: min(found) for hash_, found in contexts.items() if len(found) == 1}
        if len(contexts) - len(agreed) > LONGEST_LIST:
            return hashes.tagged(which)
        positions = {hash_: position for position, hash_ in enumerate(agreed)}
        nodes, found, varied = array("i"), array("i"), set()
        for row in reading.ask("copies", which=which):
            if (node := reading.node(row)) == NONE:
                continue
            if (position := positions.get(row["resource"])) is None:
                varied.add(required(row, "resource", str))
            else:
                nodes.append(node)
                found.append(position)
        if len(varied) > LONGEST_LIST:
            return hashes.tagged(which)
        rows = np.frombuffer(found, np.int32)
        copies = Copies(
            np.frombuffer(nodes, np.int32),
            codes(map(hashes.code, agreed))[rows],
            codes(agreed.values())[rows],
        )
        if not varied:
            return copies
        return Copies.joined([copies, hashes.tagged(all_of(which, among("resource", varied)))])
