"""The rules by which every source sorts a catalog's resources, and reads its containment edges.

They say which resources are exports and which are collected copies, which keep their parameters,
and what code is around or inside a resource. They are here so that all sources agree.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import Any

from pdbaudit.fleet.selection import Needs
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

Expansions = dict[Ref, set[Ref]]  # the resources that each instance of a define declares


class Role(Enum):
    """How a resource came to be in a catalog."""

    EXPORT = auto()
    COPY = auto()  # collected from another node
    INNER_FRAGMENT = auto()  # the Concat_fragment inside a Concat::Fragment, which stands for both
    OWN = auto()  # any other resource that the node declares


def role_of(type_: str, exported: bool, file: str | None, tags: Collection[str]) -> Role:
    """Return a resource's role. Puppet drops the file and line of a resource that it collects."""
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


# `role_of` as PQL conditions, so that a server can sort its own resources. The keys are the names
# of placeholders in queries/.
ROLE_CLAUSES = {
    "is_copy": _role_clause("file is null and !(type in $scaffolding)"),
    # `is_copy` for a type that is known not to be Class, Node or Stage. It is a fifth quicker.
    "is_collected": _role_clause("file is null"),
    "is_inner_fragment": _role_clause("file is not null and $inner"),
    "is_own": _role_clause("(file is not null or type in $scaffolding) and !($inner)"),
}


def keeps_parameters(type_: str) -> bool:
    """Return whether sources keep all the parameters of a node's own resources of this type."""
    return may_be_define(type_) or type_ in (*FRAGMENTS, CONCAT_FILE, *LINE_EDITS, "Resources")


def drop_in_of(resource: Resource, needs: Needs) -> str:
    """Return the drop-in folder that a File is in, or "". Such a File keeps its parameters too."""
    return drop_in_folder(file_path(resource), needs.programs) if resource.type == "File" else ""


def wrapped_files(expansions: Expansions, needs: Needs) -> set[Ref]:
    """Return the Files inside exported defines, if the command needs their parameters too."""
    files: set[Ref] = set()
    if needs.wrapped_files:
        for children in expansions.values():
            files.update(child for child in children if child.type == "File")
    return files


def naming_parameters(alias: Any, name: Any) -> dict[str, Any]:
    """Return the only parameters that are kept of any other resource: those that name it."""
    parameters = {"alias": alias, "name": name}
    return {key: value for key, value in parameters.items() if value is not None}


def code_names(classes_and_types: Iterable[str]) -> frozenset[str]:
    """Return the lower-case names by which a policy, a manifest or a tag refers to this code."""
    return frozenset(name.lower() for name in classes_and_types) - {"class"}


class Containment:
    """The `contains` edges of one catalog: all of them, or those around some resources."""

    def __init__(self) -> None:
        self._parents: dict[Ref, set[Ref]] = defaultdict(set)
        self._children: dict[Ref, set[Ref]] = defaultdict(set)

    def add(self, outer: Ref, inner: Ref) -> None:
        self._parents[inner].add(outer)
        # Only a define's children are wanted, and a class that it includes is not part of it.
        if inner.type != "Class" and may_wrap(outer.type):
            self._children[outer].add(inner)

    def collected_in(self, copy: Ref) -> Ref | None:
        """Return the class, define or node block that collected a copy, or None with no edge."""
        return min(self._parents.get(copy, ()), default=None)

    def code_around(self, export: Ref) -> tuple[str, ...]:
        """Return the names of the classes, defines and node block around it, innermost first."""
        chain, seen = [export], {export}
        for inner in chain:  # the list grows as the loop goes
            parents = self._parents.get(inner, set()) - seen
            chain += sorted(parents)
            seen |= parents
        names = []
        for depth, outer in enumerate(chain[1:]):
            # A node block further out says nothing about the code, only about the host.
            if outer.type == "Stage" or (outer.type == "Node" and depth > 0):
                continue
            names.append(outer.code_name)
        return tuple(dict.fromkeys(names))

    def expansion(self, define: Ref) -> Expansions:
        """Return what an instance of a define declares, and what those resources do in turn."""
        expansions: Expansions = {}
        pending = [define]
        for outer in pending:  # the list grows as the loop goes
            if outer in self._children and outer not in expansions:
                expansions[outer] = self._children[outer]
                pending += expansions[outer]
        return expansions

    def is_expanded(self, export: Ref, inner_fragments: Collection[str]) -> bool:
        """Return whether an export has children here, given the titles of the inner fragments."""
        if export.type == FRAGMENT:
            return export.title in inner_fragments
        return export in self._children


def add_expansion(expansions: Expansions, on_one_node: Expansions) -> None:
    """Add one node's expansions to the fleet's. A define may name its children after the node."""
    for outer, children in on_one_node.items():
        expansions.setdefault(outer, set()).update(children)
