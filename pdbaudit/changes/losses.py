"""The rule that tells the loss of wanted sharing from a leak that ends.

A flow that an error or a warning called a leak may end, whether or not the policy accepts it. Every
other flow is wanted, and so is an export that its own node applies. A node is "left with nothing"
if it loses the last of one declaration's wanted exports while it still runs the class that
collected them. `diff`, `simulate`, `preview`, `report` and `fix` all judge by this file.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.changes.sharing import (
    OWN,
    Counterparts,
    Delivery,
    Route,
    Sharing,
    masked_container,
    runs_container,
    union,
    where_self_collected,
)
from pdbaudit.checks import BY_NAME
from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import masker
from pdbaudit.common.verdict import NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows, is_present
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.formats.programs import Purpose, purpose_of
from pdbaudit.puppet.resources import Ref


class Loss(NamedTuple):
    """The nodes that are left with none of what a route brought them."""

    route: Route
    nodes: tuple[str, ...]
    location: Location | None = None  # of the collector, in the earlier code
    is_passing: bool = False  # it lasts only until the exporters have run

    @property
    def reason(self) -> str:
        return self.route.loss + (" until the exporters have run" if self.is_passing else "")


def change_fails(fail_on: str, worse: Iterable[str], leaves_nothing: bool, loses: bool) -> bool:
    """Tell whether a change exits 1.

    `worse` has the severity of each thing that begins or grows. To leave a node with nothing is a
    warning, and to lose any other wanted flow counts only under `--fail-on loss`.
    """
    if fail_on == "loss":
        return loses or change_fails("warning", worse, leaves_nothing, loses)
    if leaves_nothing and reaches("warning", fail_on):
        return True
    return any(reaches(severity, fail_on) for severity in worse)


def find_leaked_flows(audit: Audit) -> Flows:
    """Return the flows that an error or a warning says should end, accepted or not."""
    leaks = []
    for finding in (*audit.unaccepted, *audit.allowed):
        if not BY_NAME[finding.check].flows_should_end:
            continue
        for occurrence in finding.occurrences:
            if occurrence.severity != "info":
                leaks.append(occurrence.rows)
    return Flows.joined(leaks).where(export=is_present, receiver=is_present)


class Losses:
    """What the nodes of a fleet, whose sharing is `after`, have lost since an earlier sharing.

    `left_with_nothing` lists the losses that count as a warning. `unknown` has, for each route,
    the nodes that may be left with nothing but cannot be judged yet. The `frozen` nodes keep a
    catalog that says nothing of the change. Of those `without_answers`, the queries are not judged.
    """

    def __init__(
        self,
        before: Sharing,
        after: Sharing,
        fleet: Fleet,
        without_answers: Collection[str],
        frozen: Collection[str] = (),
    ) -> None:
        self._before, self._after, self._fleet = before, after, fleet
        self._without_answers, self._frozen = without_answers, frozen
        self._old_routes = before.by_route()
        self._active = {node.name: node for node in fleet.nodes if node.active}
        self._in_before, self._in_after = Counterparts(after, before), Counterparts(before, after)
        # By export: the nodes that apply it, and those whose queries return it.
        self._applied_before = before.nodes_by_export(_applying_nodes)
        self._applied_now = after.nodes_by_export(_applying_nodes)
        self._queried_before = before.nodes_by_export(_querying_nodes)
        self._queried_now = after.nodes_by_export(_querying_nodes)
        self._find_supplied_nodes(after)

        self.left_with_nothing: list[Loss] = []
        self.unknown: dict[Route, list[str]] = defaultdict(list)
        for route, deliveries in self._old_routes.items():
            if nodes := tuple(self._find_nodes_with_nothing(route, deliveries)):
                location = before.collector_locations.get(route)
                self.left_with_nothing.append(Loss(route, nodes, location))
        self.left_with_nothing.sort(key=lambda loss: (loss.nodes, loss.route.loss))

    def wanted_lost(self) -> Iterator[tuple[Route, set[str]]]:
        """Yield each earlier route, with the nodes that have lost any wanted export of it."""
        for route, deliveries in self._old_routes.items():
            lost = 0
            for delivery in deliveries:
                lost |= delivery.wanted & ~self._still_has(delivery)
            certnames = set()
            for node in self._active_nodes(lost):
                if self._can_judge(route, node) and self._is_missed(route, node):
                    certnames.add(node.name)
            yield route, certnames

    def _still_has(self, delivery: Delivery) -> int:
        """Return the nodes that still have an earlier delivery.

        A query may take a collector's place, or the reverse. But a node that had both used each
        for something else, so only one that is new to the node counts.
        """
        name = delivery.export_name
        if delivery.query:
            newly_applied = self._applied_now[name] & ~self._applied_before[name]
            return self._in_after.nodes_with(delivery) | newly_applied
        newly_queried = self._queried_now[name] & ~self._queried_before[name]
        return self._applied_now[name] | newly_queried

    def _find_supplied_nodes(self, after: Sharing) -> None:
        """Note which nodes now get anything that is no leak, and which get something new."""
        self._supplied_by_route: dict[Route, int] = defaultdict(int)
        self._supplied_by_collector: dict[object, int] = defaultdict(int)
        self._gained_from: dict[object, int] = defaultdict(int)
        self._gained_by_new_route: dict[object, int] = defaultdict(int)
        leaked = self._before.nodes_by_export(lambda delivery: delivery.leaked)
        for route, deliveries in after.by_route().items():
            had_route = union(old.receivers for old in self._old_routes.get(route, ()))
            for delivery in deliveries:
                name = delivery.export_name
                supplied = delivery.receivers & ~leaked[name]
                gained = supplied & ~self._applied_before[name] & ~self._queried_before[name]
                if route.has_node_rows:
                    gained = supplied & ~self._in_before.nodes_with(delivery)
                else:
                    self._gained_from[route.type, route.target, delivery.exporter] |= gained
                self._supplied_by_route[route] |= supplied
                self._supplied_by_collector[_collector_key(route)] |= supplied
                self._gained_by_new_route[_successor_key(route)] |= gained & ~had_route

    def _find_nodes_with_nothing(
        self, route: Route, deliveries: Sequence[Delivery]
    ) -> Iterator[str]:
        """Yield the nodes that a route leaves with nothing, and note those that are `unknown`."""
        lacking = union(delivery.wanted for delivery in deliveries)
        lacking &= ~self._supplied_by_route[route]
        if not lacking:
            return
        # A class, a title or a collector may only have been renamed or moved.
        with_successor = self._gained_by_new_route[_successor_key(route)]
        if route.has_node_rows:
            with_successor &= ~self._after.nodes_by_query[route.query]
        lacking &= ~with_successor
        with_active_exporter = 0
        for delivery in deliveries:
            kept = self._still_has(delivery)
            renamed = self._gained_from[route.type, route.target, delivery.exporter]
            lacking &= ~(delivery.wanted & (kept | renamed))
            if delivery.exporter in self._active:
                with_active_exporter |= delivery.wanted
        # A retired host's checks and keys are meant to go with it. They matter only if the
        # collector is left with nothing at all, or if they were the last members of a pool.
        if purpose_of(route.type, [route.target]) is not Purpose.POOL:
            lacking &= with_active_exporter | ~self._supplied_by_collector[_collector_key(route)]

        for node in self._active_nodes(lacking):
            if not self._can_judge(route, node):
                self.unknown[route].append(node.name)
                continue
            still_runs = runs_container(self._fleet, node, route.container)
            if with_active_exporter & self._before.node_set([node.name]):
                is_loss = still_runs or self._runs_classes_around(route, node)
            else:
                is_loss = still_runs and not self._collects_its_own(route, node)
            if is_loss and self._is_missed(route, node):
                yield node.name

    def _active_nodes(self, nodes: int) -> list[Node]:
        certnames = self._before.certnames(nodes)
        return [self._active[certname] for certname in certnames if certname in self._active]

    def _runs_classes_around(self, route: Route, node: Node) -> bool:
        """Tell whether a node still runs the class that declared the define which collected."""
        this_node = self._before.node_set([node.name])
        around = self._before.classes_around.get(route, {})
        classes = [name for name, nodes in around.items() if nodes & this_node]
        for name in classes:
            if name != "main" and node not in self._fleet.instances.of(name):
                return False
        return bool(classes)

    def _can_judge(self, route: Route, node: Node) -> bool:
        """Tell whether the fleet shows what a node now gets by a route."""
        fleet = self._fleet
        if not node.audited or node.name in self._frozen or fleet.catalogs.doubt:
            return False
        if route.via != "query":
            # A copy whose export is gone or renamed stays until the node's next run.
            return (node, route.type, route.container) not in self._untraced_copies
        assert route.container
        if node.name in self._without_answers:
            return False
        if node not in fleet.collectors.compiled:
            name, environment = route.container.code_name, node.environment
            is_shown = fleet.manifests.shows(environment, name)
            if not is_shown or fleet.manifests.unreadable_in([environment], [name]):
                return False
        for run in self._query_runs.get((node, route.container), ()):
            is_known = not run.answer.refusal if route.has_node_rows else run.answer.knows_exports
            if not (is_known and run.is_certain):
                return False
        return True

    @cached_property
    def _untraced_copies(self) -> set[tuple[Node | None, str, Ref | None]]:
        """Return the node, type and container of each copy whose export is not known."""
        untraced = set()
        for _, node, copy, collected_at in self._fleet.copies.untraced:
            assert copy
            untraced.add((node, copy.type, masked_container(collected_at.container)))
        return untraced

    @cached_property
    def _query_runs(self) -> dict[tuple[Node, Ref | None], list[QueryRun]]:
        runs = self._fleet.queries.runs
        return grouped(runs, lambda run: (run.node, masked_container(run.collected_at.container)))

    def _is_missed(self, route: Route, node: Node) -> bool:
        """Tell whether a loss matters. That of an own export does only while it is exported."""
        if route.via != OWN:
            return True
        verdicts = set()
        for export in self._own_exports_like(route, node):
            if export.family.declared_in == route.declared_in:
                verdicts.add(self._fleet.self_collection(export))
        return verdicts == {NO}

    def _collects_its_own(self, route: Route, node: Node) -> bool:
        """Tell whether the collector or query gets its own node's export, as a lone peer's does."""
        if route.via == "query":
            for run in self._query_runs.get((node, route.container), ()):
                code, exports = masker().mask(run.collected_at.collector), run.answer.exports
                if route.collector.startswith(code) and any(e.node is node for e in exports):
                    return True
            return False
        for export in self._own_exports_like(route, node):
            if self._fleet.self_collection(export) is NO:
                continue
            container = where_self_collected(self._fleet, export).container
            if masked_container(container) in (None, route.container):
                return True
        return False

    def _own_exports_like(self, route: Route, node: Node) -> Iterator[Export]:
        """Yield a node's exports of the route's type and target."""
        for export in self._fleet.exports.of_node(node):
            if export.type == route.type and route.target in ("", export.family.target):
                yield export


def _applying_nodes(delivery: Delivery) -> int:
    return 0 if delivery.query else delivery.receivers


def _querying_nodes(delivery: Delivery) -> int:
    return delivery.receivers if delivery.query else 0


def _collector_key(route: Route) -> tuple[object, ...]:
    """Return what the routes of one collector into one file share, whatever their declarations."""
    return route.type, route.target, route.container, route.collector, route.via


def _successor_key(route: Route) -> tuple[object, ...]:
    """Return what a route shares with one that takes its place: the file, or the declaration."""
    return route.type, route.container, route.via, route.target or route.declared_in
