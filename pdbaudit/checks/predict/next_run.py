"""What every node will collect on its next Puppet run, as things stand or after a code change."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pdbaudit.checks.predict.receivers import ReceiverPredictor
from pdbaudit.checks.predict.references import ReferencePredictor
from pdbaudit.checks.predict.uncompiled_nodes import UncompiledNode, UncompiledNodes
from pdbaudit.common.verdict import NO
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector


def _no_nodes(export: Export) -> set[Node]:
    return set()


@dataclass(frozen=True)
class PendingChange:
    """A code change that no stored catalog shows yet. The default changes nothing.

    Given an export, `nodes_gaining` returns the nodes that will collect it for the first time or
    with a changed collector, and `nodes_losing` those that will no longer collect it. Either may
    include the export's own node.
    """

    nodes_gaining: Callable[[Export], set[Node]] = _no_nodes
    nodes_losing: Callable[[Export], set[Node]] = _no_nodes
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
        """Return the nodes that will collect the export. Its own counts only if the change says so.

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
