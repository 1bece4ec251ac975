"""Compares who has which export with the last run of `report`, and keeps the record for the next.

That gives the counts of flows that changed, and the collapses: nodes that are left with nothing.
No single audit can see a collapse, since every catalog is valid.
"""

import hmac
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pdbaudit.audit.result import Audit
from pdbaudit.changes.losses import Losses, find_leaked_flows
from pdbaudit.changes.sharing import (
    GAINS,
    LOSES,
    OWN,
    Route,
    Sharing,
    compare_sharing,
    describe_sharing,
    own_flows,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.state import (
    RememberedCollapse,
    RememberedSharing,
    SharingBasis,
    load_sharing,
    store_sharing,
)

MEMORY = timedelta(days=30)


@dataclass
class FlowChange:
    """What happened to the flows of one type and target."""

    type: str
    target: str
    gained: int = 0
    lost: int = 0
    changed: int = 0
    exporters: tuple[str, ...] = ()
    receivers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Collapse:
    """Nodes that are left with none of what a route brought them."""

    route: Route
    nodes: tuple[str, ...]  # empty if it comes from an older state, which named no nodes
    since: datetime
    is_new: bool
    is_exported: bool  # some active node still exports what the route brought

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
    last = _last_record(records, selection)
    return _expected_sharing(last, _nodes_in([last])).collecting_code() if last else set()


def _last_record(
    records: Sequence[RememberedSharing], selection: Selection
) -> RememberedSharing | None:
    return next((old for old in reversed(records) if old.basis.selection == selection), None)


def _nodes_in(records: Sequence[RememberedSharing]) -> list[str]:
    nodes: set[str] = set()
    for record in records:
        nodes.update(record.held.nodes, record.missed.nodes, record.without_catalog)
    return sorted(nodes)


def _expected_sharing(record: RememberedSharing, nodes: list[str]) -> Sharing:
    """Return what the nodes had at a run, together with what they already missed then."""
    sharing, missed = load_sharing(record.held, nodes), load_sharing(record.missed, nodes)
    sharing.deliveries += missed.deliveries
    for route, nodes_by_class in missed.classes_around.items():
        held = sharing.classes_around.setdefault(route, {})
        for name, missing in nodes_by_class.items():
            held[name] = held.get(name, 0) | missing
    return sharing


class SharingChanges:
    """An audit's sharing, compared with what earlier runs recorded.

    `changes` count the flows that changed `since` the last run with the same basis; `since` is None
    if there was no such run. `collapses`, `recovered` and `partial_losses` go by the last run with
    the same selection. `records` are what the state is to keep.
    """

    def __init__(
        self, audit: Audit, records: Sequence[RememberedSharing], key: bytes, now: datetime
    ) -> None:
        self._fleet, self._key, self._now = audit.fleet, key, now
        catalogs, selection = audit.fleet.catalogs, audit.selected.selection
        basis = SharingBasis(
            selection,
            catalogs.has_edges,
            catalogs.has_node_states,
            key_id=self._digest("key"),
            is_complete=not catalogs.doubt,
        )
        last = _last_record(records, selection) or RememberedSharing(basis, now)
        alike = [old for old in records if old.basis == basis and basis.is_complete]
        self._expected = _expected_sharing(last, _nodes_in([last, *alike]))
        self._sharing = self._describe_selected(audit)
        without_catalog = certnames(n for n in audit.fleet.nodes if n.active and not n.compiled)

        self.since = alike[-1].at if alike else None
        self.changes = self._count_changes(alike[-1], without_catalog) if alike else []

        self._losses = Losses(self._expected, self._sharing, audit.fleet)
        self.collapses: list[Collapse] = []
        self.recovered: list[str] = []
        known = {collapse.route: collapse for collapse in last.collapses}
        self._find_collapses(known)
        # Under another key no title matches, and every flow would seem to be lost.
        has_same_key = last.basis.key_id == basis.key_id
        self.partial_losses = self._describe_partial_losses(known) if has_same_key else []

        record = RememberedSharing(
            basis,
            now,
            held=store_sharing(self._sharing),
            missed=store_sharing(self._still_missed()),
            without_catalog=without_catalog,
            collapses=[RememberedCollapse(c.route, c.nodes, c.since) for c in self.collapses],
        )
        self.records = [old for old in records if old.basis != basis and now - old.at < MEMORY]
        self.records.append(record)

    def _digest(self, *parts: object) -> str:
        text = json.dumps(parts, sort_keys=True, default=str)
        return hmac.digest(self._key, text.encode(), "sha256")[:8].hex()

    def _describe_selected(self, audit: Audit) -> Sharing:
        selected = audit.selected
        exports = [own for own in selected.listed_exports() if selected.has_receiver(own.node)]
        own = own_flows(self._fleet, exports)
        flows = Flows.joined([selected.traced, selected.untraced, selected.flows("query"), own])
        leaks = find_leaked_flows(audit)
        return describe_sharing(self._fleet, leaks, self._expected, flows, self._digest)

    def _count_changes(
        self, old: RememberedSharing, without_catalog: Collection[str]
    ) -> list[FlowChange]:
        """Return the collected flows that were gained, lost or changed, by type and target."""
        sharing = self._sharing
        # What a node without a catalog holds is unknown.
        unknown = sharing.node_set([*old.without_catalog, *without_catalog])
        changes: dict[tuple[str, str], FlowChange] = {}
        affected: dict[tuple[str, str], int] = defaultdict(int)
        exporters: dict[tuple[str, str], set[str]] = defaultdict(set)
        for change in compare_sharing(load_sharing(old.held, sharing.nodes), sharing):
            delivery, nodes = change.delivery, change.nodes & ~unknown
            if delivery.via != "collector" or not nodes:
                continue
            subject = delivery.type, delivery.target
            counts = changes.setdefault(subject, FlowChange(*subject))
            if change.kind == GAINS:
                counts.gained += nodes.bit_count()
            elif change.kind == LOSES:
                counts.lost += nodes.bit_count()
            else:
                counts.changed += nodes.bit_count()
            if delivery.exporter:
                exporters[subject].add(delivery.exporter)
            affected[subject] |= nodes
        for subject, counts in changes.items():
            counts.exporters = tuple(sorted(exporters[subject]))
            counts.receivers = sharing.certnames(affected[subject])
        return [changes[subject] for subject in sorted(changes)]

    def _find_collapses(self, known: dict[Route, RememberedCollapse]) -> None:
        """Fill `collapses` and `recovered`, given the collapses that were open at the last run."""
        lacking = {loss.route: set(loss.nodes) for loss in self._losses.left_with_nothing}
        exports = grouped(self._fleet.exports.active, lambda e: (e.type, e.family.declared_in))
        collected = {route.declaration for route in self._sharing.by_route() if route.via != OWN}

        for route in dict.fromkeys([*lacking, *known]):
            old = known.get(route) or RememberedCollapse(route, (), None)
            nodes = lacking.get(route, set())
            nodes |= set(old.nodes).intersection(self._losses.unknown.get(route, ()))
            declared = exports.get((route.type, route.declared_in), ())
            is_exported = any(route.target in ("", export.family.target) for export in declared)
            if old.since and not is_exported and self._now - old.since > MEMORY:
                continue
            if nodes or (not old.nodes and _reaches_nobody(old, collected)):
                is_new = old.since is None or not nodes.issubset(old.nodes)
                since = old.since or self._now
                collapse = Collapse(route, tuple(sorted(nodes)), since, is_new, is_exported)
                self.collapses.append(collapse)
            elif old.since and route.declaration in collected:
                self.recovered.append(f"{route.exports} is collected again")

    def _describe_partial_losses(self, known: dict[Route, RememberedCollapse]) -> list[str]:
        """Return a sentence for each route that lost wanted flows, besides those of a collapse."""
        collapsed = {route: set(collapse.nodes) for route, collapse in known.items()}
        for collapse in self.collapses:
            collapsed.setdefault(collapse.route, set()).update(collapse.nodes)
        sentences = []
        for route, nodes in self._losses.wanted_lost():
            if others := sorted(nodes - collapsed.get(route, set())):
                sentences.append(f"{some(others)} lost some {route.exports}")
        return sentences

    def _still_missed(self) -> Sharing:
        """Return what collapsed and unjudged nodes had before, so that the next run looks again."""
        expected = self._expected
        waiting: dict[Route | None, int] = defaultdict(int)
        for route, unjudged in self._losses.unknown.items():
            waiting[route] |= expected.node_set(unjudged)
        for collapse in self.collapses:
            waiting[collapse.route] |= expected.node_set(collapse.nodes)

        missed = Sharing(expected.nodes)
        for delivery in expected.deliveries:
            if nodes := delivery.receivers & waiting[delivery.route]:
                kept = delivery._replace(receivers=nodes, leaked=delivery.leaked & nodes)
                missed.deliveries.append(kept)
        for route, around in expected.classes_around.items():
            if waiting[route]:
                missed.classes_around[route] = {n: around[n] & waiting[route] for n in around}
        return missed


def _reaches_nobody(old: RememberedCollapse, collected: Collection[tuple[str, str, str]]) -> bool:
    """Tell whether nobody collects a route of an older state, which knew no receivers or titles.

    `collected` has the type, target and declaring class of all that is collected now.
    """
    for type_, target, declared_in in collected:
        # Unless the route had collapsed already, another class may have taken its place.
        is_same_class = declared_in == old.route.declared_in or old.since is None
        if type_ == old.route.type and target in ("", old.route.target) and is_same_class:
            return False
    return True
