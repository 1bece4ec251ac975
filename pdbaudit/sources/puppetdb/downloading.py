"""Copies, read row by row. PuppetDB names each by a hash, and its tags say who collected it."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdbaudit.fleet.catalogs import StoredExport
from pdbaudit.fleet.codes import CHUNK, NONE, Codes, Mask, codes, no_codes, pair_keys
from pdbaudit.puppet.resources import Resource
from pdbaudit.sources.numbering import Numbering
from pdbaudit.sources.puppetdb.edges import NodeResource
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, ChangedError, Filter, Reading, among


class Tagging(NamedTuple):
    """Copies that agree in this were, to all appearances, collected by the same code."""

    type: str
    inherited: frozenset[str]
    ambiguous: frozenset[str]  # own tags that are names of classes, and so may be inherited too

    def has(self, class_: str) -> bool:
        return class_ in self.inherited or class_ in self.ambiguous

    def inherits(self, class_: str) -> bool:
        """Whether only the container can have given it this tag."""
        of_type = self.type.lower()
        return class_ in self.inherited and class_ not in (of_type, *of_type.split("::"))


@dataclass(frozen=True)
class Copies:
    node: Codes = field(default_factory=no_codes)
    resource: Codes = field(default_factory=no_codes)
    tagging: Codes = field(default_factory=no_codes)

    @staticmethod
    def joined(parts: Iterable["Copies"]) -> "Copies":
        filled = [part for part in parts if len(part.node)] or [Copies()]
        if len(filled) == 1:
            return filled[0]
        columns = zip(*((part.node, part.resource, part.tagging) for part in filled), strict=True)
        return Copies(*map(np.concatenate, columns))

    def where(self, kept: Mask | Codes) -> "Copies":
        return Copies(self.node[kept], self.resource[kept], self.tagging[kept])


class CopyDownloader:
    def __init__(self, reading: Reading, exports_by_hash: dict[str, list[StoredExport]]) -> None:
        self.reading, self.exports_by_hash = reading, exports_by_hash
        # Now: two threads that waited for them in mid-answer would leave no turn to ask them.
        self._classes = reading.classes
        self.resources: Numbering[Resource] = Numbering()
        self.taggings: Numbering[Tagging] = Numbering()

    def helper(self) -> "CopyDownloader":
        """One for another thread. It has codes of its own, so that ours depend on no race."""
        return CopyDownloader(self.reading, self.exports_by_hash)

    def adopted(self, helper: "CopyDownloader", copies: Copies) -> Copies:
        """The helper's copies, in our codes."""
        resources = codes(map(self.resources.code, helper.resources.codes, helper.resources.values))
        taggings = codes(map(self.taggings.code, helper.taggings.values))
        return Copies(copies.node, resources[copies.resource], taggings[copies.tagging])

    def with_tags(self, *filters: Filter) -> Copies:
        """These copies, each row with its own tags."""
        tag_sets: Numbering[frozenset[str]] = Numbering()
        variants: Numbering[tuple[str, int]] = Numbering()
        nodes, held = array("i"), array("i")
        for node, row in self.reading.ask_by_node("copies-tagged", *filters):
            tag_set = tag_sets.code(self.reading.without_hosts(row.tags))
            nodes.append(node)
            held.append(variants.code((row.resource, tag_set)))
        taggings = self._taggings(variants.values, tag_sets.values, *filters)
        resources = codes(self.code(hash_) for hash_, _ in variants.values)
        return Copies(np.asarray(nodes), resources[held], codes(taggings)[held])

    def with_shared_tags(self, which: Filter) -> Copies:
        """Tags are most of a row, so where all holders of a copy agree they are read once."""
        tag_sets: Numbering[frozenset[str]] = Numbering()
        variants = []
        for row in self.reading.ask("copy-tags", which):
            variants.append((row.resource, tag_sets.code(self.reading.without_hosts(row.tags))))
        tagging_of: dict[str, int] = {}
        varied = set()
        taggings = self._taggings(variants, tag_sets.values, which)
        for (hash_, _), tagging in zip(variants, taggings, strict=True):
            if tagging_of.setdefault(hash_, tagging) != tagging:
                varied.add(hash_)
        if len(varied) > LONGEST_LIST:
            return self.with_tags(which)

        nodes, resources, inferred = array("i"), array("i"), array("i")
        for node, row in self.reading.ask_by_node("copies", which):
            if row.resource in varied or row.resource not in tagging_of:
                varied.add(row.resource)
                continue
            nodes.append(node)
            resources.append(self.code(row.resource))
            inferred.append(tagging_of[row.resource])
        if len(varied) > LONGEST_LIST:
            return self.with_tags(which)
        rest = self.with_tags(which, among("resource", varied)) if varied else Copies()
        return Copies.joined([Copies(*map(np.asarray, (nodes, resources, inferred))), rest])

    def fetch_parameters(self, hashes: Iterable[str], *filters: Filter) -> None:
        """Give each hash a code. Only the copies that differ from their export are fetched."""
        unknown = set()
        for hash_ in hashes:
            if exports := self.exports_by_hash.get(hash_):
                same = exports[0]
                self.resources.code(hash_, Resource(same.type, same.title, same.parameters))
            elif hash_ not in self.resources.codes:
                unknown.add(hash_)
        if not unknown:
            return
        few = among("resource", unknown) if len(unknown) <= LONGEST_LIST else None
        for row in self.reading.ask("copy-parameters", *filters, few):
            self.resources.code(row.resource, Resource(row.type, row.title, row.parameters))

    def code(self, hash_: str) -> int:
        if hash_ not in self.resources.codes:
            raise ChangedError
        return self.resources.codes[hash_]

    def located(self, copies: Copies) -> list[NodeResource]:
        held = zip(copies.node.tolist(), copies.resource.tolist(), strict=True)
        return [(node, self.resources.values[code].ref) for node, code in held]

    def _taggings(
        self, variants: list[tuple[str, int]], tag_sets: list[frozenset[str]], *filters: Filter
    ) -> list[int]:
        """The code of the tagging of each hash with one of the sets of tags."""
        self.fetch_parameters((hash_ for hash_, _ in variants), *filters)
        found = []
        for hash_, tag_set in variants:
            copy, tags = self.resources.values[self.code(hash_)], tag_sets[tag_set]
            own = own_tags(copy)
            tagging = Tagging(copy.type, tags - own, tags & own & self._classes)
            found.append(self.taggings.code(tagging))
        return found


def own_tags(resource: Resource) -> set[str]:
    """The tags that a resource has wherever it stands, but for its type's."""
    own = {resource.title.lower(), *resource.explicit_tags}
    return own.union(*(tag.split("::") for tag in own))


def first_and_last(group: Codes, node: Codes) -> tuple[Codes, Codes]:
    """For each group that occurs, a row on the first node that has one, and a row on the last."""
    size = int(group.max(initial=NONE)) + 1
    first, last = np.full(size, np.iinfo(np.int64).max), np.full(size, NONE, np.int64)
    for start in range(0, len(group), CHUNK):
        part = slice(start, start + CHUNK)
        keys = pair_keys(node[part], codes(np.arange(start, start + len(node[part]))))
        np.minimum.at(first, group[part], keys)
        np.maximum.at(last, group[part], keys)
    occurs = last != NONE
    return codes(first[occurs] & 0xFFFFFFFF), codes(last[occurs] & 0xFFFFFFFF)
