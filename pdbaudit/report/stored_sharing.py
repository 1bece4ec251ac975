"""Writes a `Sharing` in the compact form that state.json holds, and reads it back.

Each distinct set of nodes is stored once, as compressed bits, and deliveries refer to it by its
position. Peers that all collect from each other would have one set each, "all but me". So a set is
stored with the exporter's own bit filled in, and that bit is cleared on reading.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from pdbaudit.changes.sharing import OWN, Delivery, Route, Sharing, set_bits, union
from pdbaudit.common.grouping import grouped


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
            if _decode(text).bit_length() > len(self.nodes):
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
    by_group = grouped(sharing.deliveries, lambda each: (each.type, each.target, each.route))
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


def load_sharing(stored: StoredSharing, certnames: list[str]) -> Sharing:
    """Return a stored sharing with its nodes numbered as in `certnames`, which has them all."""
    sharing = Sharing(certnames)
    new_numbers = [sharing.bit_numbers[certname] for certname in stored.nodes]
    node_sets = [_renumber(_decode(text), new_numbers) for text in stored.node_sets]
    for group in stored.groups:
        sharing.deliveries += _load_group(group, stored.nodes, node_sets, sharing)
    for route, name, position in stored.classes_around:
        sharing.classes_around.setdefault(route, {})[name] = node_sets[position]
    return sharing


def _load_group(
    group: DeliveryGroup, stored_nodes: Sequence[str], node_sets: Sequence[int], sharing: Sharing
) -> Iterator[Delivery]:
    for row in group.rows:
        exporter = "" if row.exporter is None else stored_nodes[row.exporter]
        possible = _possible_receivers(sharing, group.route, exporter)
        receivers, leaked = node_sets[row.receivers] & possible, node_sets[row.leaked] & possible
        names = group.type, group.target, row.title, exporter
        yield Delivery(*names, row.content, group.route, receivers, leaked)


def _possible_receivers(sharing: Sharing, route: Route | None, exporter: str) -> int:
    """Return the bits that mean something: for an own export its exporter's, and else the rest."""
    itself = _exporter_bit(sharing, exporter)
    return itself if route and route.via == OWN else ~itself


def _exporter_bit(sharing: Sharing, exporter: str) -> int:
    return sharing.node_set([exporter]) if exporter else 0


def _renumber(nodes: int, new_numbers: Sequence[int]) -> int:
    return union(1 << new_numbers[number] for number in set_bits(nodes))


def encode_node_set(nodes: int) -> str:
    raw = nodes.to_bytes((nodes.bit_length() + 7) // 8, "little")
    return base64.b64encode(zlib.compress(raw)).decode()


def _decode(text: str) -> int:
    try:
        return int.from_bytes(zlib.decompress(base64.b64decode(text)), "little")
    except zlib.error as error:
        raise ValueError("a set of nodes cannot be read") from error
