"""What every node will collect on its next Puppet run, as things stand or after a code change."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from pdbaudit.checks.predict.receivers import ReceiverPredictor
from pdbaudit.checks.predict.references import ReferencePredictor
from pdbaudit.checks.predict.uncompiled_nodes import UncompiledNodes
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun, queries_of
from pdbaudit.fleet.export_index import Queries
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

    @cached_property
    def overrides(self) -> "ReceiverOverrides":
        return ReceiverOverrides(self.fleet, self.change)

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


class ReceiverOverrides:
    """The parameters of an export that its receiver may set for itself.

    A receiver does so in a collector's override block, or with a resource default. The name `*`,
    as in `{ * => $hash }`, stands for any parameter.
    """

    def __init__(self, fleet: Fleet, change: PendingChange) -> None:
        self._fleet, self._change = fleet, change
        self._defaults = cache(self._find_defaults)
        self._overriding_collectors = cache(self._find_overriding_collectors)
        self._matching_exports = cache(self._find_matching_exports)

    def set_on(self, node: Node, export: Export) -> frozenset[str]:
        """Return the names of the export's parameters that this node may set."""
        collectors = []
        for collector, exports in self._overriding_collectors(node, export.type).items():
            if export in exports:
                collectors.append(collector)
        return self.set_by(collectors, node.environment, export)

    def set_by(
        self, collectors: Iterable[Collector], environment: str | None, export: Export
    ) -> frozenset[str]:
        """Return the names of the parameters that these collectors, or a resource default, set."""
        names = self._defaults(environment, export.type) - export.parameters.keys()
        for collector in collectors:
            names.update(override.name for override in collector.overrides)
        return frozenset(names)

    def _find_defaults(self, environment: str | None, type_: str) -> set[str]:
        """Return the parameters that any resource default for the type sets in the environment."""
        names: set[str] = set()
        for default in self._fleet.manifests.autoloader(environment).defaults(type_):
            names |= default.names
        return names

    def _find_overriding_collectors(self, node: Node, type_: str) -> dict[Collector, set[Export]]:
        """Return the node's collectors that have an override, with the exports they may match."""
        runs = list(self._change.new_collectors.get(node, ()))
        for exported in (True, False):
            runs += self._fleet.collectors.by_node(type_, exported=exported).get(node, ())
        matched = {}
        for collector, its_runs in grouped(runs, lambda run: run.collector).items():
            if collector.overrides and collector.type == type_:
                matched[collector] = self._matching_exports(type_, queries_of(its_runs))
        return matched

    def _find_matching_exports(self, type_: str, queries: Queries) -> set[Export]:
        index = self._fleet.collectors.export_index(type_)
        return {export for export, _ in index.matching(queries)}
