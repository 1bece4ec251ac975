"""What every node will collect on its next Puppet run, as things stand or after a code change.

That includes "uncompiled" nodes. A node whose very first compile fails has no catalog in PuppetDB.
What gives it away is a node block, or a role class, that no stored catalog uses.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pdbaudit.checks.predict.receivers import ReceiverPredictor
from pdbaudit.checks.predict.references import ReferencePredictor
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector, Container, Scope, resolve
from pdbaudit.manifests.outline import Outline


@dataclass(frozen=True, eq=False)
class UncompiledNode:
    """A node, as an unused node block or role describes it."""

    name: str  # a certname, "node 'monitor.example.com'" or "any node with role::monitor"
    node: Node | None  # None unless PuppetDB has its facts
    scope: Scope  # what is known of its variables and facts
    outline: Outline  # what it would include and declare
    node_block: Container | None  # None for a role


class UncompiledNodes:
    """The uncompiled nodes of a fleet, and the exports that they would collect."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._collectors = cache(self._find_collectors)

    def collecting(self, export: Export) -> dict[UncompiledNode, Collector]:
        """Return the uncompiled nodes that would surely collect the export, and with what."""
        collectors: dict[UncompiledNode, Collector] = {}
        for node, collector, queries in self._collectors(export.type):
            if match(queries, export) is YES:
                collectors.setdefault(node, collector)
        return collectors

    def _find_collectors(self, type_: str) -> list[tuple[UncompiledNode, Collector, Queries]]:
        """Return each collector that no catalog runs yet, but an uncompiled node surely would.

        Where other nodes run a collector, a failure is predicted for those nodes instead.
        """
        manifests = self._fleet.manifests
        # An outline lists classes and defines by name, so those are the keys here too.
        unused: dict[str | Container, list[Collector]] = {}
        for collector in manifests.collectors_of(type_):
            if not next(self._fleet.collectors.scopes(collector), None):
                container = collector.container
                key = container.name if container.kind in ("class", "define") else container
                unused.setdefault(key, []).append(collector)
        if not unused:
            return []

        running = []
        for node in self._nodes:
            containers = {Container("top"), node.node_block, *node.outline.always_uses}
            for key in sorted(unused.keys() & containers, key=str):
                for collector in unused[key]:
                    resolved = resolve(collector, node.scope)
                    if manifests.sees(collector, node.scope.environment) and resolved.runs is YES:
                        running.append((node, collector, resolved.queries))
        return running

    @cached_property
    def _nodes(self) -> list[UncompiledNode]:
        """Return every uncompiled node once. Unless its facts say otherwise, in production."""
        environments = {node.environment or "" for node in self._fleet.nodes if node.active}
        by_name: dict[str, UncompiledNode] = {}
        for name in sorted(environments, key=lambda name: (name != "production", name)):
            environment = name or None
            for node in (*self._from_node_blocks(environment), *self._from_roles(environment)):
                by_name.setdefault(node.name, node)
        return list(by_name.values())

    def _from_node_blocks(self, environment: str | None) -> Iterator[UncompiledNode]:
        """Yield a node for each node block that no catalog uses."""
        fleet = self._fleet
        by_certname = {node.name: node for node in fleet.nodes}
        outlines = fleet.manifests.outlines(environment)
        for block, outline in outlines.nodes.items():
            titles = block.node_titles
            if "default" in titles or any(fleet.instances.of(f"node {title}") for title in titles):
                continue
            known = [by_certname[title] for title in titles if title in by_certname]
            without_catalog = [node for node in known if node.active and not node.audited]
            if without_catalog and without_catalog[0].environment in (None, environment):
                node = without_catalog[0]
                scope = replace(fleet.collectors.scope_of(node), environment=environment)
                yield UncompiledNode(node.name, node, scope, outlines.expand(outline), block)
            elif not known:
                scope = Scope(None, environment)
                yield UncompiledNode(str(block), None, scope, outlines.expand(outline), block)

    def _from_roles(self, environment: str | None) -> Iterator[UncompiledNode]:
        """Yield a node for each role that no catalog or node block uses. An ENC may assign it."""
        outlines = self._fleet.manifests.outlines(environment)
        used = set(self._fleet.catalogs.code_names)
        for outline in outlines.nodes.values():
            used |= outline.uses
        for role in outlines.roles():
            if role not in used:
                includes_role = Outline(always_uses={role}, uses={role}, classes={role})
                outline = outlines.expand(includes_role, is_assigned=True)
                scope = Scope(None, environment)
                yield UncompiledNode(f"any node with {role}", None, scope, outline, None)


@dataclass(frozen=True)
class PendingChange:
    """A code change that no stored catalog shows yet. The default changes nothing.

    Given an export, `nodes_gaining` returns the nodes that will collect it for the first time or
    with a changed collector, and `nodes_losing` those that will no longer collect it. Either may
    include the export's own node.
    """

    nodes_gaining: Callable[[Export], set[Node]] = lambda export: set()
    nodes_losing: Callable[[Export], set[Node]] = lambda export: set()
    new_collectors: Mapping[Node, list[CollectorRun]] = field(default_factory=dict)


@dataclass(frozen=True)
class NextRun:
    """A fleet, a pending change, and the predictors that all checks of that fleet share."""

    fleet: Fleet
    receivers: ReceiverPredictor
    uncompiled: UncompiledNodes
    references: ReferencePredictor
    change: PendingChange

    @classmethod
    def of(cls, fleet: Fleet, change: PendingChange | None = None) -> "NextRun":
        return cls(
            fleet,
            ReceiverPredictor(fleet),
            UncompiledNodes(fleet),
            ReferencePredictor(fleet),
            change or PendingChange(),
        )

    def nodes_collecting(self, export: Export, duplicates: Iterable[Export] = ()) -> set[Node]:
        """Return the nodes that hold a copy of the export, or will after their next run.

        The exporter is among them only if the change makes it collect its own export.
        `duplicates` are exports of the same name, whose receivers may collect this one too.
        """
        unchanged = self.receivers.predict(export, duplicates) - self.change.nodes_losing(export)
        return unchanged | self.change.nodes_gaining(export)

    def nodes_expanding(self, define: Export, duplicates: Iterable[Export] = ()) -> set[Node]:
        """Return the nodes whose catalog will hold the resources inside an exported define."""
        nodes = self.nodes_collecting(define, duplicates)
        if define.expanded and define.node not in self.change.nodes_losing(define):
            nodes.add(define.node)
        return nodes

    def overridden_on(self, node: Node, export: Export) -> frozenset[str]:
        """Return the names of the export's parameters that a receiver may set for itself."""
        runs = list(self.change.new_collectors.get(node, ()))
        for exported in (True, False):
            runs += self.fleet.collectors.by_node(export.type, exported=exported).get(node, ())
        collectors = []
        for run in runs:
            may_override = run.collector.overrides and run.collector.type == export.type
            if may_override and match(run.queries, export) is not NO:
                collectors.append(run.collector)
        return self.overridden_by(collectors, node.environment, export)

    def overridden_by(
        self, collectors: Iterable[Collector], environment: str | None, export: Export
    ) -> frozenset[str]:
        """Return the parameters that these collectors' overrides, or a resource default, set.

        The name `*`, as in `{ * => $hash }`, stands for any parameter.
        """
        names: set[str] = set()
        for default in self.fleet.manifests.autoloader(environment).defaults(export.type):
            names |= default.names - export.parameters.keys()
        for collector in collectors:
            names.update(override.name for override in collector.overrides)
        return frozenset(names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Failure:
    """The nodes whose next run will fail for one reason. Each subclass adds the reason."""

    nodes: set[Node] = field(default_factory=set)
    # Those that have never compiled, each with the collector that would take the export.
    uncompiled: list[tuple[UncompiledNode, Collector]] = field(default_factory=list)


class StoppedNodes:
    """The nodes of several failures together, as a finding names them."""

    def __init__(self, fleet: Fleet, failures: Iterable[Failure]) -> None:
        self.nodes: set[Node] = set()  # known to PuppetDB
        self.never_seen: set[str] = set()  # the names of those that it does not know
        collectors = set()
        for failure in failures:
            self.nodes |= failure.nodes
            for receiver, collector in failure.uncompiled:
                collectors.add(collector)
                if receiver.node:
                    self.nodes.add(receiver.node)
                else:
                    self.never_seen.add(receiver.name)
        self.names = [*certnames(self.nodes), *sorted(self.never_seen)]
        self.collector_locations = tuple(sorted(fleet.locate.collector(c) for c in collectors))
