"""The one comparison of who has which export: what moved, and which losses matter.

A flow that an error or a warning called a leak may end, whether or not the policy accepts it. Every
other flow is wanted, and so is an export that its own node applies. A node is "left with nothing"
if it loses the last of one declaration's wanted exports while it still runs the class that
collected them. `diff`, `simulate`, `preview`, `report` and `fix` all judge by this file.

Read `sharing` first: it explains routes, deliveries, and the integers that are sets of nodes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.changes.sharing import (
    CHANGES,
    GAINS,
    LOSES,
    OWN,
    VIAS,
    Counterparts,
    Delivery,
    Route,
    Sharing,
    describe_sharing,
    masked_container,
    runs_container,
    union,
    where_self_collected,
)
from pdbaudit.checks import BY_NAME
from pdbaudit.common.verdict import NO
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows, is_present
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.formats.programs import Purpose, purpose_of


class SharingChange(NamedTuple):
    """Some nodes gain or lose an export, or keep it with other parameters."""

    kind: str  # GAINS, LOSES or CHANGES
    delivery: Delivery  # the earlier one for a loss, and else the later one
    nodes: int
    old_content: str = ""  # for CHANGES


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


class SharingDifference:
    """How the sharing `after`, of `fleet`, differs from `before`. Both number their nodes alike.

    The `frozen` nodes are not compared: their catalogs predate the change, as when it stops their
    compile. On the nodes `without_answers`, only collectors are compared, and not queries.
    """

    def __init__(
        self,
        before: Sharing,
        after: Sharing,
        fleet: Fleet,
        without_answers: Iterable[str],
        frozen: Iterable[str] = (),
    ) -> None:
        self.before, self.after, self._fleet = before, after, fleet
        self._without_answers = after.node_set(without_answers)
        self._frozen = after.node_set(frozen)
        self._old_routes = before.by_route()
        self._active = {node.name: node for node in fleet.nodes if node.active}
        self._in_before, self._in_after = Counterparts(after, before), Counterparts(before, after)
        self._unanswered = cache(self._find_unanswered)
        # What these nodes have now is unknown. If the source was cut off, that holds for all.
        unseen = [name for name, node in self._active.items() if not node.audited]
        self._unseen = after.node_set(after.nodes if fleet.catalogs.doubt else unseen)

    @classmethod
    def of_fleets(
        cls, old: Fleet, new: Fleet, leaks: Flows, frozen: Iterable[str]
    ) -> "SharingDifference":
        """Compare two whole fleets. The `leaks` are flows of the old one."""
        before = describe_sharing(old, leaks)
        # Compiling finds more queries than reading does, so a node that was compiled in only one
        # of the fleets would seem to gain or lose rows.
        unlike = set(certnames(old.collectors.compiled)) ^ set(certnames(new.collectors.compiled))
        return cls(before, describe_sharing(new, earlier=before), new, unlike, frozen)

    @cached_property
    def changes(self) -> list[SharingChange]:
        """Every gain, loss and change. What can no longer be seen has not been lost."""
        changes = []
        for change in self._find_changes():
            nodes = change.nodes & ~self.left_out(change.delivery.via)
            if change.kind == LOSES:
                nodes &= ~(self._unseen | self._may_still_return(change.delivery))
            if nodes:
                changes.append(change._replace(nodes=nodes))
        return changes

    @property
    def may_have_lost(self) -> tuple[str, ...]:
        """The nodes that may have lost a wanted row, from a query whose answer is not known."""
        nodes = 0
        for delivery, lost in self._missing:
            unknown = lost & delivery.wanted & self._may_still_return(delivery)
            nodes |= unknown & ~(self._unseen | self.left_out(delivery.via))
        return self.after.certnames(nodes)

    def _find_changes(self) -> Iterator[SharingChange]:
        for delivery in self.after.deliveries:
            gained = delivery.receivers
            for content, nodes in self._in_before.versions_of(delivery):
                gained &= ~nodes
                if content and delivery.content and content != delivery.content:
                    yield SharingChange(CHANGES, delivery, nodes & delivery.receivers, content)
            yield SharingChange(GAINS, delivery, gained)
        for delivery, lost in self._missing:
            yield SharingChange(LOSES, delivery, lost)

    @cached_property
    def _missing(self) -> list[tuple[Delivery, int]]:
        """The earlier deliveries, each with the nodes that are not seen to have it now."""
        missing = []
        for delivery in self.before.deliveries:
            kept = union(nodes for _, nodes in self._in_after.versions_of(delivery))
            if lost := delivery.receivers & ~kept:
                missing.append((delivery, lost))
        return missing

    @cached_property
    def wanted_lost(self) -> list[SharingChange]:
        """The losses that are of no leak, on active nodes that get the export in no other way."""
        active, losses = self.after.node_set(self._active), []
        for change in self.changes:
            nodes = change.nodes & change.delivery.wanted & active
            if change.kind == LOSES and (nodes := nodes & ~self._by_another_way(change.delivery)):
                losses.append(change._replace(nodes=nodes))
        return losses

    @cached_property
    def left_with_nothing(self) -> list[Loss]:
        """The routes that bring some nodes nothing any more, though those still ask for it."""
        losses = []
        for route, lacking in self._lacking.items():
            had_active_exporter = self._fed_by_active_nodes(route)
            names = []
            for node in self._active_nodes(lacking & ~self.unknown[route]):
                still_runs = runs_container(self._fleet, node, route.container)
                if had_active_exporter & self.after.node_set([node.name]):
                    is_loss = still_runs or self._runs_classes_around(route, node)
                else:
                    # All its exporters were retired. The last of some peers still has itself.
                    is_loss = still_runs and not self._collects_its_own(route, node)
                if is_loss and self.is_missed(route, node.name):
                    names.append(node.name)
            if names:
                losses.append(Loss(route, tuple(names), self.before.collector_locations.get(route)))
        return sorted(losses, key=lambda loss: (loss.nodes, loss.route.loss))

    @cached_property
    def unknown(self) -> dict[Route, int]:
        """For each route, the nodes that may be left with nothing but cannot be judged yet."""
        # A copy whose export is gone or renamed stays until the node's next run.
        untraced: dict[object, int] = defaultdict(int)
        for _, node, copy, collected_at in self._fleet.copies.untraced:
            assert node and copy
            container = masked_container(collected_at.container)
            untraced[copy.type, container, None] |= self.after.node_set([node.name])
        active, unknown = self.after.node_set(self._active), {}
        for route, lacking in self._lacking.items():
            unjudged = self._unseen | self.left_out(route.via) | self._unanswered(route)
            unjudged |= untraced[route.type, route.container, route.query]
            unknown[route] = lacking & active & unjudged
        return unknown

    @cached_property
    def _lacking(self) -> dict[Route, int]:
        """For each earlier route, the nodes that now get nothing by it, or by one that replaces it.

        This includes nodes that no longer run the collector, and nodes that cannot be judged.
        """
        supply = _Supply(self.before, self.after, self._in_before)
        by_route = {}
        for route, deliveries in self._old_routes.items():
            lacking = union(delivery.wanted for delivery in deliveries) & ~supply.by_route[route]
            if not lacking:
                continue
            # A class, a title or a collector may only have been renamed or moved.
            lacking &= ~supply.with_successor_of(route)
            for delivery in deliveries:
                kept = self._in_after.nodes_with(delivery) | self._by_another_way(delivery)
                renamed = supply.gained_from[route.type, route.target, delivery.exporter]
                lacking &= ~(delivery.wanted & (kept | renamed))
            # A retired host's checks and keys are meant to go with it. They matter only if the
            # collector is left with nothing at all, or if they were the last members of a pool.
            if purpose_of(route.type, [route.target]) is not Purpose.POOL:
                is_empty = ~supply.by_collector[_collector_key(route)]
                lacking &= self._fed_by_active_nodes(route) | is_empty
            if lacking:
                by_route[route] = lacking
        return by_route

    def _by_another_way(self, delivery: Delivery) -> int:
        """Return the nodes that get an export in a new way: by a query and not a collector, say.

        Only a new way counts. A node that had both used each for something else, and needs both.
        """
        nodes, name = 0, delivery.export_name
        for via in VIAS:
            nodes |= self.after.receivers[name, via] & ~self.before.receivers[name, via]
        return nodes

    def _fed_by_active_nodes(self, route: Route) -> int:
        """Return the nodes to which a route brought a wanted export of a still active node."""
        return union(old.wanted for old in self._old_routes[route] if old.exporter in self._active)

    def _active_nodes(self, nodes: int) -> list[Node]:
        return [self._active[name] for name in self.after.certnames(nodes) if name in self._active]

    def _runs_classes_around(self, route: Route, node: Node) -> bool:
        """Tell whether a node still runs the class that declared the define which collected."""
        this_node = self.after.node_set([node.name])
        around = self.before.classes_around.get(route, {})
        classes = [name for name, nodes in around.items() if nodes & this_node]
        for name in classes:
            if name != "main" and node not in self._fleet.instances.of(name):
                return False
        return bool(classes)

    def left_out(self, via: str) -> int:
        """Return the nodes on which flows with this `via` are not compared."""
        return self._frozen | (self._without_answers if via == "query" else 0)

    def _may_still_return(self, delivery: Delivery) -> int:
        """Return the nodes whose query, with its unknown answer, may still bring a delivery."""
        return self._unanswered(delivery.route) if delivery.exporter in self._active else 0

    def _find_unanswered(self, route: Route | None) -> int:
        """Return the earlier receivers of a query's route whose answer is not known now."""
        if not (route and route.query):
            return 0
        nodes = self._active_nodes(union(old.receivers for old in self._old_routes[route]))
        return self.after.node_set(n.name for n in nodes if not self._knows_answer(route, n))

    def _knows_answer(self, route: Route, node: Node) -> bool:
        """Tell whether it is known what a route's query, or any in its place, returns to a node."""
        fleet, container = self._fleet, route.container
        assert container
        if node not in fleet.collectors.compiled and runs_container(fleet, node, container):
            name, environment = container.code_name, node.environment
            is_shown = fleet.manifests.shows(environment, name)
            if not is_shown or fleet.manifests.unreadable_in([environment], [name]):
                return False
        by_query = self._query_runs[node, container]
        for run in by_query.get(route.query) or chain(*by_query.values()):
            is_known = not run.answer.refusal if route.has_node_rows else run.answer.knows_exports
            if not (is_known and run.is_certain):
                return False
        return True

    @cached_property
    def _query_runs(self) -> dict[object, dict[object, list[QueryRun]]]:
        """Today's runs, by their node and container, and then by their query."""
        by_place: dict[object, dict[object, list[QueryRun]]] = defaultdict(dict)
        for query, runs in self.after.query_runs.items():
            assert query
            for run in runs:
                by_place[run.node, query[0]].setdefault(query, []).append(run)
        return by_place

    def is_missed(self, route: Route, certname: str) -> bool:
        """Tell whether a node misses what it has lost by a route.

        It misses an export of its own only if it still exports that, and surely does not apply it.
        """
        if route.via != OWN:
            return True
        node = self._active[certname]
        verdicts = set()
        for export in self._own_exports_like(route, node):
            if export.family.declared_in == route.declared_in:
                verdicts.add(self._fleet.self_collection(export))
        if verdicts != {NO}:
            return False
        # Those may be other exports of the class, while the one that it applied has lost its `@@`.
        applied = {old.title for old in self._old_routes.get(route, ()) if old.exporter == certname}
        for resource in self._fleet.declared.on(node):
            if resource.type == route.type and self.after.title_of(resource) in applied:
                return False
        return True

    def _collects_its_own(self, route: Route, node: Node) -> bool:
        """Tell whether the collector or query gets its own node's export, as a lone peer's does."""
        if route.query:
            runs = self._query_runs[node, route.container].get(route.query, ())
            return any(export.node is node for run in runs for export in run.answer.exports)
        for export in self._own_exports_like(route, node):
            if self._fleet.self_collection(export) is NO:
                continue
            container = where_self_collected(self._fleet, export).container
            if masked_container(container) in (None, route.container):
                return True
        return False

    def _own_exports_like(self, route: Route, node: Node) -> list[Export]:
        """Return a node's exports of the route's type and target."""
        return self._exports_by_target[node, route.type, route.target]

    @cached_property
    def _exports_by_target(self) -> dict[tuple[Node, str, str], list[Export]]:
        """The exports by node, type and target. The target "" stands for any."""
        exports = defaultdict(list)
        for export in self._fleet.exports:
            for target in {"", export.family.target}:
                exports[export.node, export.type, target].append(export)
        return exports


class _Supply:
    """Which nodes get wanted exports after the change, and which get some that they did not have.

    A node that loses one export and gains a like one has most likely seen it renamed.
    """

    def __init__(self, before: Sharing, after: Sharing, in_before: Counterparts) -> None:
        self.by_route: dict[Route, int] = defaultdict(int)
        self.by_collector: dict[object, int] = defaultdict(int)
        self.gained_from: dict[object, int] = defaultdict(int)  # by type, target and exporter
        self._gained_by_new_route: dict[object, int] = defaultdict(int)
        self._after, old_routes = after, before.by_route()
        for route, deliveries in after.by_route().items():
            had_route = union(old.receivers for old in old_routes.get(route, ()))
            for delivery in deliveries:
                name = delivery.export_name
                supplied = delivery.receivers & ~before.leaked[name]
                if route.has_node_rows:
                    # Queries about different things return rows about the same node.
                    gained = supplied & ~in_before.nodes_with(delivery)
                else:
                    gained = supplied & ~union(before.receivers[name, via] for via in VIAS)
                    self.gained_from[route.type, route.target, delivery.exporter] |= gained
                self.by_route[route] |= supplied
                self.by_collector[_collector_key(route)] |= supplied
                self._gained_by_new_route[_successor_key(route)] |= gained & ~had_route

    def with_successor_of(self, route: Route) -> int:
        """Return the nodes on which a new route has taken the place of an earlier one."""
        nodes = self._gained_by_new_route[_successor_key(route)]
        # Rows about nodes have no declaration to rename, so the query itself must have gone.
        return nodes & ~self._after.nodes_by_query[route.query] if route.has_node_rows else nodes


def _collector_key(route: Route) -> tuple[object, ...]:
    """Return what the routes of one collector into one file share, whatever their declarations."""
    return route.type, route.target, route.container, route.collector, route.via


def _successor_key(route: Route) -> tuple[object, ...]:
    """Return what a route shares with one that takes its place: the file, or the declaration."""
    return route.type, route.container, route.via, route.target or route.declared_in
