"""What one run of `report` remembers for the next. docs/reports.md describes the file."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field

from pdbaudit.changes.sharing import Route
from pdbaudit.checks.findings import Severity
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.fleet.exports import FamilyKey
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.stored_sharing import StoredSharing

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


class SharingBasis(Struct, frozen=True):
    """How a run looked at the fleet. Flows are counted only between runs that are alike in this."""

    selection: Selection
    has_edges: bool
    has_node_states: bool
    key_id: str  # a digest that tells whether the key is still the same
    is_complete: bool = True  # False if the source was cut off


class RememberedSharing(Struct, frozen=True):
    """Which nodes had which exports at the last run with one basis."""

    basis: SharingBasis
    at: Moment
    held: StoredSharing = field(default_factory=StoredSharing)
    # What collapsed nodes, and those that could not be judged, had before.
    missed: StoredSharing = field(default_factory=StoredSharing)
    without_catalog: tuple[str, ...] = ()  # active nodes whose copies are unknown
    collapses: list[RememberedCollapse] = field(default_factory=list)


class KnownSenders(Struct, frozen=True):
    """Every class that has been seen to export into a pool, under one selection."""

    pool: tuple[str, str, str]
    selection: Selection
    classes: tuple[str, ...]


class State(Struct, frozen=True):
    last_success: Moment | None
    findings: list[RememberedFinding]
    caveats: list[Caveat]
    senders: list[KnownSenders] = field(default_factory=list)
    sharing: list[RememberedSharing] = field(default_factory=list)  # the latest last
