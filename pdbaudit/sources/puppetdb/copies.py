"""Downloads from PuppetDB which node holds which copy (a collected resource), row by row.

PuppetDB names a copy by the hash of its type, title and parameters, so the parameters are fetched
only once for each hash. A copy also inherits the tags of the code that collected it, which later
serve to infer that code. Nodes, resources and groups of tags are kept as integer codes.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdbaudit.common.grouping import Numbering
from pdbaudit.fleet.catalogs import StoredExport
from pdbaudit.fleet.codes import CHUNK, NONE, Codes, Mask, codes, no_codes, pair_keys
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.puppetdb.session import (
    LONGEST_LIST,
    CatalogChangedError,
    Filter,
    Session,
    among,
)

NodeResource = tuple[int, Ref]  # a node's code, and a resource in its catalog


class TagGroup(NamedTuple):
    """A type and the tags that its copies inherited. The same code probably collected them all."""

    type: str
    inherited: frozenset[str]
    ambiguous: frozenset[str]  # a copy's own tags that name classes, and so may be inherited too

    def has_tag(self, tag: str) -> bool:
        return tag in self.inherited or tag in self.ambiguous


@dataclass(frozen=True)
class Copies:
    """A table with one row for each copy on each node. Its three columns hold codes."""

    node: Codes = field(default_factory=no_codes)
    resource: Codes = field(default_factory=no_codes)  # in `CopyDownloader.resources`
    tag_group: Codes = field(default_factory=no_codes)  # in `CopyDownloader.tag_groups`

    @staticmethod
    def join(tables: Iterable["Copies"]) -> "Copies":
        filled = [table for table in tables if len(table.node)] or [Copies()]
        if len(filled) == 1:
            return filled[0]
        return Copies(
            np.concatenate([table.node for table in filled]),
            np.concatenate([table.resource for table in filled]),
            np.concatenate([table.tag_group for table in filled]),
        )

    def where(self, rows: Mask | Codes) -> "Copies":
        return Copies(self.node[rows], self.resource[rows], self.tag_group[rows])


class CopyDownloader:
    """Downloads copies, and numbers the resources and groups of tags that it meets."""

    def __init__(self, session: Session, exports_by_hash: dict[str, list[StoredExport]]) -> None:
        self.session, self.exports_by_hash = session, exports_by_hash
        self.resources: Numbering[Resource] = Numbering()  # keyed by hash
        self.tag_groups: Numbering[TagGroup] = Numbering()

    def download(self, *filters: Filter) -> Copies:
        """Return the copies that pass the filters, reading the tags of every row."""
        tag_sets: Numbering[frozenset[str]] = Numbering()
        variants: Numbering[tuple[str, frozenset[str]]] = Numbering()
        nodes, row_variants = array("i"), array("i")
        for node, row in self.session.ask_by_node("copies-tagged", *filters):
            # Equal sets of tags share one object, to save memory.
            tags = tag_sets.values[tag_sets.code(self.session.without_host_tags(row.tags))]
            nodes.append(node)
            row_variants.append(variants.code((row.resource, tags)))
        self.fetch_parameters([hash_ for hash_, _ in variants.values], *filters)
        resources = codes(self.resource_code(hash_) for hash_, _ in variants.values)
        groups = codes(self._tag_group_code(hash_, tags) for hash_, tags in variants.values)
        return Copies(np.asarray(nodes), resources[row_variants], groups[row_variants])

    def download_sharing_tags(self, which: Filter) -> Copies:
        """Return the same as `download`, but read a copy's tags once if all its holders agree.

        Tags are most of a row, so this is quicker for copies that many nodes hold.
        """
        tag_sets: Numbering[frozenset[str]] = Numbering()
        variants = []
        for row in self.session.ask("copy-tags", which):
            variants.append((row.resource, tag_sets.code(self.session.without_host_tags(row.tags))))
        self.fetch_parameters([hash_ for hash_, _ in variants], which)
        group_by_hash: dict[str, int] = {}
        varying = set()  # the hashes whose tags differ between nodes
        for hash_, tag_set in variants:
            group = self._tag_group_code(hash_, tag_sets.values[tag_set])
            if group_by_hash.setdefault(hash_, group) != group:
                varying.add(hash_)
        if len(varying) > LONGEST_LIST:
            return self.download(which)

        nodes, resources, groups = array("i"), array("i"), array("i")
        for node, row in self.session.ask_by_node("copies", which):
            if row.resource not in group_by_hash:  # it is new since the last query
                varying.add(row.resource)
            elif row.resource not in varying:
                nodes.append(node)
                resources.append(self.resource_code(row.resource))
                groups.append(group_by_hash[row.resource])
        if len(varying) > LONGEST_LIST:
            return self.download(which)
        uniform = Copies(np.asarray(nodes), np.asarray(resources), np.asarray(groups))
        if not varying:
            return uniform
        return Copies.join([uniform, self.download(which, among("resource", varying))])

    def fetch_parameters(self, hashes: Iterable[str], *filters: Filter) -> None:
        """Add these copies to `resources`. Only those that differ from their export are fetched."""
        unknown = set()
        for hash_ in hashes:
            if hash_ in self.resources.codes:
                continue
            if hash_ in self.exports_by_hash:
                export = self.exports_by_hash[hash_][0]
                self.resources.code(hash_, Resource(export.type, export.title, export.parameters))
            else:
                unknown.add(hash_)
        if not unknown:
            return
        listed = among("resource", unknown) if len(unknown) <= LONGEST_LIST else None
        for row in self.session.ask("copy-parameters", *filters, listed):
            self.resources.code(row.resource, Resource(row.type, row.title, row.parameters))

    def resource_code(self, hash_: str) -> int:
        """Return the code of a copy whose parameters have been fetched."""
        if hash_ not in self.resources.codes:
            raise CatalogChangedError
        return self.resources.codes[hash_]

    def node_resources(self, copies: Copies) -> list[NodeResource]:
        """Return the node and the reference of each row."""
        rows = zip(copies.node.tolist(), copies.resource.tolist(), strict=True)
        return [(node, self.resources.values[code].ref) for node, code in rows]

    def is_of_type(self, copies: Copies, type_: str) -> Mask:
        """Return for each row whether the copy has this type."""
        by_group = np.array([group.type == type_ for group in self.tag_groups.values], np.bool_)
        return by_group[copies.tag_group]

    def _tag_group_code(self, hash_: str, tags: frozenset[str]) -> int:
        copy = self.resources.values[self.resource_code(hash_)]
        own = own_tags(copy)
        ambiguous = tags & own & self.session.classes
        return self.tag_groups.code(TagGroup(copy.type, tags - own, ambiguous))


def own_tags(resource: Resource) -> set[str]:
    """Return the tags that come from a resource's title and `tag`, and not from its container."""
    tags = set()
    for tag in (resource.title.lower(), *resource.explicit_tags):
        tags.add(tag)
        tags.update(tag.split("::"))
    return tags


def first_and_last_rows(group: Codes, node: Codes) -> tuple[Codes, Codes]:
    """Return, for each code in the column `group`, a row on its first node and one on its last."""
    size = int(group.max(initial=NONE)) + 1
    first, last = np.full(size, np.iinfo(np.int64).max), np.full(size, NONE, np.int64)
    for start in range(0, len(group), CHUNK):
        part = slice(start, start + CHUNK)
        # A key has the node in its high 32 bits, and the row's number in its low ones.
        keys = pair_keys(node[part], codes(np.arange(start, start + len(node[part]))))
        np.minimum.at(first, group[part], keys)
        np.maximum.at(last, group[part], keys)
    occurs = last != NONE
    return codes(first[occurs] & 0xFFFFFFFF), codes(last[occurs] & 0xFFFFFFFF)
