"""Describes which nodes have which exports, for `losses` to compare with another time.

If lb collects `Host[web1]` and `Host[web2]` from profile::web, that is one `Route`, from the `@@`
to the collector, with two `Delivery` items, one for each export. A `Sharing` has a whole fleet's.
They hold names and not the fleet's objects, so `report` can store them and compare two fleets.

A fleet can have millions of flows, so a set of nodes is an integer: bit N stands for
`Sharing.nodes[N]`. So `a & ~b` is the nodes that are in a and not in b.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import masker
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.columns import Column, Rows
from pdbaudit.fleet.exports import Export, Family, NodeRow
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import UNKNOWN_COLLECTOR, CollectedAt, Copy, Flow, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    Ref,
    Resource,
    code_name_of_manifest,
    hide_regex_node_titles,
)

GAINS, LOSES, CHANGES = "gains", "loses", "changes"
OWN = "own"  # the `via` of an export that its own node applies
VIAS = ("collector", "query", OWN)

Digest = Callable[..., str]  # a keyed hash of its arguments
# What names a query from one version of the code to the next: its container and its code.
_Query = tuple[Ref | None, str] | None


class Route(NamedTuple):
    """The exports of one declaration, as one collector or query takes them."""

    type: str
    target: str
    declared_in: str
    container: Ref | None  # the class, define instance or node block that collects
    collector: str  # its code, if known; a call that sends several queries has each one's too
    via: str  # "collector", "query" or OWN

    @property
    def declaration(self) -> tuple[str, str, str]:
        return self.type, self.target, self.declared_in

    @property
    def has_node_rows(self) -> bool:
        """Return whether it brings what a query returns of nodes, and not their exports."""
        return self.via == "query" and not self.declared_in

    @property
    def query(self) -> _Query:
        return (self.container, self.collector) if self.via == "query" else None

    @property
    def exports(self) -> str:
        """Return the exports' name in a sentence, such as "Host from profile::web"."""
        if self.has_node_rows and self.type == "Node":
            return "rows about other nodes"
        if self.has_node_rows:
            return f"{self.type} of other nodes"
        target = f" for {self.target}" if self.target else ""
        return f"{self.type}{target} from {hide_regex_node_titles(self.declared_in)}"

    @property
    def loss(self) -> str:
        """Return what to say of a node that has none of these exports any more."""
        if self.via == OWN:
            return f"it no longer applies its own {self.exports}"
        where = f" in {hide_regex_node_titles(str(self.container))}" if self.container else ""
        return f"the {self.via}{where} gets no {self.exports}"


class Delivery(NamedTuple):
    """One export, and the nodes that have it by one route and with the same parameters."""

    type: str
    target: str
    title: str
    exporter: str  # empty for a copy that cannot be traced to one export
    content: str  # the parameters as JSON, or their digest; empty if they are not compared
    route: Route | None  # None for an untraced copy, and in a state.json of version 2
    receivers: int
    leaked: int = 0  # those of the receivers that should not have it
    rows: Rows | None = None  # its rows in `Sharing.flows`; None if it was read from state.json

    @property
    def via(self) -> str:
        return self.route.via if self.route else "collector"

    @property
    def query(self) -> _Query:
        return self.route.query if self.route else None

    @property
    def export_name(self) -> tuple[str, str, str]:
        return self.type, self.title, self.exporter

    @property
    def wanted(self) -> int:
        """Return the receivers for which the export is no leak."""
        return self.receivers & ~self.leaked


@dataclass
class Sharing:
    """Which nodes of a fleet have which exports."""

    nodes: list[str] = field(default_factory=list)  # the certname that each bit stands for
    deliveries: list[Delivery] = field(default_factory=list)
    # For a collector in a define: the class that declares the instance, and on which nodes.
    classes_around: dict[Route, dict[str, int]] = field(default_factory=dict)
    # state.json does not keep these.
    query_runs: dict[_Query, list[QueryRun]] = field(default_factory=dict)  # answered or not
    collector_locations: dict[Route, Location | None] = field(default_factory=dict)
    flows: Flows = field(default_factory=Flows.of)
    digest: Digest | None = None  # what hides the titles, if they are hidden

    def title_of(self, resource: Resource) -> str:
        """Return a resource's title as the deliveries have it."""
        return self.digest(resource.type, resource.title) if self.digest else resource.title

    @cached_property
    def bit_numbers(self) -> dict[str, int]:
        return {certname: number for number, certname in enumerate(self.nodes)}

    def certnames(self, nodes: int) -> tuple[str, ...]:
        return tuple(sorted(self.nodes[number] for number in set_bits(nodes)))

    def node_set(self, certnames: Iterable[str]) -> int:
        return union(1 << self.bit_numbers[certname] for certname in certnames)

    def by_route(self) -> dict[Route, list[Delivery]]:
        """Return the deliveries of each route. Those without a route are left out."""
        by_route = grouped(self.deliveries, lambda delivery: delivery.route)
        return {route: deliveries for route, deliveries in by_route.items() if route}

    @cached_property
    def nodes_by_query(self) -> dict[_Query, int]:
        """Return the nodes that are known to send each query."""
        nodes: dict[_Query, int] = defaultdict(int)
        for query, runs in self.query_runs.items():
            nodes[query] = self.node_set(run.node.name for run in runs)
        for delivery in self.deliveries:
            if delivery.query:
                nodes[delivery.query] |= delivery.receivers
        return nodes

    @cached_property
    def receivers(self) -> dict[object, int]:
        """Return the nodes that have each export, by its `export_name` and their `via`."""
        nodes: dict[object, int] = defaultdict(int)
        for delivery in self.deliveries:
            nodes[delivery.export_name, delivery.via] |= delivery.receivers
        return nodes

    @cached_property
    def leaked(self) -> dict[object, int]:
        """Return, for each `export_name`, the nodes that should not have that export."""
        nodes: dict[object, int] = defaultdict(int)
        for delivery in self.deliveries:
            nodes[delivery.export_name] |= delivery.leaked
            # A leaked copy that outlives its export has no exporter, and is still a leak.
            nodes[delivery.type, delivery.title, ""] |= delivery.leaked
        return nodes

    def collecting_code(self) -> set[str]:
        """Return the classes, defines and node blocks that collect, or declare a define that does.

        The next read of PuppetDB must ask who runs these. Unasked, it finds such code only through
        the copies in it, and so would miss a node whose collector has come to get nothing.
        """
        names = set()
        for route in self.by_route():
            if route.container:
                names.add(route.container.code_name)
            names.update(self.classes_around.get(route, ()))
        return names


def set_bits(nodes: int) -> Iterator[int]:
    """Yield the number of each node in a set, lowest first."""
    digits = f"{nodes:b}"[::-1]
    number = digits.find("1")
    while number >= 0:
        yield number
        number = digits.find("1", number + 1)


def union(node_sets: Iterable[int]) -> int:
    nodes = 0
    for node_set in node_sets:
        nodes |= node_set
    return nodes


class Counterparts:
    """Looks up a delivery of the `own` sharing in the `other`, which is earlier or later.

    A node has one copy of an export, so any collector that takes it will do. But two queries that
    return one row use it for different things. So a row counts only from the same query or, on a
    node where the one sharing has only query A and the other only query B, from that replacement.
    """

    def __init__(self, own: Sharing, other: Sharing) -> None:
        self._own, self._other = own, other
        # Sets of nodes by (via, type, title), then by exporter, by query and by content.
        self._index: dict[object, dict[str, dict[_Query, dict[str, int]]]] = defaultdict(dict)
        for delivery in other.deliveries:
            by_exporter = self._index[delivery.via, delivery.type, delivery.title]
            by_query = by_exporter.setdefault(delivery.exporter, {})
            by_content = by_query.setdefault(delivery.query, defaultdict(int))
            by_content[delivery.content] |= delivery.receivers

    def nodes_with(self, delivery: Delivery) -> int:
        """Return the nodes that the other sharing shows to have it from the same exporter."""
        return union(nodes for _, nodes in self._versions_from(delivery.exporter, delivery))

    def versions_of(self, delivery: Delivery) -> Iterator[tuple[str, int]]:
        """Yield each content that the other sharing has for it, with the nodes that have that."""
        # A copy whose export is gone has the exporter "". It equals that copy from any exporter.
        exporters = [delivery.exporter, ""] if delivery.exporter else self._by_exporter(delivery)
        for exporter in exporters:
            yield from self._versions_from(exporter, delivery)

    def _by_exporter(self, delivery: Delivery) -> dict[str, dict[_Query, dict[str, int]]]:
        return self._index.get((delivery.via, delivery.type, delivery.title), {})

    def _versions_from(self, exporter: str, delivery: Delivery) -> Iterator[tuple[str, int]]:
        by_query = self._by_exporter(delivery).get(exporter, {})
        yield from by_query.get(delivery.query, {}).items()
        if not delivery.query:
            return
        without_query = delivery.receivers & ~self._other.nodes_by_query[delivery.query]
        for query, by_content in by_query.items() if without_query else ():
            for content, nodes in by_content.items():
                yield content, nodes & without_query & ~self._own.nodes_by_query[query]


def describe_sharing(
    fleet: Fleet,
    leaks: Flows | None = None,
    earlier: Sharing | None = None,
    flows: Flows | None = None,
    digest: Digest | None = None,
) -> Sharing:
    """Return the sharing in a whole fleet, or in some of its `flows`.

    The nodes are numbered as in the `earlier` sharing, and a flow that was a leak there stays one:
    once a fix has reached most nodes, too few exports are left for a check to recognise the leak.
    With a `digest`, titles and parameters are kept only as hashes.
    """
    earlier = earlier or Sharing()
    if flows is None:
        own = own_flows(fleet, fleet.exports.active)
        flows = Flows.joined([fleet.copies.traced, fleet.copies.untraced, fleet.queries.flows, own])
    nodes = list(dict.fromkeys([*earlier.nodes, *certnames(fleet.nodes)]))
    sharing = Sharing(nodes, flows=flows, digest=digest)
    code_at = cache(partial(_name_code, digest=digest))
    sharing.query_runs = grouped(fleet.queries.runs, lambda run: code_at(run.collected_at))
    leaked_now = dict(leaks.receiver_bits(sharing.nodes)) if leaks else {}
    lasting_target = cache(partial(_lasting_target, fleet))

    labels = _label_flows(flows, digest)
    for label, receivers in flows.receiver_bits_by(labels, sharing.nodes):
        (origin, content, collected_at), rows = label, labels.groups[label]
        title = sharing.title_of(origin)
        target, exporter, route = "", "", None
        if isinstance(origin, Export):
            family = origin.family
            target, exporter = family.target, origin.node.name
            declaration = origin.type, lasting_target(family), family.declared_in
            route = Route(*declaration, *code_at(collected_at), collected_at.via)
            sharing.collector_locations.setdefault(route, collected_at.location)
        leaked = leaked_now.get(origin, 0) | earlier.leaked[origin.type, title, exporter]
        export = origin.type, target, title, exporter, "" if collected_at.via == OWN else content
        sharing.deliveries.append(Delivery(*export, route, receivers, receivers & leaked, rows))
    sharing.classes_around = _find_classes_around(fleet, sharing)
    return sharing


def _label_flows(
    flows: Flows, digest: Digest | None
) -> Column[tuple[Export | Copy, str, CollectedAt]]:
    """Return each flow's export (or untraced copy), content and place of collection."""

    def with_content(origin: Export | Copy, copy: Export | Copy) -> tuple[Export | Copy, str]:
        if digest is None:
            # As JSON, 1, 1.0 and true differ, as they do to a template.
            return origin, json.dumps(copy.parameters, sort_keys=True, default=str)
        if isinstance(origin, Export):
            title = digest(origin.type, origin.title)
            values = copy.parameters if isinstance(origin, NodeRow) else origin.parameters
            return origin, digest(title, origin.node.name, values)
        return origin, ""

    contents = flows.origin.combined(flows.received, with_content)
    labels = contents.combined(flows.collected_at, lambda content, place: (*content, place))
    # `combined` can list one label twice, and `mapped` merges those.
    return labels.mapped(lambda label: label)


def _name_code(collected_at: CollectedAt, digest: Digest | None) -> tuple[Ref | None, str]:
    """Return a collector's or a query's container and code, as a route names them."""
    code = masker().mask(collected_at.collector)
    if collected_at.query:
        code += f" {digest(collected_at.query) if digest else collected_at.query}"
    return masked_container(collected_at.container), code


def masked_container(container: Ref | None) -> Ref | None:
    """Return a container as a route names it. `report` stores routes, so they hold no secret."""
    if container is None or container.type == "Class":
        return container
    return Ref(container.type, masker().mask(container.title))


def _lasting_target(fleet: Fleet, family: Family) -> str:
    """Return the concat that a family's route is named by, or "" if that concat is exported too.

    A file that a host exports for itself goes with that host, and is not left with nothing.
    """
    if not family.target:
        return ""
    fragment = fleet.concats.fragment(fleet.exports.of_family(family)[0])
    for file in fleet.concats.all_files.targeted_by(fragment):
        for ref in (Ref("Concat", file.title), Ref(CONCAT_FILE, file.title)):
            if fleet.exports.known_as(ref) or fleet.exports.defines_containing(ref):
                return ""
    return family.target


def own_flows(fleet: Fleet, exports: Iterable[Export]) -> Flows:
    """Return a row for each of the exports that its own node is certain to apply."""
    rows = []
    for export in exports:
        if export.active and fleet.self_collection(export) is YES:
            collected_at = where_self_collected(fleet, export)._replace(via=OWN)
            rows.append(Flow(export, export.node, None, collected_at))
    return Flows.of(rows)


def where_self_collected(fleet: Fleet, export: Export) -> CollectedAt:
    """Return where a node collects an export of its own, or UNKNOWN_COLLECTOR."""
    for run in fleet.collectors.self_collectors(export, exported=True):
        return run.collected_at
    for collected_at in fleet.copies.where_collected(export.family):
        if runs_container(fleet, export.node, collected_at.container):
            return collected_at
    return UNKNOWN_COLLECTOR


def runs_container(fleet: Fleet, node: Node, container: Ref | None) -> bool:
    """Tell whether a node runs a class, a node block or one instance of a define."""
    if container is None or container.code_name == "main":
        return True
    for instance in fleet.instances.of(container.code_name).get(node, ()):
        if container in (instance.ref, masked_container(instance.ref)):
            return True
    return False


def _find_classes_around(fleet: Fleet, sharing: Sharing) -> dict[Route, dict[str, int]]:
    """Return, for each route that ends in a define, the classes around it and on which nodes."""
    nodes, node_blocks = {node.name: node for node in fleet.nodes}, fleet.declared.by_node(["Node"])
    declaring = cache(partial(_declaring_manifests, fleet))
    around = {}
    for route, deliveries in sharing.by_route().items():
        if route.container is None or route.container.type in ("Class", "Node"):
            continue
        nodes_by_class: dict[str, int] = defaultdict(int)
        for certname in sharing.certnames(union(delivery.receivers for delivery in deliveries)):
            node = nodes[certname]
            classes = _classes_around(fleet, node, route.container, declaring)
            if "main" in classes and node_blocks[node]:
                classes = classes - {"main"} | {block.ref.code_name for block in node_blocks[node]}
            for name in classes:
                nodes_by_class[name] |= sharing.node_set([certname])
        around[route] = dict(nodes_by_class)
    return around


def _classes_around(
    fleet: Fleet, node: Node, instance: Ref, declaring: Callable[[Node, str], dict[str, str | None]]
) -> set[str]:
    """Return the class around an instance of a define, or several if it may be any of them.

    Puppet stores the path of the manifest that declares the instance, and loads a class or define
    from the path of its name. The set is empty if the class is unknown, or the instance exported.
    """
    classes, seen = set(), {instance.code_name}
    pending = [declaring(node, instance.code_name).get(instance.title)]
    while pending:
        manifest = pending.pop()
        if manifest is None:
            return set()
        name = code_name_of_manifest(manifest)
        if not name:
            classes.add("main")
            continue
        outer_instances = fleet.instances.of(name).get(node)
        if not outer_instances:
            return set()
        if outer_instances[0].type == "Class":
            classes.add(name)
        elif name not in seen:
            seen.add(name)
            # A define that wraps another one usually hands its title on.
            outer = declaring(node, name)
            pending += [outer[instance.title]] if instance.title in outer else {*outer.values()}
    return classes


def _declaring_manifests(fleet: Fleet, node: Node, define: str) -> dict[str, str | None]:
    """Return, by title, the manifest that declares each instance; None for an exported one."""
    manifests = {}
    for instance in fleet.instances.of(define).get(node, ()):
        manifest = None if isinstance(instance, Export) else instance.file
        manifests[masker().mask(instance.title)] = manifest
    return manifests
