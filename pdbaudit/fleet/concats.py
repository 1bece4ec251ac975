"""Every node's concat files, with the origin of every piece."""

from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources, ResourcesByNode
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.self_collection import SelfCollection
from pdbaudit.manifests import Manifests
from pdbaudit.puppet.concat import ConcatFile, ConcatFiles, Fragment
from pdbaudit.puppet.resources import CONCAT_FILE, FRAGMENTS, Ref, Resource


class Piece(NamedTuple):
    """A fragment in one node's catalog."""

    fragment: Fragment
    resource: Resource
    export: Export | None = None  # that it is or is inside; None if it is local or untraced
    foreign: bool = False
    presumed: bool = False  # the node's own export, which it is presumed to collect


class Concats:
    def __init__(
        self,
        exports: Exports,
        declared: DeclaredResources,
        trail: CopyIndex,
        self_collection: SelfCollection,
        manifests: Manifests,
    ) -> None:
        self._exports, self._declared, self._trail = exports, declared, trail
        self._self_collection = self_collection
        self._manifests = manifests
        self._routes_by_any_tag = cache(self._has_tagging)
        self.fragment = cache(Fragment.of)
        self.files = cache(self._files)
        self._files_of = cache(ConcatFiles)
        self._family_targets = cache(self._find_family_targets)
        self._wrapped = cache(self._find_wrapped)
        self._copied_piece = lru_cache(1 << 16)(self._make_copied_piece)

    def _files(self, node: Node) -> ConcatFiles:
        held = [*self._declared_on[node], *self._received_files.get(node, ())]
        files = tuple(resource for resource in held if resource.type == CONCAT_FILE)
        return self._files_of(files, by_any_tag=self._routes_by_any_tag(node.environment))

    def _has_tagging(self, environment: str | None) -> bool:
        """Whether concat is 10 or later. Unseen it is, since a list of tags has no use before."""
        concat = self._manifests.define(environment, "Concat")
        return concat is None or "tagging" in concat.body.parameters

    def assembled(self, node: Node) -> dict[ConcatFile, list[Piece]]:
        """Each of the node's files, with its pieces in order."""
        files = self.files(node)
        found: dict[ConcatFile, list[Piece]] = {file: [] for file in files}
        by_address = grouped(self.pieces(node), lambda piece: piece.fragment.addresses)
        for pieces in by_address.values():
            for file in files.taking(pieces[0].fragment):
                found[file] += pieces
        return {file: _in_order(file, pieces) for file, pieces in found.items()}

    def pieces(self, node: Node) -> list[Piece]:
        """Every fragment in the node's catalog, whatever its target."""
        pieces = []
        collected_define: dict[Ref, Export | None] = {}
        received = self.flows.to(node)
        for export, copy in zip(received.export, received.copy, strict=True):
            assert copy
            if copy.type in FRAGMENTS:
                pieces.append(self._copied_piece(copy, export))
            else:
                collected_define |= dict.fromkeys(self._wrapped(copy.ref), export)
        for piece in self.uncopied_pieces(node):
            if (ref := piece.resource.ref) in collected_define:
                piece = piece._replace(export=collected_define[ref], foreign=True)
            pieces.append(piece)
        return pieces

    def _make_copied_piece(self, copy: Resource, export: Export | None) -> Piece:
        return Piece(self.fragment(copy), copy, export, foreign=True)

    def uncopied_pieces(self, node: Node) -> list[Piece]:
        """The fragments that are not copies. Some may yet be inside a collected define."""
        pieces = []
        own_define: dict[Ref, Export] = {}
        for export in self._exports.of_node(node):
            if export.type not in FRAGMENTS:
                if export.expanded:
                    own_define |= dict.fromkeys(self._wrapped(export.ref), export)
            elif (applied := self._self_collection(export)) is not NO:
                pieces.append(
                    Piece(self.fragment(export), export, export, presumed=applied is MAYBE)
                )
        for resource in self._declared_on[node]:
            if resource.type in FRAGMENTS:
                pieces.append(
                    Piece(self.fragment(resource), resource, own_define.get(resource.ref))
                )
        return pieces

    def fragments_in(self, resource: Resource) -> list[Resource]:
        """The fragments that an export or copy is, or expands to on some node."""
        if resource.type in FRAGMENTS:
            return [resource]
        fragments = []
        for ref in self._wrapped(resource.ref):
            fragments += self._local_by_ref[ref]
        return fragments

    def file_names(self, fragment: Fragment) -> set[str]:
        """Its target, and the titles and paths of the files that take it on any node."""
        names = {fragment.target}
        for file in self.all_files.taking(fragment):
            names |= {file.title, file.path}
        return names

    def targets(self, resource: Resource) -> set[str]:
        """The names of the files that an export or copy is meant for, or ends up in."""
        names = self._names_of([resource])
        if not isinstance(resource, Export):
            return names
        if resource.type in FRAGMENTS:
            return names | self._names_of(self._trail.of_export(resource).copy.distinct)
        # Only where a define is collected does it show its target; its siblings stand in.
        return names or self._family_targets(resource.family)

    def _names_of(self, resources: Iterable[Resource]) -> set[str]:
        names = set()
        for resource in resources:
            for each in self.fragments_in(resource):
                names |= self.file_names(self.fragment(each))
        return names

    def _find_family_targets(self, family: Family) -> set[str]:
        return self._names_of(self._exports.of_family(family))

    def _find_wrapped(self, define: Ref) -> list[Ref]:
        return sorted(self._exports.expansion_of(define) & self._local_by_ref.keys())

    @cached_property
    def local(self) -> list[Resource]:
        """The fragments that nodes declare, those inside collected defines included."""
        return [resource for type_ in FRAGMENTS for resource in self._declared.of_type(type_)]

    @cached_property
    def _local_by_ref(self) -> dict[Ref, list[Resource]]:
        return grouped(self.local, lambda resource: resource.ref)

    @cached_property
    def _declared_on(self) -> ResourcesByNode:
        return self._declared.by_node((*FRAGMENTS, CONCAT_FILE))

    @cached_property
    def flows(self) -> Flows:
        """The copies, traced or not, that are or wrap a fragment."""
        return self._trail.where(copy=self.fragments_in)

    @cached_property
    def _received_files(self) -> dict[Node, list[Resource]]:
        flows = self._trail.where(copy=lambda copy: copy.type == CONCAT_FILE)
        return {node: [*flows.to(node).copy.distinct] for node in flows.receivers}

    @cached_property
    def all_files(self) -> ConcatFiles:
        environments: list[str | None] = [*self._manifests.environments] or [None]
        by_any_tag = any(map(self._routes_by_any_tag, environments))
        return ConcatFiles(self._declared.of_type(CONCAT_FILE), by_any_tag=by_any_tag)


def _in_order(file: ConcatFile, pieces: list[Piece]) -> list[Piece]:
    return sorted(pieces, key=lambda piece: file.order_of(piece.fragment))
