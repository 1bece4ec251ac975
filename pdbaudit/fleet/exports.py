"""A fleet's exports, sorted into families."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node, StoredExport
from pdbaudit.fleet.locations import Location, Locator
from pdbaudit.puppet.names import host_name, readable
from pdbaudit.puppet.resources import FRAGMENT, FRAGMENTS, Ref, Resource, reference_refs

FamilyKey = tuple[str, str, str]


@dataclass(frozen=True, eq=False, slots=True)
class Family:
    """The exports of one type, for one target, from one declaration."""

    type: str
    declared_in: str  # the class, define or node block; without edges, the manifest
    target: str
    location: Location
    positions: range  # of its exports

    def __str__(self) -> str:
        noun = "fragments" if self.type in FRAGMENTS else f"{self.type} exports"
        if readable(self.declared_in) != self.declared_in and self.location.file:
            return f"{noun} of a node block in {self.location.file}"
        return f"{noun} of {readable(self.declared_in)}"

    def __lt__(self, other: "Family") -> bool:
        return self.positions.start < other.positions.start

    @property
    def heading(self) -> str:
        """Its name at the start of a sentence."""
        return str(self)[0].upper() + str(self)[1:]

    @property
    def key(self) -> FamilyKey:
        """Its name, which survives moved lines and added hosts."""
        return self.type, self.declared_in, self.target


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Export(Resource):
    node: Node
    tags: frozenset[str]
    containers: tuple[str, ...]  # the classes and defines around it, innermost first
    expanded: bool  # it has children on its exporter, which so applies it
    location: Location
    family: Family
    position: int  # among the fleet's exports, where each type and family stands together

    def __str__(self) -> str:
        return f"{self.ref} from {self.node.name}"

    def __lt__(self, other: "Export") -> bool:
        return self.position < other.position

    @property
    def active(self) -> bool:
        return self.node.active


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Copy(Resource):
    """An export as its receivers hold it."""

    candidates: tuple[Export, ...] = ()  # what it may come from: one, none, or several alike


class CollectedAt(NamedTuple):
    """Where a copy was collected: the container, and with manifests the collector in it."""

    container: Ref | None = None
    collector: str = ""
    collector_at: str = ""  # below --manifests, as the column of that name has it
    location: Location | None = None
    via: str = "collector"  # or "query": then it is the call of puppetdb_query that is meant
    inferred: bool = False  # the container was not read; set only in rows that are being written

    @property
    def code_name(self) -> str:
        return self.container.code_name if self.container else ""

    @property
    def collector_or_code(self) -> str:
        """Its collector's place or, if that is unknown, the code around it."""
        return self.collector_at or self.code_name


UNKNOWN_COLLECTOR = CollectedAt()


class Exports:
    """Iterating gives them all, those of inactive nodes too, in a stable order."""

    def __init__(self, catalogs: Catalogs, locate: Locator) -> None:
        self._expansions = catalogs.expansions
        self._all: list[Export] = []
        self.families: list[Family] = []
        for key, members in sorted(_by_class_and_file(catalogs, locate).items()):
            for declared in _by_declaration(members, catalogs.nodes):
                self._add_family(key[:3], declared, catalogs.nodes, locate)
        self.active = [export for export in self._all if export.active]
        self._by_type = grouped(self._all, lambda export: export.type.lower())
        self._by_key = grouped(self.families, lambda family: family.key)
        self._by_place = grouped(self.families, lambda family: (family.type, str(family.location)))
        self._by_file = grouped(self.families, lambda family: (family.type, family.location.file))
        self._expanding_types = {FRAGMENT, *(define.type for define in catalogs.expansions)}
        self._by_node = grouped(self._all, lambda export: export.node)

    def _add_family(
        self,
        key: tuple[str, str, str],
        members: list[StoredExport],
        nodes: Sequence[Node],
        locate: Locator,
    ) -> None:
        positions = range(len(self._all), len(self._all) + len(members))
        family = Family(*key, locate(members[0], nodes[members[0].node]), positions)
        self.families.append(family)
        for each in sorted(members, key=lambda each: (each.title, each.node)):
            export = Export(
                *(each.type, each.title, each.parameters, each.file, each.line),
                node=nodes[each.node],
                tags=each.tags,
                containers=each.containers,
                expanded=each.expanded,
                location=locate(each, nodes[each.node]),
                family=family,
                position=len(self._all),
            )
            self._all.append(export)

    def __iter__(self) -> Iterator[Export]:
        return iter(self._all)

    @cached_property
    def types(self) -> list[str]:
        return sorted({family.type for family in self.families})

    def of_type(self, type_: str) -> Sequence[Export]:
        return self._by_type.get(type_.lower(), ())

    def of_family(self, family: Family) -> Sequence[Export]:
        return self._all[family.positions.start : family.positions.stop]

    def of_node(self, node: Node) -> Sequence[Export]:
        return self._by_node.get(node, ())

    def with_same_key(self, family: Family) -> list[Family]:
        """The families, this among them, whose findings share an id."""
        return self._by_key[family.key]

    def declared_with(self, family: Family) -> list[Family]:
        """The families, this among them, that one declaration makes for different targets."""
        return self._by_place[family.type, str(family.location)]

    def declared_in_file(self, type_: str, file: str) -> list[Family]:
        return self._by_file[type_, file]

    def expands(self, type_: str) -> bool:
        """Whether it is a define, so that an export has children wherever it is applied."""
        return type_ in self._expanding_types

    def expansion_of(self, ref: Ref) -> set[Ref]:
        """What an exported define has been seen to expand to, at any depth."""
        found: set[Ref] = set()
        pending = [ref]
        while pending:
            children = set(self._expansions.get(pending.pop(), ())) - found
            found |= children
            pending += children
        return found

    def defines_containing(self, ref: Ref) -> Sequence[Export]:
        """The exported defines that have been seen to expand to this resource."""
        return self._by_inner_ref.get(ref, ())

    def known_as(self, name: Ref) -> Sequence[Export]:
        """The active exports that a relationship finds by this name."""
        return self._by_reference.get(name, ())

    @cached_property
    def _by_inner_ref(self) -> Mapping[Ref, list[Export]]:
        found = defaultdict(list)
        for export in self._all:
            for ref in self.expansion_of(export.ref):
                found[ref].append(export)
        return found

    @cached_property
    def _by_reference(self) -> Mapping[Ref, list[Export]]:
        found = defaultdict(list)
        for export in self.active:
            for name in reference_refs(export):
                found[name].append(export)
        return found


def _by_class_and_file(
    catalogs: Catalogs, locate: Locator
) -> dict[tuple[str, str, str, str], list[StoredExport]]:
    def key(export: StoredExport) -> tuple[str, str, str, str]:
        file = locate(export, catalogs.nodes[export.node]).file
        target = str(export.parameters.get("target", "")) if export.type in FRAGMENTS else ""
        return export.type, export.containers[0] if export.containers else file, target, file

    return grouped(catalogs.exports, key)


def _by_declaration(exports: list[StoredExport], nodes: Sequence[Node]) -> list[list[StoredExport]]:
    """One declaration may stand on another line in another environment."""
    by_line = grouped(exports, lambda export: export.line or 0)
    if len(by_line) == 1:
        return [exports]
    declarations: list[list[StoredExport]] = []
    environments: list[set[str | None]] = []
    with_shape: dict[str, set[int]] = defaultdict(set)
    for _, members in sorted(by_line.items()):
        here = {nodes[export.node].environment for export in members}
        shapes = {title_shape(export.title, nodes[export.node]) for export in members}
        alike = sorted(set().union(*map(with_shape.__getitem__, shapes)))
        number = next((each for each in alike if environments[each].isdisjoint(here)), None)
        if number is None:
            number = len(declarations)
            declarations.append([])
            environments.append(set())
        declarations[number] += members
        environments[number] |= here
        for shape in shapes:
            with_shape[shape].add(number)
    return declarations


def title_shape(title: str, exporter: Node) -> str:
    """What the titles of one declaration have in common, whichever host exports them."""
    nameless = title.replace(exporter.name, "*").replace(host_name(exporter.name), "*")
    return re.sub(r"\d+", "0", nameless)
