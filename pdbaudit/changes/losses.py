"""The rule that tells the loss of wanted sharing from a leak that ends.

A flow that an error or a warning called a leak may end, whether or not the policy accepts it.
Every other flow is wanted, and so is an export that its own node applies. A node that loses the
last of one declaration's wanted exports, while it still runs the class that collected them, is
left with nothing. So is one that stops applying its own. `diff`, `simulate`, `preview`, `report`
and `fix` all judge by this file.

A fleet can have millions of flows, so a set of nodes is a number with a bit for each node.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.changes.node_sets import members, union
from pdbaudit.checks import BY_NAME
from pdbaudit.common.masking import masker
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import UNKNOWN_COLLECTOR, CollectedAt, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.formats.programs import Purpose, purpose_of
from pdbaudit.puppet.names import readable
from pdbaudit.puppet.resources import CONCAT_FILE, Ref

OWN = "own"


class Route(NamedTuple):
    """The exports of one declaration, as one collector or query takes them."""

    type: str
    target: str
    declared_in: str
    container: Ref | None  # the class, define or node block that collects
    collector: str  # its text, where the manifests show it
    via: str  # "collector", "query", or OWN where nodes apply their own exports

    @property
    def declaration(self) -> tuple[str, str, str]:
        return self.type, self.target, self.declared_in

    @property
    def taker(self) -> tuple[object, ...]:
        """The collector and the file that it fills, whichever declaration it takes from."""
        return self.type, self.target, self.container, self.collector, self.via

    @property
    def exports(self) -> str:
        target = f" for {self.target}" if self.target else ""
        return f"{self.type}{target} from {readable(self.declared_in)}"

    @property
    def loss(self) -> str:
        """What to say of a node that has none of these exports any more."""
        if self.via == OWN:
            return f"it no longer applies its own {self.exports}"
        where = f" in {readable(str(self.container))}" if self.container else ""
        return f"the {self.via}{where} gets no {self.exports}"


class Delivery(NamedTuple):
    """One export, and the nodes that have it by one route."""

    title: str
    exporter: str
    receivers: int
    leaked: int  # those of the receivers that should not have it

    @property
    def wanted(self) -> int:
        return self.receivers & ~self.leaked


@dataclass
class Sharing:
    """Which nodes have which exports. It holds only names, so that it outlasts its fleet."""

    nodes: list[str] = field(default_factory=list)  # the certname that each bit stands for
    routes: dict[Route, list[Delivery]] = field(default_factory=dict)
    locations: dict[Route, Location | None] = field(default_factory=dict)  # of the collectors

    def certnames(self, bits: int) -> tuple[str, ...]:
        return tuple(sorted(self.nodes[number] for number in members(bits)))

    def bits(self, certnames: Collection[str]) -> int:
        return union(1 << self._numbers[name] for name in certnames)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.nodes)}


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


def left_with_nothing(
    before: Fleet, leaks: Flows, after: Fleet, frozen: Collection[str] = ()
) -> list[Loss]:
    """Return the losses between two fleets that count as a warning. `leaks` are the earlier's."""
    earlier = sharing_in(before, leaks)
    return Losses(earlier, sharing_in(after, Flows.of(), earlier), after, frozen).left_with_nothing


def find_leaked_flows(audit: Audit) -> Flows:
    """Return the flows that an error or a warning says should end, accepted or not."""
    leaks = []
    for finding in (*audit.unaccepted, *audit.allowed):
        check = BY_NAME[finding.check]
        if check.leak or check.flows_should_end:
            leaks += [fault.rows for fault in finding.occurrences if fault.severity != "info"]
    return Flows.joined(leaks).where(export=bool, receiver=bool)


def sharing_in(
    fleet: Fleet,
    leaks: Flows,
    earlier: Sharing | None = None,
    flows: Flows | None = None,
    exports: Iterable[Export] | None = None,
    disguise: Callable[[str], str] = str,
) -> Sharing:
    """Return the sharing in a fleet, or in some of its `flows` and `exports`.

    The nodes are numbered as in the `earlier` sharing, and what was a leak then still is one: the
    evidence for a leak fades while its fix reaches one node after another. Titles are kept as
    `disguise` gives them.
    """
    earlier = earlier or Sharing()
    sharing = Sharing(list(dict.fromkeys([*earlier.nodes, *certnames(fleet.nodes)])))
    leaked_now = dict(leaks.receiver_bits(sharing.nodes))
    leaked_then = _by_export(earlier, lambda delivery: delivery.leaked)
    target_of = cache(lambda family: _target(fleet, family))

    def add(export: Export, site: CollectedAt, via: str, receivers: int) -> None:
        target, declared_in = target_of(export.family), export.family.declared_in
        collector = masker().mask(site.collector)
        route = Route(export.type, target, declared_in, _masked(site.container), collector, via)
        title, exporter = disguise(export.title), export.node.name
        leaked = leaked_now.get(export, 0) | leaked_then.get((export.type, title, exporter), 0)
        delivery = Delivery(title, exporter, receivers, receivers & leaked)
        sharing.routes.setdefault(route, []).append(delivery)
        sharing.locations.setdefault(route, site.location)

    if flows is None:
        flows = Flows.joined([fleet.copies.traced, fleet.queries.flows])
    for site, rows in flows.collected_at.groups.items():
        assert site
        for export, receivers in flows[rows].receiver_bits(sharing.nodes):
            assert isinstance(export, Export)
            add(export, site, site.via, receivers)
    for export in fleet.exports.active if exports is None else exports:
        if export.active and fleet.self_collection(export) is YES:
            add(export, _own_site(fleet, export), OWN, sharing.bits([export.node.name]))
    return sharing


def _masked(container: Ref | None) -> Ref | None:
    """Return a container as a route names it. `report` stores routes, so they hold no secret."""
    if container is None or container.type == "Class":
        return container
    return Ref(container.type, masker().mask(container.title))


def _target(fleet: Fleet, family: Family) -> str:
    """Return the family's concat, unless that is exported too and so goes when its host does."""
    if not family.target:
        return ""
    fragment = fleet.concats.fragment(fleet.exports.of_family(family)[0])
    for file in fleet.concats.all_files.taking(fragment):
        for ref in (Ref("Concat", file.title), Ref(CONCAT_FILE, file.title)):
            if fleet.exports.known_as(ref) or fleet.exports.defines_containing(ref):
                return ""
    return family.target


def _own_site(fleet: Fleet, export: Export) -> CollectedAt:
    """Return where a node collects an export of its own, if that is known."""
    for run in fleet.collectors.self_collectors(export, exported=True):
        return run.collected_at
    for site in fleet.copies.where_collected(export.family):
        if _runs(fleet, export.node, site.container):
            return site
    return UNKNOWN_COLLECTOR


def _runs(fleet: Fleet, node: Node, container: Ref | None) -> bool:
    """Tell whether a node runs a class, a node block or one instance of a define."""
    if container is None or container.code_name == "main":
        return True
    instances = fleet.instances.of(container.code_name).get(node, ())
    return any(container in (instance.ref, _masked(instance.ref)) for instance in instances)


def _by_export(
    sharing: Sharing, nodes_of: Callable[[Delivery], int]
) -> dict[tuple[str, str, str], int]:
    """Return a set of nodes for each export's type, title and exporter, whatever the route."""
    found: dict[tuple[str, str, str], int] = defaultdict(int)
    for route, deliveries in sharing.routes.items():
        for delivery in deliveries:
            found[route.type, delivery.title, delivery.exporter] |= nodes_of(delivery)
    return found


class Losses:
    """What the nodes of a fleet have lost since an earlier sharing.

    `left_with_nothing` lists the losses that count as a warning. `unknown` has, for each route,
    the nodes that may be left with nothing but cannot be judged yet. The `frozen` nodes keep a
    catalog that says nothing of the change.
    """

    def __init__(
        self, before: Sharing, now: Sharing, fleet: Fleet, frozen: Collection[str] = ()
    ) -> None:
        self._before, self._now, self._fleet, self._frozen = before, now, fleet, frozen
        self._active = {node.name: node for node in fleet.nodes if node.active}
        self._had = _by_export(before, lambda delivery: delivery.receivers)
        self._has = _by_export(now, lambda delivery: delivery.receivers)
        self._served = self._nodes_served()
        self._untraced = set()
        for _, node, copy, site in fleet.copies.untraced:
            assert copy
            self._untraced.add((node, copy.type, _masked(site.container)))

        self.left_with_nothing: list[Loss] = []
        self.unknown: dict[Route, list[str]] = defaultdict(list)
        for route, deliveries in before.routes.items():
            self._judge(route, deliveries)
        self.left_with_nothing.sort(key=lambda loss: (loss.nodes, loss.route.loss))

    def wanted_lost(self, route: Route) -> tuple[str, ...]:
        """Return the nodes that have lost any wanted export of a route."""
        lost = 0
        for each in self._before.routes[route]:
            lost |= each.wanted & ~self._has.get((route.type, each.title, each.exporter), 0)
        nodes = []
        for certname in self._before.certnames(lost):
            node = self._active.get(certname)
            if node and self._can_judge(route, node) and self._misses(route, node):
                nodes.append(certname)
        return tuple(nodes)

    def _nodes_served(self) -> dict[object, int]:
        """Return the nodes that still have something, under each name that `_judge` asks for."""
        leaked = _by_export(self._before, lambda delivery: delivery.leaked)
        served: dict[object, int] = defaultdict(int)
        for route, deliveries in self._now.routes.items():
            had_route = union(each.receivers for each in self._before.routes.get(route, ()))
            for each in deliveries:
                name = route.type, each.title, each.exporter
                receivers = each.receivers & ~leaked.get(name, 0)
                served[route] |= receivers
                gained = receivers & ~self._had.get(name, 0)
                served["taker", route.taker] |= receivers
                served["new export", route.type, route.target, each.exporter] |= gained
                served["new route", _role(route)] |= gained & ~had_route
        return served

    def _judge(self, route: Route, deliveries: Sequence[Delivery]) -> None:
        served = self._served
        lacking = union(each.wanted for each in deliveries) & ~served.get(route, 0)
        if not lacking:
            return
        # A class, a title or a collector may have been renamed or moved.
        lacking &= ~served.get(("new route", _role(route)), 0)
        from_active = 0
        for each in deliveries:
            kept = self._has.get((route.type, each.title, each.exporter), 0)
            renamed = served.get(("new export", route.type, route.target, each.exporter), 0)
            lacking &= ~(each.wanted & (kept | renamed))
            if each.exporter in self._active:
                from_active |= each.wanted
        # A retired host's checks and keys are meant to go with it. They matter only if the
        # collector is left with nothing at all, or if they were the last members of a pool.
        if purpose_of(route.type, [route.target]) is not Purpose.POOL:
            lacking &= from_active | ~served.get(("taker", route.taker), 0)

        nodes, supplied_by_active = [], set(self._before.certnames(lacking & from_active))
        for certname in self._before.certnames(lacking):
            node = self._active.get(certname)
            if node is None:
                continue
            if not self._can_judge(route, node):
                self.unknown[route].append(certname)
            elif not (_runs(self._fleet, node, route.container) and self._misses(route, node)):
                continue
            elif certname in supplied_by_active or not self._fills_it_itself(route, node):
                nodes.append(certname)
        if nodes:
            location = self._before.locations.get(route)
            self.left_with_nothing.append(Loss(route, tuple(nodes), location))

    def _can_judge(self, route: Route, node: Node) -> bool:
        """Tell whether the fleet shows what a node now gets by a route."""
        fleet = self._fleet
        if not node.audited or node.name in self._frozen or fleet.catalogs.doubt:
            return False
        if route.via != "query":
            # A copy whose export is gone or renamed stays until the node's next run.
            return (node, route.type, route.container) not in self._untraced
        assert route.container
        manifests, name = fleet.manifests, route.container.code_name
        if not manifests.shows(node.environment, name):
            return False
        if manifests.unreadable_in([node.environment], [name]):
            return False
        return (node, route.container) not in self._unanswered

    @cached_property
    def _unanswered(self) -> set[tuple[Node, Ref | None]]:
        """Return the nodes and containers that send a query whose answer is not known."""
        unanswered = set()
        for read in self._fleet.queries.runs:
            if read.answer.refusal or not read.is_certain:
                unanswered.add((read.node, _masked(read.collected_at.container)))
        return unanswered

    def _misses(self, route: Route, node: Node) -> bool:
        """Tell whether a loss is one. An own export that is no longer exported is none."""
        if route.via != OWN:
            return True
        verdicts = set()
        for export in self._fleet.exports.of_node(node):
            if _fits(export, route) and export.family.declared_in == route.declared_in:
                verdicts.add(self._fleet.self_collection(export))
        return verdicts == {NO}

    def _fills_it_itself(self, route: Route, node: Node) -> bool:
        """Tell whether a collector takes an export of its own node, as a lone peer's does."""
        for export in self._fleet.exports.of_node(node):
            if not _fits(export, route) or self._fleet.self_collection(export) is NO:
                continue
            if _masked(_own_site(self._fleet, export).container) in (None, route.container):
                return True
        return False


def _fits(export: Export, route: Route) -> bool:
    return export.type == route.type and route.target in ("", export.family.target)


def _role(route: Route) -> tuple[object, ...]:
    """Return what a route shares with one that takes its place: the file, or the declaration."""
    return route.type, route.container, route.via, route.target or route.declared_in
