"""state.json: what one run of `report` remembers for the next. Field names are the file's keys.

Who has which export, a `Sharing`, is stored compactly. Each distinct set of nodes is held once, as
compressed bits. Peers that all collect from each other would have one set each, "all but me", so a
set is stored with the exporter's own bit filled in, and that bit is cleared on reading.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple, TextIO

import msgspec
from msgspec import Meta, Struct, field

from pdbaudit.changes.sharing import OWN, Delivery, Route, Sharing, set_bits, union
from pdbaudit.checks.findings import Severity
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.exports import FamilyKey
from pdbaudit.fleet.selection import Selection

VERSION = 3
_AFRESH = "move it away to start afresh; the next run then reports everything as new"

Moment = Annotated[datetime, Meta(tz=True)]


class RemarkName(Struct, frozen=True, omit_defaults=True):
    """A remark is a blind spot or a notice. Its name stays the same when its wording changes."""

    kind: str
    subject: str = ""
    check: str = ""
    family: FamilyKey | None = None


class RememberedRemark(Struct, frozen=True):
    name: RemarkName
    nodes: tuple[str, ...]
    selection: Selection


class Conditions(Struct, frozen=True):
    """The conditions under which an audit last saw a finding."""

    selection: Selection
    premises: tuple[Prerequisite, ...]  # the inputs and settings that it needed
    despite: tuple[tuple[RemarkName, tuple[str, ...]], ...]  # harmless blind spots, and their nodes


class SeenFinding(Struct, frozen=True):
    """The fields that a finding has in every version of the state."""

    id: str
    check: str
    severity: Severity
    message: str
    family: Annotated[tuple[str, ...], Meta(max_length=3)]
    first_seen: Moment
    last_seen: Moment
    nodes: tuple[str, ...]  # all that it has been seen on
    accepted: bool


class RememberedFinding(SeenFinding, frozen=True):
    """A finding that has been seen, and not yet seen to end."""

    places: tuple[str, ...]  # each occurrence's own id and suffix, joined by "-"
    conditions: Conditions
    nodes_missing_since: Moment | None = None  # half or more of them, at every run
    locations: tuple[str, ...] = ()  # its first few lines of code, when it was last seen
    joint_name: str = ""  # the name of its cause, such as a silent node, if its check gave one

    @property
    def finding_id(self) -> str:
        """Return the id without the suffix that version 1 gave to each occurrence."""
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
    # How it learnt of queries: "--compile", "--manifests alone", or "" if it did not.
    # This one matters only to the flows via a query.
    queries_from: str = ""


class StoredDelivery(NamedTuple):
    """A `Delivery`, without what its group says."""

    title: str  # a keyed digest
    exporter: int | None  # a position in `nodes`; None for an untraced copy
    content: str  # a keyed digest
    receivers: int  # a position in `node_sets`
    leaked: int  # the same


class DeliveryGroup(Struct, frozen=True):
    """The deliveries of one type and target, by one route."""

    type: str
    target: str
    route: Route | None
    rows: list[StoredDelivery]


class StoredSharing(Struct, frozen=True):
    """A `Sharing` as state.json holds it. Creating one raises ValueError if it is damaged."""

    nodes: list[str] = field(default_factory=list)
    node_sets: list[str] = field(default_factory=list)
    groups: list[DeliveryGroup] = field(default_factory=list)
    # A route, a class around its define, and the position in `node_sets` of where that holds.
    classes_around: list[tuple[Route, str, int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for text in self.node_sets:
            if _decode_node_set(text).bit_length() > len(self.nodes):
                raise ValueError("a set of nodes has one that is not listed")
        used_sets = {position for _, _, position in self.classes_around}
        exporters = set()
        for group in self.groups:
            for row in group.rows:
                used_sets.update((row.receivers, row.leaked))
                exporters.add(row.exporter)
        has_sets = used_sets <= set(range(len(self.node_sets)))
        if not (has_sets and exporters <= {None, *range(len(self.nodes))}):
            raise ValueError("an export names nodes that are not listed")


class RememberedSharing(Struct, frozen=True):
    """Which nodes had which exports at the last run with one basis."""

    basis: SharingBasis
    at: Moment
    held: StoredSharing = field(default_factory=StoredSharing)
    # What collapsed nodes, and those that could not be judged, had before.
    missed: StoredSharing = field(default_factory=StoredSharing)
    without_catalog: tuple[str, ...] = ()  # active nodes whose copies are unknown
    collapses: list[RememberedCollapse] = field(default_factory=list)
    without_answers: tuple[str, ...] = ()  # nodes of which some queries or answers are unknown
    # The certname and the environment of each node that sent or received a leak.
    environments: tuple[tuple[str, str | None], ...] = ()


class KnownSenders(Struct, frozen=True):
    """Every class that has been seen to export into a pool, under one selection."""

    pool: tuple[str, str, str]  # type, target and collecting class
    selection: Selection
    classes: tuple[str, ...]
    queries_from: str = ""  # as in SharingBasis, if a query takes the pool and not a collector


class State(Struct, frozen=True):
    last_success: Moment | None
    findings: list[RememberedFinding]
    caveats: list[RememberedRemark]
    senders: list[KnownSenders] = field(default_factory=list)
    sharing: list[RememberedSharing] = field(default_factory=list)  # the latest last


class _Versioned(Struct):
    version: int


def write_state(stream: TextIO, state: State) -> None:
    head = {"version": VERSION, **msgspec.to_builtins(state)}
    # Nobody reads or edits the sharing, and indented it would be twice the size.
    sharing = json.dumps(head.pop("sharing"), separators=(",", ":"))
    stream.write(json.dumps(head, indent=1).removesuffix("\n}"))
    stream.write(f',\n "sharing": {sharing}\n}}\n')


def read_state(path: Path) -> State:
    """Return the state, upgraded if it is old, or an empty one if there is no file yet."""
    from pdbaudit.report.migrations import upgrade_state  # That module imports this one.

    try:
        stored = json.loads(path.read_text("utf-8-sig"))
        version = msgspec.convert(stored, _Versioned).version
        if version > VERSION:
            raise CannotAuditError(
                f"{path} is from a newer pdbaudit: its version is {version}, and this one reads "
                f"up to {VERSION}. Upgrade pdbaudit, or {_AFRESH}."
            )
        if version < VERSION:
            return upgrade_state(stored, version)
        return msgspec.convert(stored, State)
    except FileNotFoundError:
        return State(None, [], [])
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        is_json = isinstance(error, msgspec.ValidationError)
        why = error if is_json else "it is not a whole JSON object"
        raise CannotAuditError(f"{path} is damaged: {why}. Restore it, or {_AFRESH}.") from error


def store_sharing(sharing: Sharing) -> StoredSharing:
    # Nodes that share nothing are left out, or a fleet that replaces its nodes would grow this.
    in_use = 0
    for delivery in sharing.deliveries:
        in_use |= delivery.receivers | _exporter_bit(sharing, delivery.exporter)
    positions = {certname: place for place, certname in enumerate(sharing.certnames(in_use))}

    node_sets: dict[int, int] = {}

    def position_of(nodes: int) -> int:
        return node_sets.setdefault(nodes & in_use, len(node_sets))

    groups = []
    by_group = grouped(sharing.deliveries, lambda sent: (sent.type, sent.target, sent.route))
    for (type_, target, route), deliveries in by_group.items():
        peers = union(delivery.receivers for delivery in deliveries)
        rows = []
        for delivery in deliveries:
            filling = peers & ~_possible_receivers(sharing, route, delivery.exporter)
            receivers = position_of(delivery.receivers | filling)
            leaked = position_of(delivery.leaked | filling if delivery.leaked else 0)
            exporter = positions.get(delivery.exporter)
            rows.append(
                StoredDelivery(delivery.title, exporter, delivery.content, receivers, leaked)
            )
        groups.append(DeliveryGroup(type_, target, route, rows))
    classes_around = []
    for route, nodes_by_class in sharing.classes_around.items():
        for name, nodes in sorted(nodes_by_class.items()):
            classes_around.append((route, name, position_of(nodes)))

    new_numbers = [positions.get(certname, 0) for certname in sharing.nodes]
    texts = [encode_node_set(_renumber(nodes, new_numbers)) for nodes in node_sets]
    return StoredSharing(list(positions), texts, groups, classes_around)


def load_sharing(parts: Iterable[tuple[str, StoredSharing]], certnames: list[str]) -> Sharing:
    """Return one `via` of each stored sharing, with the nodes numbered as in `certnames`."""
    sharing = Sharing(certnames)
    for via, stored in parts:
        _add_stored(sharing, stored, via)
    return sharing


def _add_stored(sharing: Sharing, stored: StoredSharing, via: str) -> None:
    new_numbers = [sharing.bit_numbers[certname] for certname in stored.nodes]
    node_sets = [_renumber(_decode_node_set(text), new_numbers) for text in stored.node_sets]
    for group in stored.groups:
        if via != (group.route.via if group.route else "collector"):
            continue
        for row in group.rows:
            exporter = "" if row.exporter is None else stored.nodes[row.exporter]
            valid = _possible_receivers(sharing, group.route, exporter)
            receivers, leaked = node_sets[row.receivers] & valid, node_sets[row.leaked] & valid
            export = group.type, group.target, row.title, exporter, row.content
            sharing.deliveries.append(Delivery(*export, group.route, receivers, leaked))
    for route, name, position in stored.classes_around:
        if route.via == via:
            sharing.classes_around.setdefault(route, defaultdict(int))[name] |= node_sets[position]


def _possible_receivers(sharing: Sharing, route: Route | None, exporter: str) -> int:
    """Return who can receive a delivery: only the exporter by an OWN route, else all but it."""
    itself = _exporter_bit(sharing, exporter)
    return itself if route and route.via == OWN else ~itself


def _exporter_bit(sharing: Sharing, exporter: str) -> int:
    return sharing.node_set([exporter]) if exporter else 0


def _renumber(nodes: int, new_numbers: Sequence[int]) -> int:
    return union(1 << new_numbers[number] for number in set_bits(nodes))


def encode_node_set(nodes: int) -> str:
    raw = nodes.to_bytes((nodes.bit_length() + 7) // 8, "little")
    return base64.b64encode(zlib.compress(raw)).decode()


def _decode_node_set(text: str) -> int:
    try:
        return int.from_bytes(zlib.decompress(base64.b64decode(text)), "little")
    except zlib.error as error:
        raise ValueError("a set of nodes cannot be read") from error
