"""The parameters of an export that its receiver sets for itself."""

from collections.abc import Iterable
from functools import cache

from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import queries_of
from pdbaudit.fleet.export_index import Queries
from pdbaudit.fleet.exports import Export
from pdbaudit.manifests import Collector


class Amendments:
    """By a collector's override, or by a resource default. `*` among them may be any parameter."""

    def __init__(self, next_run: NextRun) -> None:
        self._collectors, self._change = next_run.fleet.collectors, next_run.change
        self._defaulted = cache(self._find_defaulted)
        self._overriding = cache(self._find_overriding)
        self._matched = cache(self._find_matched)

    def on(self, node: Node, export: Export) -> frozenset[str]:
        overriding = []
        for collector, matched in self._overriding(node, export.type).items():
            if export in matched:
                overriding.append(collector)
        return self.by(overriding, node.environment, export)

    def _find_overriding(self, node: Node, type_: str) -> dict[Collector, set[Export]]:
        runs = list(self._change.new_collectors.get(node, ()))
        for exported in (True, False):
            runs += self._collectors.by_node(type_, exported=exported).get(node, ())
        found = {}
        for collector, alike in grouped(runs, lambda run: run.collector).items():
            if collector.overrides and collector.type == type_:
                found[collector] = self._matched(type_, queries_of(alike))
        return found

    def _find_matched(self, type_: str, queries: Queries) -> set[Export]:
        return {export for export, _ in self._collectors.export_index(type_).matching(queries)}

    def by(
        self, collectors: Iterable[Collector], environment: str | None, export: Export
    ) -> frozenset[str]:
        names = set(self._defaulted(environment, export.type) - export.parameters.keys())
        for collector in collectors:
            names.update(override.name for override in collector.overrides)
        return frozenset(names)

    def _find_defaulted(self, environment: str | None, type_: str) -> frozenset[str]:
        names: set[str] = set()
        for default in self._collectors.manifests.autoloader(environment).defaults(type_):
            names |= default.names
        return frozenset(names)
