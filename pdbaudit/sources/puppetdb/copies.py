"""Which node holds which copy: for each type, the cheapest way to find out."""

from collections import Counter, defaultdict
from concurrent.futures import Future

import numpy as np

from pdbaudit.fleet.codes import NONE, Codes, Mask, codes, distinct, distinct_pairs, marked, tally
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.counting import deduce
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Filter, Reading, among

# With fewer copies of a type than this, counting them saves nothing.
WORTH_COUNTING = 50_000
# Nor does anything but a plain download, unless an export has about this many receivers.
WIDELY_SHARED = 8
# Each check of a collecting class is a pass over the copies in PostgreSQL.
MOST_CLASSES_CHECKED = 5

Held = dict[str, Counter[int]]


def count_by_node(reading: Reading, which: Filter) -> Held:
    """By type, how many copies each active node holds. NONE stands for the nodes that are new."""
    held: Held = defaultdict(Counter)
    for row in reading.ask("copies-by-node", which):
        node = reading.node_codes.get(row.certname, NONE)
        if node == NONE or reading.nodes[node].active:
            held[row.type][node] += row.count
    return held


class CopyReader:
    def __init__(self, downloader: CopyDownloader) -> None:
        self.downloader, self._reading = downloader, downloader.reading
        self._taggings = downloader.taggings.values
        self._deduced: set[str] = set()
        # Deduced types, each with a class whose tag on them has been counted.
        self._counted: set[tuple[str, str]] = set()

    def read(self, types: set[str] | None, scope: Filter, counts: Future[Held] | None) -> Copies:
        """The copies of these types, or of all, on the nodes that `scope` allows.

        `counts` is their `count_by_node`, if that is under way.
        """
        if types == set():
            return Copies()
        of_types = among("type", types) if types else None
        if scope:
            return self.downloader.with_tags(of_types, scope)
        parts, widely_shared, narrowly_shared, counted = [], [], [], []
        by_type = counts.result() if counts else count_by_node(self._reading, of_types)
        for type_, held in sorted(by_type.items()):
            if held.total() < WIDELY_SHARED * max(held.values()):
                narrowly_shared.append(type_)
            # The counts by copy would include a node that is new since the read began.
            elif held.total() >= WORTH_COUNTING and NONE not in held:
                helper = self.downloader.helper()
                counted.append((type_, helper, self._reading.begin(deduce, helper, type_, held)))
            else:
                widely_shared.append(type_)
        if widely_shared:
            parts.append(self._download(among("type", widely_shared)))
        if narrowly_shared:
            parts.append(self.downloader.with_tags(among("type", narrowly_shared)))
        if counted:
            # The proof by tags will need them, and what follows leaves PuppetDB nearly idle.
            self._reading.begin(self._reading.types)
        for type_, helper, deducing in counted:
            if deduced := deducing.result():
                self._deduced.add(type_)
                parts.append(self.downloader.adopted(helper, deduced))
            else:
                parts.append(self._download(among("type", [type_])))
        return Copies.joined(parts)

    def corrected(self, copies: Copies, collected_in: Codes, containers: list[Ref]) -> Copies:
        """The same copies, unless counts show that some lack their supposed collector's tag."""
        if not self._deduced:
            return copies
        miscounted: dict[str, set[int]] = defaultdict(set)
        for type_, class_ in self._collecting_classes(copies, collected_in, containers):
            self._counted.add((type_, class_))
            if nodes := self._miscounted(copies, type_, class_):
                miscounted[type_] |= nodes
        for type_, nodes in miscounted.items():
            of_type = among("type", [type_])
            doubted = self._of_type(copies, type_)
            if len(nodes) > LONGEST_LIST:
                again = self._download(of_type)
            else:
                doubted &= marked(codes(nodes), len(self._reading.nodes))[copies.node]
                again = self.downloader.with_tags(of_type, self._reading.on(nodes))
            copies = Copies.joined([copies.where(~doubted), again])
        return copies

    def are_deduced(self, copies: Copies, rows: Mask) -> bool:
        """Whether the tags of some of these copies were not read."""
        used = distinct(copies.tagging[rows])
        return any(self._taggings[code].type in self._deduced for code in used)

    def known_to_inherit(self, copies: Copies, class_: str) -> Mask:
        """The copies of which it was read, or counted, that their container gave them this tag."""
        known: Mask = np.array([each.inherits(class_) for each in self._taggings])[copies.tagging]
        for type_ in self._deduced:
            unknown = self._of_type(copies, type_)
            if (type_, class_) in self._counted:
                # A count does not say which of a node's copies lack the tag.
                mixed = marked(copies.node[unknown & ~known], len(self._reading.nodes))
                unknown &= mixed[copies.node]
            known &= ~unknown
        return known

    def _of_type(self, copies: Copies, type_: str) -> Mask:
        found: Mask = np.array([each.type == type_ for each in self._taggings])[copies.tagging]
        return found

    def _collecting_classes(
        self, copies: Copies, collected_in: Codes, containers: list[Ref]
    ) -> list[tuple[str, str]]:
        """The classes that collect the most of what was deduced, each with the type."""
        sizes = tally(copies.tagging, len(self._taggings))
        taken: Counter[tuple[str, str]] = Counter()
        for tagging, code in distinct_pairs(copies.tagging, collected_in):
            type_ = self._taggings[tagging].type
            if type_ in self._deduced and code != NONE and containers[code].type == "Class":
                taken[type_, containers[code].code_name] += int(sizes[tagging])
        return [pair for pair, _ in taken.most_common(MOST_CLASSES_CHECKED)]

    def _miscounted(self, copies: Copies, type_: str, class_: str) -> set[int]:
        """The nodes on which the copies without this tag are not as many as supposed."""
        lacking = np.array([each.type == type_ and not each.has(class_) for each in self._taggings])
        supposed = tally(copies.node[lacking[copies.tagging]], len(self._reading.nodes))
        untagged = pql.clause("type = $type and !(tag = $tag)", type=type_, tag=class_)
        for node, number in count_by_node(self._reading, untagged)[type_].items():
            if node != NONE:
                supposed[node] -= number
        return set(np.flatnonzero(supposed).tolist())

    def _download(self, which: Filter) -> Copies:
        # A node block's name is a tag of all that is inside it, so hardly any would share tags.
        if WIDELY_SHARED * self._reading.node_blocks > len(self._reading.nodes):
            return self.downloader.with_tags(which)
        return self.downloader.with_shared_tags(which)
