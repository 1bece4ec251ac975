"""Each node's concat files, the fragments that make them up, and where each fragment came from.

A fragment gets into a catalog in four ways: the node declares it, collects it, applies its own
export, or applies an exported define that declares ("wraps") it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import SelfCollection
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources, ResourcesByNode
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.manifests import Manifests
from pdbaudit.puppet.concat import ConcatFile, ConcatFiles, Fragment
from pdbaudit.puppet.resources import CONCAT_FILE, FRAGMENTS, Ref, Resource


class Piece(NamedTuple):
    """A fragment in one node's catalog, with its origin."""

    fragment: Fragment
    resource: Resource
    export: Export | None = None  # the fragment or the define around it; None if local or untraced
    foreign: bool = False  # it was collected from another node
    presumed: bool = False  # it is the node's own export, which the node is presumed to collect


@dataclass(eq=False)
class Concats:
    """The concat files and fragments of a whole fleet."""

    _exports: Exports
    _declared: DeclaredResources
    _copies: CopyIndex
    _self_collection: SelfCollection
    _manifests: Manifests

    def __post_init__(self) -> None:
        self.fragment = cache(Fragment.of)
        self.files = cache(self._find_files)
        self._shared_files = cache(ConcatFiles)  # nodes with the same files get the same object
        self._wrapped_fragments = cache(self._find_wrapped_fragments)
        self._family_targets = cache(self._find_family_targets)

    # The files.

    def _find_files(self, node: Node) -> ConcatFiles:
        """Return the concat files that a node declares or collects."""
        resources = [*self._declared_on[node], *self._collected_files.to(node).copy.distinct]
        files = tuple(resource for resource in resources if resource.type == CONCAT_FILE)
        return self._shared_files(files, by_any_tag=self._matches_any_tag(node.environment))

    @cached_property
    def all_files(self) -> ConcatFiles:
        """The concat files that any node declares."""
        environments: list[str | None] = [*self._manifests.environments] or [None]
        by_any_tag = any(self._matches_any_tag(name) for name in environments)
        return ConcatFiles(self._declared.of_type(CONCAT_FILE), by_any_tag=by_any_tag)

    def _matches_any_tag(self, environment: str | None) -> bool:
        """Return whether a fragment needs only one of a file's tags to land in it.

        That came with concat 10, as did the parameter `tagging`. If the manifests lack concat, it
        is taken to be that new: in older versions a list of tags has no use.
        """
        concat = self._manifests.define(environment, "Concat")
        return concat is None or "tagging" in concat.body.parameters

    @cached_property
    def _declared_on(self) -> ResourcesByNode:
        return self._declared.by_node((*FRAGMENTS, CONCAT_FILE))

    @cached_property
    def _collected_files(self) -> Flows:
        return self._copies.where(copy=lambda copy: copy.type == CONCAT_FILE)

    # The fragments.

    @cached_property
    def local(self) -> list[Resource]:
        """The fragments that nodes declare, including those inside collected defines."""
        fragments: list[Resource] = []
        for type_ in FRAGMENTS:
            fragments += self._declared.of_type(type_)
        return fragments

    @cached_property
    def _local_by_ref(self) -> dict[Ref, list[Resource]]:
        return grouped(self.local, lambda resource: resource.ref)

    @cached_property
    def flows(self) -> Flows:
        """The flows, traced or not, whose copy is a fragment or wraps one."""
        return self._copies.where(copy=self.fragments_in)

    def fragments_in(self, resource: Resource) -> list[Resource]:
        """Return an export or copy if it is a fragment, or else those that it wraps on any node."""
        if resource.type in FRAGMENTS:
            return [resource]
        fragments = []
        for ref in self._wrapped_fragments(resource.ref):
            fragments += self._local_by_ref[ref]
        return fragments

    def _find_wrapped_fragments(self, define: Ref) -> list[Ref]:
        return sorted(self._exports.expansion_of(define) & self._local_by_ref.keys())

    # What one node makes of them.

    def assembled(self, node: Node) -> dict[ConcatFile, list[Piece]]:
        """Return each of a node's concat files, with its pieces in the file's order."""
        files = self.files(node)
        assembled: dict[ConcatFile, list[Piece]] = {file: [] for file in files}
        by_address = grouped(self.pieces(node), lambda piece: piece.fragment.addresses)
        for pieces in by_address.values():
            for file in files.targeted_by(pieces[0].fragment):
                assembled[file] += pieces
        return {file: _in_order(file, pieces) for file, pieces in assembled.items()}

    def pieces(self, node: Node) -> list[Piece]:
        """Return every fragment in a node's catalog, whatever its target."""
        pieces = []
        define_around: dict[Ref, Export | None] = {}
        received = self.flows.to(node)
        for export, copy in zip(received.export, received.copy, strict=True):
            assert copy
            if copy.type in FRAGMENTS:
                pieces.append(Piece(self.fragment(copy), copy, export, foreign=True))
            else:
                define_around |= dict.fromkeys(self._wrapped_fragments(copy.ref), export)
        for piece in self.uncopied_pieces(node):
            if piece.resource.ref in define_around:
                piece = piece._replace(export=define_around[piece.resource.ref], foreign=True)
            pieces.append(piece)
        return pieces

    def uncopied_pieces(self, node: Node) -> list[Piece]:
        """Return the fragments that a node declares, or exports and applies itself.

        Those inside a collected define are among them, and are not marked as foreign here.
        """
        pieces = []
        define_around: dict[Ref, Export] = {}
        for export in self._exports.of_node(node):
            if export.type in FRAGMENTS:
                applied = self._self_collection(export)
                if applied is not NO:
                    fragment = self.fragment(export)
                    pieces.append(Piece(fragment, export, export, presumed=applied is MAYBE))
            elif export.expanded:
                define_around |= dict.fromkeys(self._wrapped_fragments(export.ref), export)
        for resource in self._declared_on[node]:
            if resource.type in FRAGMENTS:
                fragment = self.fragment(resource)
                pieces.append(Piece(fragment, resource, define_around.get(resource.ref)))
        return pieces

    # Where an export goes.

    def targets(self, resource: Resource) -> set[str]:
        """Return the titles and paths of the files that an export or a copy is meant for."""
        names = self._file_names([resource])
        if not isinstance(resource, Export):
            return names
        if resource.type in FRAGMENTS:
            # A receiver may override the target.
            return names | self._file_names(self._copies.of_export(resource).copy.distinct)
        # A define that nobody collects shows no target, so the rest of its family stands in.
        return names or self._family_targets(resource.family)

    def _find_family_targets(self, family: Family) -> set[str]:
        return self._file_names(self._exports.of_family(family))

    def _file_names(self, resources: Iterable[Resource]) -> set[str]:
        """Return the targets of these resources' fragments, and the files' titles and paths."""
        names = set()
        for resource in resources:
            for fragment in map(self.fragment, self.fragments_in(resource)):
                names.add(fragment.target)
                for file in self.all_files.targeted_by(fragment):
                    names |= {file.title, file.path}
        return names


def _in_order(file: ConcatFile, pieces: list[Piece]) -> list[Piece]:
    return sorted(pieces, key=lambda piece: file.sort_key(piece.fragment))
