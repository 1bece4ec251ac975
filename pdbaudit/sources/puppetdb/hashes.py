"""Copies as PuppetDB names them, by hash, and what their tags say of who collected them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import NONE, Codes, codes, no_codes
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Resource
from pdbaudit.sources.puppetdb.reading import (
    LONGEST_LIST,
    ChangedError,
    Interned,
    Reading,
    all_of,
    among,
)
from pdbaudit.sources.records import Record, required, resource_from


class Context(NamedTuple):
    """Copies that agree in this were, to all appearances, collected by the same code."""

    type: str
    inherited: frozenset[str]
    hiding: frozenset[str]  # own tags that are names of classes, and so may be inherited too

    def has(self, class_: str) -> bool:
        return class_ in self.inherited or class_ in self.hiding


@dataclass
class Copies:
    node: Codes = field(default_factory=no_codes)
    resource: Codes = field(default_factory=no_codes)
    context: Codes = field(default_factory=no_codes)

    @staticmethod
    def joined(parts: Iterable["Copies"]) -> "Copies":
        filled = [part for part in parts if len(part.node)] or [Copies()]
        if len(filled) == 1:
            return filled[0]
        columns = zip(*((p.node, p.resource, p.context) for p in filled), strict=True)
        return Copies(*map(np.concatenate, columns))

    def where(self, kept: np.ndarray) -> "Copies":
        return Copies(self.node[kept], self.resource[kept], self.context[kept])


class Hashes:
    def __init__(self, reading: Reading, exports: dict[str, list[Export]]) -> None:
        """`exports` is by hash: a copy with the same hash needs no fetching."""
        self.reading, self.exports = reading, exports
        self.contexts: Interned[Context, Context] = Interned()
        self._tag_sets: Interned[frozenset[str], frozenset[str]] = Interned()

    def tagged(self, which: pql.Clause) -> Copies:
        """These copies, read row by row with their tags."""
        kinds: dict[tuple[str, int], int] = {}
        nodes, found = array("i"), array("i")
        for row in self.reading.ask("copies-tagged", which=which):
            if (node := self.reading.node(row)) != NONE:
                nodes.append(node)
                kind = required(row, "resource", str), self._tag_set(row)
                found.append(kinds.setdefault(kind, len(kinds)))
        self.learn((hash_ for hash_, _ in kinds), which)
        positions = np.frombuffer(found, np.int32)
        return Copies(
            np.frombuffer(nodes, np.int32),
            codes(self.code(hash_) for hash_, _ in kinds)[positions],
            codes(self._context(*kind) for kind in kinds)[positions],
        )

    def contexts_by_hash(self, which: pql.Clause) -> dict[str, set[int]]:
        tag_sets: dict[str, set[int]] = defaultdict(set)
        for row in self.reading.ask("copy-tags", which=which):
            tag_sets[required(row, "resource", str)].add(self._tag_set(row))
        self.learn(tag_sets, which)
        return {h: {self._context(h, each) for each in sets} for h, sets in tag_sets.items()}

    def learn(self, hashes: Iterable[str], which: pql.Clause) -> None:
        """Make sure that each hash has a code, fetching the copies that differ from an export."""
        resources = self.reading.resources
        unknown = set()
        for each in hashes:
            if alike := self.exports.get(each):
                same = alike[0]
                resources.code(each, partial(Resource, same.type, same.title, same.parameters))
            elif resources.get(each) is None:
                unknown.add(each)
        if not unknown:
            return
        few = among("resource", unknown) if len(unknown) <= LONGEST_LIST else None
        for row in self.reading.ask("copy-parameters", which=all_of(which, few)):
            resources.code(required(row, "resource", str), partial(resource_from, row))

    def code(self, hash_: str) -> int:
        code = self.reading.resources.get(hash_)
        if code is None:
            raise ChangedError
        return code

    def _tag_set(self, row: Record) -> int:
        tags = self.reading.without_hosts(required(row, "tags", list))
        return self._tag_sets.code(tags, lambda: tags)

    def _context(self, hash_: str, tag_set: int) -> int:
        copy, tags = self.reading.resources.values[self.code(hash_)], self._tag_sets.values[tag_set]
        own = own_tags(copy)
        key = Context(copy.type, tags - own, tags & own & self.reading.classes)
        return self.contexts.code(key, lambda: key)


def own_tags(resource: Resource) -> set[str]:
    """The tags that a resource has wherever it stands, but for its type's."""
    own = {resource.title.lower(), *resource.explicit_tags}
    return own.union(*(tag.split("::") for tag in own))
