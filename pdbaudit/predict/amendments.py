"""The parameters of an export that its receiver sets for itself."""

from collections.abc import Iterable
from functools import cache

from pdbaudit.common.verdict import NO
from pdbaudit.fleet.export_index import match
from pdbaudit.model.catalogs import Node
from pdbaudit.model.exports import Export
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.manifests import Collector
from pdbaudit.puppet.manifests.resource_defaults import defaulted_attributes


class Amendments:
    """By a collector's override, or by a resource default. `*` among them may be any parameter."""

    def __init__(self, next_run: NextRun) -> None:
        self._collectors, self._change = next_run.fleet.collectors, next_run.change
        self._defaulted = cache(self._find_defaulted)

    def on(self, node: Node, export: Export) -> frozenset[str]:
        runs = list(self._change.new_collectors.get(node, ()))
        for exported in (True, False):
            runs += self._collectors.by_node(export.type, exported=exported).get(node, ())
        overriding = []
        for run in runs:
            if run.collector.overrides and match(run.queries, export) is not NO:
                overriding.append(run.collector)
        return self.by(overriding, node.environment, export)

    def by(
        self, collectors: Iterable[Collector], environment: str | None, export: Export
    ) -> frozenset[str]:
        names = set(self._defaulted(environment, export.type) - export.parameters.keys())
        for collector in collectors:
            names.update(override.name for override in collector.overrides)
        return frozenset(names)

    def _find_defaulted(self, environment: str | None, type_: str) -> frozenset[str]:
        return defaulted_attributes(self._collectors.manifests.autoloader(environment), type_)
