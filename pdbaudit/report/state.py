"""What one run of `report` remembers for the next. docs/reports.md describes the file."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from pdbaudit.changes.losses import Route
from pdbaudit.changes.node_sets import unpacked
from pdbaudit.checks.findings import Severity
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.fleet.exports import FamilyKey
from pdbaudit.fleet.selection import Selection

Moment = Annotated[datetime, Meta(tz=True)]


class CaveatName(Struct, frozen=True, omit_defaults=True):
    """Which blind spot or notice, however it is worded."""

    kind: str
    subject: str = ""
    check: str = ""
    family: FamilyKey | None = None


class Caveat(Struct, frozen=True):
    """A blind spot or a notice that has been seen."""

    name: CaveatName
    nodes: tuple[str, ...]
    selection: Selection


class Conditions(Struct, frozen=True):
    """What the audit had to go on when it last saw a finding."""

    selection: Selection
    premises: tuple[Prerequisite, ...]  # without one of these it could not see the finding
    despite: tuple[tuple[CaveatName, tuple[str, ...]], ...]  # blind spots, on nodes, that did not


class Sighting(Struct, frozen=True):
    id: str
    check: str
    severity: Severity
    message: str
    family: Annotated[tuple[str, ...], Meta(max_length=3)]
    first_seen: Moment
    last_seen: Moment
    nodes: tuple[str, ...]  # all that it has been seen on
    accepted: bool


class RememberedFinding(Sighting, frozen=True):
    """A finding that has been seen, and not yet seen to end."""

    places: tuple[str, ...]
    conditions: Conditions
    nodes_missing_since: Moment | None = None  # half or more of them, at every run
    locations: tuple[str, ...] = ()  # its first few lines of code, when it was last seen

    @property
    def finding_id(self) -> str:
        """Version 1 remembered each place by itself, under an id with a suffix."""
        return self.id.partition("-")[0]


class RememberedCollapse(Struct, frozen=True):
    """Nodes that are left with nothing of a route. An older state named none."""

    route: Route
    nodes: tuple[str, ...]
    since: Moment | None  # None: an older state had flows here, and the next run is to judge


# The digest of its title, its exporter's place in `nodes`, and the places in `node_sets` of its
# receivers and of those among them to which it leaks.
DeliveryRow = tuple[str, int, int, int]


class RememberedSharing(Struct, frozen=True):
    """Which nodes had, or should have had, which exports at the last run with one selection."""

    selection: Selection
    at: Moment
    key_id: str
    nodes: list[str]
    node_sets: list[str]
    routes: list[tuple[Route, list[DeliveryRow]]]
    collapses: list[RememberedCollapse]

    def __post_init__(self) -> None:
        for text in self.node_sets:
            unpacked(text, len(self.nodes))
        for _, rows in self.routes:
            for _, exporter, *sets in rows:
                has_sets = all(0 <= each < len(self.node_sets) for each in sets)
                if not (has_sets and 0 <= exporter < len(self.nodes)):
                    raise ValueError("an export names nodes that are not listed")


class KnownSenders(Struct, frozen=True):
    """Every class that has been seen to export into a pool, under one selection."""

    pool: tuple[str, str, str]
    selection: Selection
    classes: tuple[str, ...]


class LedgerBasis(Struct, frozen=True):
    """Flows are compared only between runs that are alike in these."""

    selection: Selection
    has_edges: bool
    has_node_states: bool
    key_id: str


# The digest of its name, its place in `nodes`, the digest of its parameters, its set of receivers.
LedgerRow = tuple[str, int | None, str, int]


class Ledger(Struct, frozen=True):
    """Who held what at one run."""

    basis: LedgerBasis
    at: Moment
    nodes: tuple[str, ...]
    unseen: tuple[str, ...]  # active, with no catalog
    node_sets: list[str]
    exports: list[tuple[str, str, list[LedgerRow]]]  # by type and target

    def __post_init__(self) -> None:
        for text in self.node_sets:
            unpacked(text, len(self.nodes))
        for _, _, rows in self.exports:
            for _, exporter, _, reach in rows:
                is_listed = exporter is None or 0 <= exporter < len(self.nodes)
                if not (is_listed and 0 <= reach < len(self.node_sets)):
                    raise ValueError("an export names nodes that are not listed")


class State(Struct, frozen=True):
    last_success: Moment | None
    findings: list[RememberedFinding]
    caveats: list[Caveat]
    senders: list[KnownSenders] = field(default_factory=list)
    flows: list[Ledger] = field(default_factory=list)
    sharing: list[RememberedSharing] = field(default_factory=list)
