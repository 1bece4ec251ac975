"""Concat files as the concat module assembles them, with the origin of every piece."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.codes import NONE, Index, distinct
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.resources import CONCAT_FILE, FRAGMENT, FRAGMENTS, Ref, Resource, strings

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet

_UNSAFE_IN_TAG = re.compile(r"[\\/:~\s+*()@]")


@dataclass(frozen=True)
class Fragment:
    name: str
    target: str
    tag: tuple[str, ...]
    order: str
    text: str | None  # None: it has a source, or its content was not stored
    sources: tuple[str, ...]

    @classmethod
    def of(cls, resource: Resource) -> "Fragment":
        given = resource.parameters
        target = str(given.get("target", ""))
        defined = resource.type == FRAGMENT
        content = given.get("content")
        return cls(
            name=str(given.get("name", resource.title)),
            target=target,
            tag=(_UNSAFE_IN_TAG.sub("_", target),) if defined else tuple(strings(given.get("tag"))),
            order=str(given.get("order", "10")),
            text=content if isinstance(content, str) else None,
            sources=tuple(strings(given.get("source"))),
        )

    def __hash__(self) -> int:
        return hash((self.name, self.text))

    @cached_property
    def alpha_key(self) -> tuple[str, ...]:
        return tuple(f"{self.order}___{self.name}".split("__", 1))

    @cached_property
    def numeric_key(self) -> tuple[tuple[int, int, str], ...]:
        # Ruby refuses to compare a number with text, so any order will do for such a mixture.
        return tuple(
            (0, int(part), "") if re.fullmatch("[0-9]{1,4000}", part) else (1, 0, part)
            for part in f"{self.order}___{self.name}".split("___", 1)
        )


class Piece(NamedTuple):
    """A fragment in one node's catalog."""

    fragment: Fragment
    resource: Resource
    export: int = NONE  # the export that it is or is inside; NONE if local or untraced
    foreign: bool = False
    presumed: bool = False  # the node's own export, which it is presumed to collect


@dataclass(frozen=True)
class ConcatFile:
    title: str
    path: str
    tag: tuple[str, ...]
    numeric: bool
    ensure_newline: bool
    format: str
    present: bool

    @classmethod
    def of(cls, resource: Resource) -> "ConcatFile":
        given = resource.parameters
        return cls(
            title=resource.title,
            path=str(given.get("path", resource.title)),
            tag=tuple(strings(given.get("tag"))),
            numeric=given.get("order", "numeric") == "numeric",
            ensure_newline=given.get("ensure_newline") in (True, "true", "yes"),
            format=str(given.get("format", "plain")),
            present=given.get("ensure") != "absent",
        )

    def takes(self, fragment: Fragment) -> bool:
        by_tag = bool(fragment.tag) and fragment.tag == self.tag
        return by_tag or fragment.target in (self.title, self.path)

    def assemble(self, pieces: Iterable[Piece]) -> list[Piece]:
        """The pieces that belong in this file, in order."""
        taken = [piece for piece in pieces if self.takes(piece.fragment)]
        if self.numeric:
            return sorted(taken, key=lambda piece: piece.fragment.numeric_key)
        return sorted(taken, key=lambda piece: piece.fragment.alpha_key)

    def text_of(self, fragment: Fragment) -> str | None:
        if fragment.text is not None and self.ensure_newline and not fragment.text.endswith("\n"):
            return fragment.text + "\n"
        return fragment.text


class Concats:
    """The concat files and fragments of every node."""

    def __init__(self, fleet: "Fleet") -> None:
        self._fleet = fleet
        self._fragments: dict[Resource, Fragment] = {}
        self._copied: dict[int, Piece] = {}

    def fragment(self, resource: Resource) -> Fragment:
        if resource not in self._fragments:
            self._fragments[resource] = Fragment.of(resource)
        return self._fragments[resource]

    def files(self, node: int) -> list[ConcatFile]:
        fleet = self._fleet
        held = [fleet.resources[code] for code in self._declared[node].tolist()]
        held += (fleet.resources[copy] for copy in self._received_files[node].tolist())
        files = (ConcatFile.of(resource) for resource in held if resource.type == CONCAT_FILE)
        return sorted(files, key=lambda file: file.path)

    def pieces(self, node: int) -> list[Piece]:
        """Every fragment in the node's catalog, whatever its target."""
        fleet = self._fleet
        pieces = []
        inside_copies: dict[Ref, int] = {}
        for export, _, copy, _ in self._rows[self._rows_by_node[node]]:
            resource = fleet.resources[copy]
            if resource.type not in FRAGMENTS:
                inside_copies.update(dict.fromkeys(self._wrapped[resource.ref], export))
                continue
            if copy not in self._copied:
                self._copied[copy] = Piece(self.fragment(resource), resource, export, True)
            pieces.append(self._copied[copy])
        for piece in self.undelivered_pieces(node):
            owner = inside_copies.get(piece.resource.ref)
            pieces.append(piece if owner is None else piece._replace(export=owner, foreign=True))
        return pieces

    def undelivered_pieces(self, node: int) -> list[Piece]:
        """The fragments that are not copies. Some may yet be inside a collected define."""
        fleet = self._fleet
        pieces = []
        inside_exports: dict[Ref, int] = {}
        for export in fleet.exports_by_node[node].tolist():
            own = fleet.exports[export]
            if own.type not in FRAGMENTS:
                if own.expanded:
                    inside_exports.update(dict.fromkeys(self._wrapped.get(own.ref, ()), export))
            elif (applied := fleet.self_collection(export)) != SelfCollection.NO:
                presumed = applied == SelfCollection.PRESUMED
                pieces.append(Piece(self.fragment(own), own, export, presumed=presumed))
        for code in self._declared[node].tolist():
            if (local := fleet.resources[code]).type in FRAGMENTS:
                pieces.append(
                    Piece(self.fragment(local), local, inside_exports.get(local.ref, NONE))
                )
        return pieces

    def carried(self, resource: Resource) -> list[Resource]:
        """The fragments that an export or copy is, or expands to on some node."""
        if resource.type in FRAGMENTS:
            return [resource]
        return [each for ref in self._wrapped.get(resource.ref, ()) for each in self.local[ref]]

    def file_names(self, fragment: Fragment) -> set[str]:
        """Its target, and the titles and paths of the files that take it on any node."""
        return {fragment.target}.union(
            self._file_names.get(fragment.target, ()), self._file_names.get(fragment.tag, ())
        )

    def targets(self, export: int) -> set[str]:
        """The names of the files that an export is meant for, or ends up in."""
        fleet = self._fleet
        if fleet.exports[export].type not in FRAGMENTS:
            # Only where a define is collected does it show its target; its siblings stand in.
            own = self.names_of([fleet.exports[export]])
            return own or self._family_targets[fleet.family_of[export]]
        copies = distinct(fleet.flows.of_exports(export, export + 1).copy)
        return self.names_of([fleet.exports[export], *(fleet.resources[c] for c in copies)])

    def names_of(self, resources: Iterable[Resource]) -> set[str]:
        carried = (each for resource in resources for each in self.carried(resource))
        return {name for each in carried for name in self.file_names(self.fragment(each))}

    @cached_property
    def _family_targets(self) -> list[set[str]]:
        exports = self._fleet.exports
        return [self.names_of(exports[e] for e in each.exports) for each in self._fleet.families]

    @cached_property
    def _file_names(self) -> dict[str | tuple[str, ...], set[str]]:
        names: dict[str | tuple[str, ...], set[str]] = defaultdict(set)
        for file in self.all_files:
            for key in (file.title, file.path, file.tag or file.title):
                names[key] |= {file.title, file.path}
        return names

    @cached_property
    def local(self) -> dict[Ref, list[Resource]]:
        """The fragments that nodes declare, those inside collected defines included."""
        by_ref = defaultdict(list)
        for type_ in FRAGMENTS:
            for code in self._fleet.declared_by_type.get(type_, []):
                by_ref[self._fleet.resources[code].ref].append(self._fleet.resources[code])
        return dict(by_ref)

    @cached_property
    def _wrapped(self) -> dict[Ref, list[Ref]]:
        inner = {
            parent: sorted(ref for ref in self._fleet.inside(parent) if ref in self.local)
            for parent in self._fleet.catalogs.expansions
        }
        return {parent: refs for parent, refs in inner.items() if refs}

    @cached_property
    def _declared(self) -> Index:
        declared = self._fleet.catalogs.declared
        types = (*FRAGMENTS, CONCAT_FILE)
        wanted = np.array([each.type in types for each in self._fleet.resources], np.bool_)
        kept = wanted[declared.resource]
        return Index(declared.node[kept], declared.resource[kept])

    def copies_of(self, wanted: Iterable[int]) -> Flows:
        fleet = self._fleet
        chosen = np.zeros(len(fleet.resources), np.bool_)
        chosen[list(wanted)] = True
        parts = [rows[chosen[rows.copy]] for rows in (fleet.flows, fleet.untraced)]
        return Flows.joined([part for part in parts if part])

    @cached_property
    def _rows(self) -> Flows:
        resources = self._fleet.resources
        return self.copies_of(
            copy
            for copy in self._fleet.candidates
            if resources[copy].type in FRAGMENTS or resources[copy].ref in self._wrapped
        )

    @cached_property
    def _rows_by_node(self) -> Index:
        return Index(self._rows.receiver, np.arange(len(self._rows), dtype=np.int32))

    @cached_property
    def _received_files(self) -> Index:
        resources = self._fleet.resources
        rows = self.copies_of(c for c in self._fleet.candidates if resources[c].type == CONCAT_FILE)
        return Index(rows.receiver, rows.copy)

    @cached_property
    def copies(self) -> list[int]:
        """The copies that are, or wrap, a fragment."""
        return distinct(self._rows.copy)

    @cached_property
    def merged(self) -> set[str]:
        """The paths of the files that are merged as YAML or JSON, not joined."""
        return {file.path for file in self.all_files if file.format != "plain"}

    @cached_property
    def all_files(self) -> list[ConcatFile]:
        fleet = self._fleet
        held = fleet.declared_by_type.get(CONCAT_FILE, [])
        return [ConcatFile.of(fleet.resources[code]) for code in held]
