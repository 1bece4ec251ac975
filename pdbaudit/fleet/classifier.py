"""What each resource of a catalog is to an audit. Every source decides that here."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from itertools import chain
from typing import Any

from pdbaudit.fleet.needs import Needs
from pdbaudit.formats.programs import drop_in_folder
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENT,
    FRAGMENTS,
    LINE_EDITS,
    NATIVE_FRAGMENT,
    SCAFFOLDING,
    Ref,
    Resource,
    file_path,
    may_be_define,
    may_wrap,
)

Expansions = dict[Ref, set[Ref]]


class Role(Enum):
    EXPORT = auto()
    COPY = auto()
    # The Concat_fragment inside a Concat::Fragment, which stands for both.
    INNER_FRAGMENT = auto()
    OWN = auto()


def role_of(type_: str, exported: bool, file: str | None, tags: Collection[str]) -> Role:
    if exported:
        return Role.EXPORT
    if file is None and type_ not in SCAFFOLDING:
        return Role.COPY
    if type_ == NATIVE_FRAGMENT and FRAGMENT.lower() in tags:
        return Role.INNER_FRAGMENT
    return Role.OWN


def _role_clause(template: str) -> pql.Clause:
    inner = pql.clause("type = $type and tag = $tag", type=NATIVE_FRAGMENT, tag=FRAGMENT.lower())
    return pql.clause(f"exported = false and {template}", scaffolding=SCAFFOLDING, inner=inner)


# `role_of` in PQL, by the placeholders in queries/: a server sorts its resources itself.
ROLE_CLAUSES = {
    "is_copy": _role_clause("file is null and !(type in $scaffolding)"),
    # For a type that is no scaffolding. PostgreSQL takes a fifth longer to make sure of that.
    "is_collected": _role_clause("file is null"),
    "is_inner_fragment": _role_clause("file is not null and $inner"),
    "is_own": _role_clause("(file is not null or type in $scaffolding) and !($inner)"),
}


def keeps_parameters(type_: str) -> bool:
    """Whether audits read more of a node's own resource of this type than its names."""
    return may_be_define(type_) or type_ in (*FRAGMENTS, CONCAT_FILE, *LINE_EDITS, "Resources")


def drop_in_of(resource: Resource, needs: Needs) -> str:
    """The drop-in folder of a File, if it is in one. Such a File keeps its parameters too."""
    return drop_in_folder(file_path(resource), needs.programs) if resource.type == "File" else ""


def wrapped_files(expansions: Expansions, needs: Needs) -> set[Ref]:
    """The Files inside exported defines keep their parameters too, where those are needed."""
    if not needs.wrapped_files:
        return set()
    return {ref for ref in chain.from_iterable(expansions.values()) if ref.type == "File"}


def naming_parameters(alias: Any, name: Any) -> dict[str, Any]:
    """What is kept of the parameters of the other types."""
    given = {"alias": alias, "name": name}
    return {key: value for key, value in given.items() if value is not None}


def code_names(classes_and_types: Iterable[str]) -> frozenset[str]:
    """The names by which a policy, a manifest or a tag refers to code."""
    return frozenset(map(str.lower, classes_and_types)) - {"class"}


class Containment:
    """The `contains` edges of one catalog: all of them, or those around some resources."""

    def __init__(self) -> None:
        self._parents: dict[Ref, set[Ref]] = defaultdict(set)
        self._children: dict[Ref, set[Ref]] = defaultdict(set)

    def add(self, outer: Ref, inner: Ref) -> None:
        self._parents[inner].add(outer)
        # A class that a define includes is not part of it.
        if inner.type != "Class" and may_wrap(outer.type):
            self._children[outer].add(inner)

    def collected_in(self, copy: Ref) -> Ref | None:
        return min(self._parents.get(copy, ()), default=None)

    def code_around(self, export: Ref) -> tuple[str, ...]:
        """The classes, defines and node block that an export is inside, innermost first."""
        chain, seen = [export], {export}
        for inner in chain:
            outers = self._parents.get(inner, set()) - seen
            chain += sorted(outers)
            seen |= outers
        names = []
        for depth, outer in enumerate(chain[1:]):
            # Further out, which node block it is says nothing about the code, only about the host.
            if outer.type != "Stage" and (outer.type != "Node" or depth == 0):
                names.append(outer.code_name)
        return tuple(dict.fromkeys(names))

    def expansion(self, top: Ref) -> Expansions:
        """What an exported or collected define declares, and what those declare in turn."""
        found: Expansions = {}
        pending = [top]
        for outer in pending:
            if outer in self._children and outer not in found:
                found[outer] = self._children[outer]
                pending += found[outer]
        return found

    def is_expanded(self, export: Ref, inner_fragments: Collection[str]) -> bool:
        """Whether the exporter applies it too, given the titles of its inner fragments."""
        if export.type == FRAGMENT:
            return export.title in inner_fragments
        return export in self._children


def add_expansion(expansions: Expansions, found: Expansions) -> None:
    """A define may name its resources after the node, so the fleet's expansion is the union."""
    for outer, inner in found.items():
        expansions.setdefault(outer, set()).update(inner)
