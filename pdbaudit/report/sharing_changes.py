"""Compares who has which export with the last run of `report`, and keeps the record for the next.

That gives the counts of flows that changed, and the collapses: nodes that are left with nothing,
such as a load balancer that has lost its last member. No single audit can see a collapse, since
every catalog is valid.

The state has one record for each "basis", or way of looking at the fleet: a run with --node web1
must not be compared with a run on all nodes. Flows are counted only against the same basis.
Collapses need less, and go by the last record with the same selection.
"""

import hmac
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pdbaudit.audit.result import Audit
from pdbaudit.changes.losses import SharingChange, SharingDifference, find_leaked_flows
from pdbaudit.changes.sharing import (
    CHANGES,
    GAINS,
    LOSES,
    OWN,
    VIAS,
    Delivery,
    Route,
    Sharing,
    describe_sharing,
    own_flows,
    union,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.fleet import Fleet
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
_CHANGE_NAMES = {GAINS: "gained", LOSES: "lost", CHANGES: "changed"}


class MovedFlows(NamedTuple):
    """Some flows that were all gained, all lost or all changed, and the nodes at their ends."""

    flows: int
    exporters: set[str]
    receivers: set[str]


class FlowChange(NamedTuple):
    """What happened to the flows of one type and target, by collectors or by queries."""

    type: str
    target: str
    via: str
    moves: dict[str, MovedFlows]  # under "gained", "lost" and "changed"
    exporters: set[str]  # of all three kinds
    receivers: set[str]

    def record(self) -> dict[str, object]:
        """Return the change as an object for JSON."""
        record: dict[str, object] = {"type": self.type, "target": self.target, "via": self.via}
        for name, moved in self.moves.items():
            record[name] = moved.flows
            record[f"{name}_from"] = sorted(moved.exporters)
            record[f"{name}_on"] = sorted(moved.receivers)
        return record | {"exporters": sorted(self.exporters), "receivers": sorted(self.receivers)}


class Collapse(NamedTuple):
    """Nodes that are left with none of what a route brought them."""

    route: Route
    nodes: tuple[str, ...]  # empty if an earlier release found it, which named no nodes
    since: datetime
    is_new: bool
    is_exported: bool  # some active node still exports what the route brought
    query_at: str  # the place of the route's query, if it has one that is still sent

    @property
    def message(self) -> str:
        if not self.nodes:
            return f"No node gets any {self.route.exports}"
        return f"On {some(self.nodes)}, {self.route.loss}"

    @property
    def advice(self) -> str:
        if self.route.has_node_rows and self.query_at:
            return f"Look for a class or a fact that the query at {self.query_at} no longer finds."
        if self.route.has_node_rows:
            return "Look for a query that was removed or changed."
        if self.is_exported:
            return "Some are still exported. Look for a changed collector, or for retired nodes."
        return "No active node exports them now. Look for a class or an @@ that was removed."


def code_that_collected(records: Sequence[RememberedSharing], selection: Selection) -> set[str]:
    """Return the classes, defines and node blocks that collected something at the last runs."""
    names = set()
    for record in records:
        if record.basis.selection == selection:
            last = dict.fromkeys(VIAS, record)
            names |= _expected_sharing(last, _nodes_in([record])).collecting_code()
    return names


def _nodes_in(records: Iterable[RememberedSharing]) -> list[str]:
    nodes: set[str] = set()
    for record in records:
        nodes.update(record.held.nodes, record.missed.nodes)
        nodes.update(record.without_catalog, record.without_answers)
    return sorted(nodes)


def _last_by_via(
    records: Iterable[RememberedSharing], basis: SharingBasis
) -> dict[str, RememberedSharing]:
    """Return, for each `via`, the last record with which its flows can be compared.

    The compiler finds queries that the manifest reader does not, and names their places otherwise.
    So flows via a query are held only against a run that learnt of queries in the same way.
    """
    last = {}
    for record in records:
        last["collector"] = last[OWN] = record
        if record.basis.queries_from == basis.queries_from:
            last["query"] = record
    return last


def _expected_sharing(last: Mapping[str, RememberedSharing], nodes: list[str]) -> Sharing:
    """Return what the nodes had at the last run, and what collapsed nodes had before that.

    Without the second part, a collapse would look like the normal state one run later.
    """
    parts = []
    for via, record in last.items():
        parts += [(via, record.held), (via, record.missed)]
    return load_sharing(parts, nodes)


def _why_not_alike(then: SharingBasis, now: SharingBasis) -> str:
    """Return why flows cannot be counted between two runs, or "" if they can."""
    if not (then.is_complete and now.is_complete):
        return f"the source of {'the last' if now.is_complete else 'this'} run was incomplete"
    if not then.key_id:
        return "the last run was of an earlier release, which kept no record of them"
    if then.selection != now.selection:
        return "the last run selected other nodes or exports"
    if (then.has_edges, then.has_node_states) != (now.has_edges, now.has_node_states):
        return "the last run read another kind of source"
    if then.key_id != now.key_id:
        return "the folder's .pdbaudit-key, by which exports are recognised, was lost or replaced"
    return ""


def _how_queries_are_known(fleet: Fleet) -> str:
    if fleet.catalogs.recordings:
        return "--compile"
    return "--manifests alone" if fleet.has_manifests else ""


def _uncompiled_nodes(fleet: Fleet) -> set[str]:
    """Return the nodes that --compile failed on. Their queries are left out of the record."""
    if not fleet.catalogs.recordings:
        return set()
    return {node.name for node in set(fleet.nodes) - fleet.collectors.compiled if node.audited}


class SharingReport:
    """An audit's sharing, compared with what earlier runs recorded.

    `changes` count the flows that changed `since` the last run with the same basis. If there was no
    such run, `since` is None, and `not_compared` says why. `recovered` and `partial_losses` are
    sentences for the mail, and `records` are for the next state.
    """

    def __init__(
        self, audit: Audit, records: Sequence[RememberedSharing], key: bytes, now: datetime
    ) -> None:
        self._fleet, self._key, self._now = audit.fleet, key, now
        catalogs, selection = audit.fleet.catalogs, audit.selected.selection
        self.basis = basis = SharingBasis(
            selection,
            catalogs.has_edges,
            catalogs.has_node_states,
            key_id=self._digest("key"),
            is_complete=not catalogs.doubt,
            queries_from=_how_queries_are_known(audit.fleet),
        )
        last = _last_by_via((old for old in records if old.basis.selection == selection), basis)
        alike = _last_by_via((o for o in records if not _why_not_alike(o.basis, basis)), basis)
        self._expected = _expected_sharing(last, _nodes_in([*last.values(), *alike.values()]))
        uncompiled = _uncompiled_nodes(audit.fleet)
        self._environments = {node.name: node.environment for node in audit.fleet.nodes}
        earlier = self._without_ended_crossings(last["collector"].environments if last else ())
        self._sharing = self._describe_selected(audit, earlier, uncompiled)
        self.flows = self._sharing.flows  # those that are selected and can be compared
        without_catalog = certnames(n for n in audit.fleet.nodes if n.active and not n.compiled)
        without_answers = set(uncompiled)
        for run in audit.fleet.queries.runs:
            if run.answer.refusal or not run.is_certain:
                without_answers.add(run.node.name)

        self.since = alike["collector"].at if alike else None
        self.not_compared = self._explain_no_comparison(records, alike, basis)
        self.changes = self._count_changes(alike, uncompiled) if alike else []
        held = store_sharing(self._sharing)
        # These shared nothing at the last run.
        self.new_nodes = set(held.nodes) - set(alike["collector"].held.nodes if alike else ())

        self._difference = SharingDifference(self._expected, self._sharing, audit.fleet, uncompiled)
        self.collapses: list[Collapse] = []
        self.recovered: list[str] = []
        known: dict[Route, RememberedCollapse] = {}
        for via, old in last.items():
            known |= {each.route: each for each in old.collapses if each.route.via == via}
        self._find_collapses(known)
        # Under another key no title matches, and every flow would seem to be lost.
        has_same_key = all(old.basis.key_id == basis.key_id for old in last.values())
        self.partial_losses = self._describe_partial_losses(known) if has_same_key else []

        record = RememberedSharing(
            basis,
            now,
            held=held,
            missed=store_sharing(self._still_missed()),
            without_catalog=without_catalog,
            without_answers=tuple(sorted(without_answers)),
            collapses=[RememberedCollapse(c.route, c.nodes, c.since) for c in self.collapses],
            environments=self._environments_with_leaks(),
        )
        self.records = [old for old in records if old.basis != basis and now - old.at < MEMORY]
        self.records.append(record)

    def name_nodes(self, nodes: set[str]) -> list[str]:
        """Return the certnames, first those that are new, so that no cut hides them."""
        new = [f"{name} (new)" for name in sorted(nodes & self.new_nodes)]
        return new + sorted(nodes - self.new_nodes)

    def _digest(self, *parts: object) -> str:
        text = json.dumps(parts, sort_keys=True, default=str)
        return hmac.digest(self._key, text.encode(), "sha256")[:8].hex()

    def _query_at(self, route: Route) -> str:
        """Return the file and line of a route's query, or "" if no node sends it today."""
        runs = self._sharing.query_runs.get(route.query)
        return str(runs[-1].collected_at.location) if runs else ""

    def _environments_with_leaks(self) -> tuple[tuple[str, str | None], ...]:
        """Return each node that sends or receives a leak, with its environment."""
        leaks = [delivery for delivery in self._sharing.deliveries if delivery.leaked]
        exporters = self._sharing.node_set({leak.exporter for leak in leaks} - {""})
        names = self._sharing.certnames(exporters | union(leak.leaked for leak in leaks))
        return tuple((name, self._environments[name]) for name in names)

    def _without_ended_crossings(self, stored: Iterable[tuple[str, str | None]]) -> Sharing:
        """Return the last run's sharing, less the leaks between nodes now in one environment.

        A flow that was once a leak stays one, so that its end is no collapse. But a node that only
        tried a branch's environment, and has come back, needs its flows as it did before.
        """
        expected, old_environments, deliveries = self._expected, dict(stored), []
        then: dict[str | None, int] = defaultdict(int)  # the nodes in each environment
        now: dict[str | None, int] = defaultdict(int)
        names = old_environments.keys() & self._environments.keys() & expected.bit_numbers.keys()
        for name in names:
            then[old_environments[name]] |= expected.node_set([name])
            now[self._environments[name]] |= expected.node_set([name])
        for delivery in expected.deliveries:
            if (name := delivery.exporter) in names:
                joined = now[self._environments[name]] & ~then[old_environments[name]]
                delivery = delivery._replace(leaked=delivery.leaked & ~joined)
            deliveries.append(delivery)
        return Sharing(expected.nodes, deliveries)

    def _describe_selected(self, audit: Audit, earlier: Sharing, uncompiled: set[str]) -> Sharing:
        selected = audit.selected
        exports = [own for own in selected.listed_exports() if selected.has_receiver(own.node)]
        own = own_flows(self._fleet, exports)
        # Where a compile failed the manifest reader steps in, which no later run could match.
        queried = selected.flows("query").unless(receiver=lambda node: node.name in uncompiled)
        flows = Flows.joined([selected.traced, selected.untraced, queried, own])
        leaks = find_leaked_flows(audit)
        return describe_sharing(self._fleet, leaks, earlier, flows, self._digest)

    def _explain_no_comparison(
        self,
        records: Sequence[RememberedSharing],
        alike: Mapping[str, RememberedSharing],
        basis: SharingBasis,
    ) -> str:
        """Return a sentence that says which flows could not be compared, or "" if all were."""
        if not records or "query" in alike:
            return ""
        if not alike:
            return f"Flows could not be compared: {_why_not_alike(records[-1].basis, basis)}."
        old_routes = [group.route for group in alike["collector"].held.groups]
        if not any(route and route.query for route in (*old_routes, *self._sharing.by_route())):
            return ""
        return (
            "What queries return could not be compared, since it comes from another kind of "
            "source: only one of the two runs had --compile, or --manifests."
        )

    def _count_changes(
        self, alike: Mapping[str, RememberedSharing], uncompiled: set[str]
    ) -> list[FlowChange]:
        """Return how the flows changed since these runs, but for those that they did not see."""
        sharing, without_answers = self._sharing, set(uncompiled)
        if old := alike.get("query"):
            without_answers.update(old.without_answers, old.without_catalog)
        before = load_sharing([(via, old.held) for via, old in alike.items()], sharing.nodes)
        frozen = alike["collector"].without_catalog
        difference = SharingDifference(before, sharing, self._fleet, without_answers, frozen)
        counted: list[FlowChange] = []
        for via in ("collector", "query"):
            if via in alike:
                changes = [change for change in difference.changes if change.delivery.via == via]
                counted += self._count_by_subject(changes, via)
        return counted

    def _count_by_subject(self, changes: list[SharingChange], via: str) -> Iterator[FlowChange]:
        by_subject = grouped(changes, lambda change: (change.delivery.type, change.delivery.target))
        for subject in sorted(by_subject):
            moves, of_subject = {}, by_subject[subject]
            for kind, name in _CHANGE_NAMES.items():
                moves[name] = self._count([change for change in of_subject if change.kind == kind])
            _, exporters, receivers = self._count(of_subject)
            yield FlowChange(*subject, via, moves, exporters, receivers)

    def _count(self, changes: list[SharingChange]) -> MovedFlows:
        return MovedFlows(
            flows=sum(change.nodes.bit_count() for change in changes),
            exporters={change.delivery.exporter for change in changes} - {""},
            receivers=set(self._sharing.certnames(union(change.nodes for change in changes))),
        )

    def _find_collapses(self, known: dict[Route, RememberedCollapse]) -> None:
        """Fill `collapses` and `recovered`, given the collapses that were open at the last run."""
        lacking = {loss.route: set(loss.nodes) for loss in self._difference.left_with_nothing}
        exports = grouped(self._fleet.exports.active, lambda e: (e.type, e.family.declared_in))
        routes = self._sharing.by_route()
        collected = {route.declaration for route in routes if route.via != OWN}

        for route in dict.fromkeys([*lacking, *known]):
            old = known.get(route) or RememberedCollapse(route, (), None)
            nodes = lacking.get(route, set())
            unjudged = self._sharing.certnames(self._difference.unknown.get(route, 0))
            nodes |= set(old.nodes).intersection(unjudged)  # They stay collapsed until seen.
            declared = exports.get((route.type, route.declared_in), ())
            is_exported = any(route.target in ("", export.family.target) for export in declared)
            if old.since and not is_exported and self._now - old.since > MEMORY:
                continue  # Nothing exports it, and nobody has minded for a month.
            if nodes or (not old.nodes and _reaches_nobody(old, collected)):
                is_new = old.since is None or not nodes.issubset(old.nodes)
                since = old.since or self._now
                names, query_at = tuple(sorted(nodes)), self._query_at(route)
                self.collapses.append(Collapse(route, names, since, is_new, is_exported, query_at))
            elif old.since and self._has_recovered(old, routes):
                text = "A query gets {} again" if route.has_node_rows else "{} is collected again"
                self.recovered.append(text.format(route.exports))

    def _has_recovered(self, old: RememberedCollapse, routes: dict[Route, list[Delivery]]) -> bool:
        """Tell whether a collapsed node gets the exports again. It may only have stopped asking."""
        receivers = 0
        for route, deliveries in routes.items():
            is_same_kind = (route.via == OWN) == (old.route.via == OWN)
            is_alike = is_same_kind and route.declaration == old.route.declaration
            # Rows about nodes have no declaration, so only the same query can bring them back.
            if route == old.route or (is_alike and not route.has_node_rows):
                receivers |= union(delivery.receivers for delivery in deliveries)
        names = set(self._sharing.certnames(receivers))
        return bool(names.intersection(old.nodes) if old.nodes else names)

    def _describe_partial_losses(self, known: dict[Route, RememberedCollapse]) -> list[str]:
        """Return a sentence for each route that lost wanted flows, besides those of a collapse."""
        # The nodes that a collapse or a sentence has named already, by route and by type.
        told: dict[Route | str, set[str]] = defaultdict(set)
        collapses: list[Collapse | RememberedCollapse] = [*known.values(), *self.collapses]
        for collapse in collapses:
            told[collapse.route].update(collapse.nodes)
            told[collapse.route.type].update(collapse.nodes)
        # A copy that had outlived its export has no route, and is known only by its type.
        lost: dict[Route | str, int] = defaultdict(int)
        for _, delivery, nodes, _ in self._difference.wanted_lost:
            lost[delivery.route or delivery.type] |= nodes

        sentences = []
        for what in sorted(lost, key=lambda what: isinstance(what, str)):
            names = set(self._sharing.certnames(lost[what])) - told[what]
            exports = what
            if isinstance(what, Route):
                names = {name for name in names if self._difference.is_missed(what, name)}
                told[what.type] |= names
                query_at = self._query_at(what)
                exports = what.exports + (f", from the query at {query_at}" if query_at else "")
            if names:
                sentences.append(f"{some(sorted(names))} lost some {exports}")
        return sentences

    def _still_missed(self) -> Sharing:
        """Return what collapsed and unjudged nodes had before, so that the next run looks again."""
        expected = self._expected
        waiting: dict[Route | None, int] = defaultdict(int)
        for route, unjudged in self._difference.unknown.items():
            waiting[route] |= unjudged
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
