"""Exports, their families and their copies, and the sites where those were collected."""

from dataclasses import dataclass
from typing import NamedTuple

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.location import Location
from pdbaudit.puppet.names import readable
from pdbaudit.puppet.resources import FRAGMENTS, Ref, Resource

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
    def taken_by(self) -> str:
        """Its collector's place or, if that is unknown, the code around it."""
        return self.collector_at or self.code_name


UNKNOWN_COLLECTOR = CollectedAt()
