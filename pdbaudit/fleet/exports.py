"""A fleet's exported resources, sorted into families, and the ways to look them up.

A family is all the exports that one `@@` declaration makes, on any node, for one concat target.
Findings are about families, so that one wrong line is reported once and not for every node.
`HostNames` finds the nodes that an export's title or tag names.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node, StoredExport
from pdbaudit.fleet.locations import Location, Locator
from pdbaudit.puppet.resources import (
    FRAGMENT,
    FRAGMENTS,
    Ref,
    Resource,
    hide_regex_node_titles,
    host_name,
    refs_to,
)

FamilyKey = tuple[str, str, str]  # type, declared_in and target


@dataclass(frozen=True, eq=False, slots=True)
class Family:
    """The exports of one type, for one target, from one declaration."""

    type: str
    declared_in: str  # the class, define or node block; without edges, the manifest
    target: str  # "" unless the exports are concat fragments
    location: Location
    positions: range  # the `position` of each of its exports

    def __str__(self) -> str:
        if not self.declared_in and not self.positions:  # the NodeRows of one type
            about = "nodes" if self.type == "Node" else f"{self.type} resources"
            return f"rows about {about}"
        noun = "fragments" if self.type in FRAGMENTS else f"{self.type} exports"
        if hide_regex_node_titles(self.declared_in) != self.declared_in and self.location.file:
            return f"{noun} of a node block in {self.location.file}"
        return f"{noun} of {hide_regex_node_titles(self.declared_in)}"

    def __lt__(self, other: "Family") -> bool:
        return self.positions.start < other.positions.start

    @property
    def heading(self) -> str:
        """The family's description with a capital letter, to start a sentence."""
        return str(self)[0].upper() + str(self)[1:]

    @property
    def key(self) -> FamilyKey:
        """A name that stays the same when lines move or nodes are added. Two lines may share it."""
        return self.type, self.declared_in, self.target


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Export(Resource):
    """One exported resource in one node's catalog."""

    node: Node
    tags: frozenset[str]  # explicit and automatic
    containers: tuple[str, ...]  # the classes and defines around it, innermost first
    expanded: bool  # it is a define with children in this catalog, so its exporter applies it too
    location: Location
    family: Family
    position: int  # in `Exports`, where the exports of each type and family are adjacent

    def __str__(self) -> str:
        return f"{self.ref} from {self.node.name}"

    def __lt__(self, other: "Export") -> bool:
        return self.position < other.position

    @property
    def active(self) -> bool:
        return self.node.active


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class NodeRow(Export):
    """What a query can return of a node besides its exports. It flows to other nodes as they do.

    A row of `resources` keeps its type and title. Any other is `Node[certname]`. No `Exports`
    lists these, and all those of one type are a family.
    """

    def __str__(self) -> str:
        return self.node.name if self.type == "Node" else f"{self.ref} on {self.node.name}"


class Exports:
    """All of a fleet's exports, in a stable order. Only `active` leaves out inactive nodes'."""

    def __init__(self, catalogs: Catalogs, locate: Locator) -> None:
        self._all: list[Export] = []
        self.families: list[Family] = []
        for key, members in _split_into_families(catalogs, locate):
            self._add_family(key, members, catalogs.nodes, locate)
        self.active = [export for export in self._all if export.active]
        self.types = sorted({family.type for family in self.families})
        self._expansions = catalogs.expansions
        self._defined_types = {FRAGMENT, *(define.type for define in catalogs.expansions)}
        self._by_type = grouped(self._all, lambda export: export.type.lower())
        self._by_node = grouped(self._all, lambda export: export.node)
        self._by_key = grouped(self.families, lambda family: family.key)
        self._by_file = grouped(self.families, lambda family: (family.type, family.location.file))
        self._by_line = grouped(self.families, _declaration_of)

    def _add_family(
        self, key: FamilyKey, members: list[StoredExport], nodes: Sequence[Node], locate: Locator
    ) -> None:
        positions = range(len(self._all), len(self._all) + len(members))
        family = Family(*key, locate(members[0], nodes[members[0].node]), positions)
        self.families.append(family)
        for stored in sorted(members, key=lambda stored: (stored.title, stored.node)):
            export = Export(
                *(stored.type, stored.title, stored.parameters, stored.file, stored.line),
                node=nodes[stored.node],
                tags=stored.tags,
                containers=stored.containers,
                expanded=stored.expanded,
                location=locate(stored, nodes[stored.node]),
                family=family,
                position=len(self._all),
            )
            self._all.append(export)

    def __iter__(self) -> Iterator[Export]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def of_type(self, type_: str) -> Sequence[Export]:
        return self._by_type.get(type_.lower(), ())

    def of_family(self, family: Family) -> Sequence[Export]:
        return self._all[family.positions.start : family.positions.stop]

    def of_node(self, node: Node) -> Sequence[Export]:
        return self._by_node.get(node, ())

    def with_same_key(self, family: Family) -> list[Family]:
        """Return the families that have this family's `key`, itself included."""
        return self._by_key.get(family.key, [family])

    def declared_in_file(self, type_: str, file: str) -> list[Family]:
        return self._by_file[type_, file]

    def declared_with(self, family: Family) -> list[Family]:
        """Return the families, itself included, that a family's line declares for any target."""
        return self._by_line[_declaration_of(family)]

    @cached_property
    def target_patterns(self) -> Mapping[FamilyKey, str]:
        """For each family whose declaration has several targets, a name for all of those targets.

        It is like `/etc/hosts.d/*` if they differ only in their exporter's name, and else `*`.
        """
        patterns: dict[FamilyKey, str] = {}
        for families in self._by_line.values():
            if len({family.target for family in families}) == 1:
                continue
            nameless = set()
            for family in families:
                certname = self._all[family.positions.start].node.name
                name = f"{re.escape(certname)}|{re.escape(host_name(certname))}"
                nameless.add(re.sub(rf"(?<![a-z0-9])({name})(?![a-z0-9])", "*", family.target))
            for family in families:
                patterns.setdefault(family.key, min(nameless) if len(nameless) == 1 else "*")
        return patterns

    def expands(self, type_: str) -> bool:
        """Return whether a type is known to be a define, which has children where it is applied."""
        return type_ in self._defined_types

    def expansion_of(self, define: Ref) -> set[Ref]:
        """Return the resources that an exported define declares on any node, at any depth."""
        inside: set[Ref] = set()
        pending = [define]
        while pending:
            children = set(self._expansions.get(pending.pop(), ())) - inside
            inside |= children
            pending += children
        return inside

    def defines_containing(self, ref: Ref) -> Sequence[Export]:
        """Return the exported defines whose expansion holds this resource."""
        return self._by_inner_ref.get(ref, ())

    @cached_property
    def _by_inner_ref(self) -> Mapping[Ref, list[Export]]:
        defines = defaultdict(list)
        for export in self._all:
            for ref in self.expansion_of(export.ref):
                defines[ref].append(export)
        return defines

    def known_as(self, reference: Ref) -> Sequence[Export]:
        """Return the active exports that a reference such as `File['/a']` finds, by any name."""
        return self._by_reference.get(reference, ())

    @cached_property
    def _by_reference(self) -> Mapping[Ref, list[Export]]:
        exports = defaultdict(list)
        for export in self.active:
            for reference in refs_to(export):
                exports[reference].append(export)
        return exports


def _declaration_of(family: Family) -> tuple[str, str, int | None]:
    return family.type, family.location.file, family.location.line


def _split_into_families(
    catalogs: Catalogs, locate: Locator
) -> Iterator[tuple[FamilyKey, list[StoredExport]]]:
    """Yield the key and the exports of each family, in order of key."""

    def key_and_file(export: StoredExport) -> tuple[FamilyKey, str]:
        file = locate(export, catalogs.nodes[export.node]).file
        declared_in = export.containers[0] if export.containers else file
        target = str(export.parameters.get("target", "")) if export.type in FRAGMENTS else ""
        return (export.type, declared_in, target), file

    for (key, _), exports in sorted(grouped(catalogs.exports, key_and_file).items()):
        for members in _split_by_declaration(exports, catalogs.nodes):
            yield key, members


def _split_by_declaration(
    exports: list[StoredExport], nodes: Sequence[Node]
) -> list[list[StoredExport]]:
    """Split the exports of one class and file by the declaration that made them.

    Each line is a declaration, but in another environment the same one may be on another line.
    So two lines are joined if they share no environment and their titles have the same shape.
    """
    by_line = grouped(exports, lambda export: export.line or 0)
    if len(by_line) == 1:
        return [exports]
    # For each declaration so far: its exports, their environments, and their titles' shapes.
    declarations: list[tuple[list[StoredExport], set[str | None], set[str]]] = []
    for _, on_line in sorted(by_line.items()):
        environments = {nodes[export.node].environment for export in on_line}
        shapes = {title_shape(export.title, nodes[export.node]) for export in on_line}
        for members, known_environments, known_shapes in declarations:
            if known_environments.isdisjoint(environments) and known_shapes & shapes:
                members += on_line
                known_environments |= environments
                known_shapes |= shapes
                break
        else:
            declarations.append((on_line, environments, shapes))
    return [members for members, _, _ in declarations]


def title_shape(title: str, exporter: Node) -> str:
    """Return a title with `*` for its exporter's name and `0` for each number."""
    nameless = title.replace(exporter.name, "*").replace(host_name(exporter.name), "*")
    return re.sub(r"\d+", "0", nameless)


class HostNames:
    """Finds the nodes that a title or a tag names, by certname or by host name.

    Text is compared as a sequence of words, because a tag often has a certname with `_` for dots.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes: dict[tuple[str, ...], set[Node]] = defaultdict(set)
        for node in nodes:
            for name in (node.name, host_name(node.name)):
                self._nodes[words_in(name)].add(node)
        self._most_words = max((len(words) for words in self._nodes), default=0)
        self.named_in = cache(self._find_names)

    def _find_names(self, text: str) -> list[set[Node]]:
        """Return, for each name in a text, the nodes that go by it. The longest name wins."""
        words = words_in(text)
        named = []
        start = 0
        while start < len(words):
            name = words[start : start + self._most_words]
            while name and name not in self._nodes:
                name = name[:-1]
            if name:
                named.append(self._nodes[name])
            start += len(name) or 1
        return named

    def shared_tags(self, export: Export) -> frozenset[str]:
        """Return an export's explicit tags, without those that name its own node."""
        shared = set()
        for tag in export.explicit_tags:
            if not any(export.node in nodes for nodes in self.named_in(tag)):
                shared.add(tag)
        return frozenset(shared)


def words_in(text: str) -> tuple[str, ...]:
    """Return the runs of letters and digits in a text, in lower case."""
    return tuple(re.findall(r"[a-z0-9]+", text.lower()))
