"""What `report` calls a collapse: nodes that are left with nothing since its last run.

No single audit can tell, since every catalog is valid. So the state keeps who had what.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pdbaudit.audit.result import Audit
from pdbaudit.changes.losses import (
    OWN,
    Delivery,
    Losses,
    Route,
    Sharing,
    find_leaked_flows,
    sharing_in,
)
from pdbaudit.changes.node_sets import packed, renumbered, union, unpacked
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.state import DeliveryRow, RememberedCollapse, RememberedSharing

MEMORY = timedelta(days=30)


@dataclass(frozen=True)
class Collapse:
    route: Route
    nodes: tuple[str, ...]  # none if the state was an older one, which did not say
    since: datetime
    is_new: bool
    is_exported: bool

    @property
    def message(self) -> str:
        if not self.nodes:
            return f"No node gets any {self.route.exports}"
        return f"On {some(self.nodes)}, {self.route.loss}"

    @property
    def advice(self) -> str:
        if self.is_exported:
            return "They are still exported. Look for a collector that was removed or narrowed."
        return "No active node exports them now. Look for a class or an @@ that was removed."


def code_that_collected(records: Sequence[RememberedSharing], selection: Selection) -> set[str]:
    """Return the classes, defines and node blocks that collected something at the last run."""
    names = set()
    for record in records:
        for route, _ in record.routes if record.selection == selection else ():
            if route.container:
                names.add(route.container.code_name)
    return names


class Collapses:
    """An audit's sharing, held against that of the last run with the same selection."""

    def __init__(
        self,
        audit: Audit,
        records: Sequence[RememberedSharing],
        digest: Callable[[str], str],
        now: datetime,
    ) -> None:
        self._fleet, self._now, selection = audit.fleet, now, audit.selected.selection
        key_id = digest("key")
        last = RememberedSharing(selection, now, key_id, [], [], [], [])
        last = next((each for each in records if each.selection == selection), last)
        self._before = _unpacked(last)
        self._sharing = _selected_sharing(audit, self._before, digest)
        self._losses = Losses(self._before, self._sharing, audit.fleet)
        self._shared = {route.declaration for route in self._sharing.routes if route.via != OWN}
        self._exported = grouped(audit.fleet.exports.active, lambda each: each.family.key[:2])

        self.open: list[Collapse] = []
        self.recovered: list[str] = []
        known = {each.route: each for each in last.collapses}
        self._judge(known)
        # Under another key no title matches, and every flow would seem to be lost.
        self.partial_losses = self._partial_losses(known) if last.key_id == key_id else []

        for route, nodes in self._losses.unknown.items():
            self._keep_expecting(route, nodes)
        for collapse in self.open:
            self._keep_expecting(collapse.route, collapse.nodes)
        collapses = [RememberedCollapse(each.route, each.nodes, each.since) for each in self.open]
        self.records = [each for each in records if each is not last and now - each.at < MEMORY]
        self.records.append(
            RememberedSharing(selection, now, key_id, *_packed(self._sharing), collapses)
        )

    def _judge(self, known: dict[Route, RememberedCollapse]) -> None:
        lacking = {loss.route: set(loss.nodes) for loss in self._losses.left_with_nothing}
        for route in dict.fromkeys([*lacking, *known]):
            old = known.get(route) or RememberedCollapse(route, (), None)
            nodes = lacking.get(route, set())
            nodes |= set(old.nodes).intersection(self._losses.unknown.get(route, ()))
            is_exported = self._is_exported(route)
            if old.since and not is_exported and self._now - old.since > MEMORY:
                continue
            if nodes or (not old.nodes and self._reaches_nobody(old)):
                is_new = old.since is None or not nodes.issubset(old.nodes)
                since = old.since or self._now
                self.open.append(Collapse(route, tuple(sorted(nodes)), since, is_new, is_exported))
            elif old.since and route.declaration in self._shared:
                self.recovered.append(f"{route.exports} is collected again")

    def _is_exported(self, route: Route) -> bool:
        exports = self._exported.get((route.type, route.declared_in), ())
        return any(route.target in ("", export.family.target) for export in exports)

    def _reaches_nobody(self, old: RememberedCollapse) -> bool:
        """Judge a route from an older state, which knew neither its receivers nor its titles."""
        route = old.route
        for type_, target, declared_in in self._shared:
            # Unless it had collapsed already, another class may have taken its place.
            is_the_class = declared_in == route.declared_in or old.since is None
            if type_ == route.type and target in ("", route.target) and is_the_class:
                return False
        return True

    def _partial_losses(self, known: dict[Route, RememberedCollapse]) -> list[str]:
        """Return a sentence for each route that lost wanted flows, besides those of a collapse."""
        collapsed = {route: set(each.nodes) for route, each in known.items()}
        for collapse in self.open:
            collapsed.setdefault(collapse.route, set()).update(collapse.nodes)
        sentences = []
        for route in self._before.routes:
            nodes = set(self._losses.wanted_lost(route)) - collapsed.get(route, set())
            if nodes:
                sentences.append(f"{some(sorted(nodes))} lost some {route.exports}")
        return sentences

    def _keep_expecting(self, route: Route, certnames: Collection[str]) -> None:
        """Remember what these nodes had before, so that the next run asks for it again."""
        nodes = self._before.bits(certnames)
        for each in self._before.routes.get(route, ()):
            if each.receivers & nodes:
                kept = each._replace(receivers=each.receivers & nodes, leaked=each.leaked & nodes)
                self._sharing.routes.setdefault(route, []).append(kept)


def _selected_sharing(audit: Audit, before: Sharing, digest: Callable[[str], str]) -> Sharing:
    selected, fleet = audit.selected, audit.fleet
    flows = Flows.joined([selected.traced, selected.flows("query")])
    exports = [each for each in selected.listed_exports() if selected.has_receiver(each.node)]
    return sharing_in(fleet, find_leaked_flows(audit), before, flows, exports, digest)


def _packed(sharing: Sharing) -> tuple[list[str], list[str], list[tuple[Route, list[DeliveryRow]]]]:
    """Return the nodes, the distinct sets of them, and the routes, as the state holds them."""
    in_use = 0
    for deliveries in sharing.routes.values():
        in_use |= union(each.receivers | sharing.bits([each.exporter]) for each in deliveries)
    # Nodes that share nothing are left out, or a fleet that replaces its nodes would grow this.
    places = {name: place for place, name in enumerate(sharing.certnames(in_use))}

    sets: dict[int, int] = {}
    routes = []
    for route, deliveries in sharing.routes.items():
        peers, rows = union(each.receivers for each in deliveries), []
        for each in deliveries:
            # Peers reach all but themselves. With themselves, their sets are one.
            itself = peers & sharing.bits([each.exporter])
            receivers = sets.setdefault(each.receivers | itself, len(sets))
            leaked = sets.setdefault(each.leaked | itself if each.leaked else 0, len(sets))
            rows.append((each.title, places[each.exporter], receivers, leaked))
        routes.append((route, rows))
    moves = [places.get(name, 0) for name in sharing.nodes]
    return list(places), [packed(renumbered(each, moves)) for each in sets], routes


def _unpacked(record: RememberedSharing) -> Sharing:
    sharing = Sharing(list(record.nodes))
    sets = [unpacked(each, len(record.nodes)) for each in record.node_sets]
    for route, rows in record.routes:
        deliveries = sharing.routes.setdefault(route, [])
        for title, exporter, receivers, leaked in rows:
            others = -1 if route.via == OWN else ~(1 << exporter)
            reached = sets[receivers] & others, sets[leaked] & others
            deliveries.append(Delivery(title, record.nodes[exporter], *reached))
    return sharing
