"""The manifests' collectors as they run on the fleet's nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from collections.abc import Container as Among
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdbaudit.fleet.matching import MAYBE, NO, YES, Matcher, Verdicts, match_own
from pdbaudit.fleet.provenance import Site
from pdbaudit.model.catalogs import Export
from pdbaudit.puppet.manifests import Collector, Manifests, Resolved, Scope, resolve
from pdbaudit.puppet.manifests.defaults import was_given
from pdbaudit.puppet.manifests.outline import Outlines
from pdbaudit.puppet.matching import comparisons
from pdbaudit.puppet.resources import Ref, may_be_define

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet

MAIN = Ref("Class", "main")


class Running(NamedTuple):
    """A collector in one container on one node. `resolved.runs` is YES or MAYBE."""

    collector: Collector
    node: int
    container: Ref
    resolved: Resolved

    @property
    def site(self) -> Site:
        return Site(self.container, self.collector.at, self.collector.text)


def code_needed(manifests: Manifests, collector: Collector) -> set[str]:
    """The classes and defines whose instances it takes to resolve this collector."""
    container = collector.container
    named = {container.name} if container.kind in ("class", "define") else set()
    return named | manifests.classes_used(collector)


def automatic_among(exports: Sequence[Export]) -> Callable[[str], bool] | None:
    """Tells whether these exports bear a tag only automatically; None if there are none."""

    def is_automatic(tag: str) -> bool:
        bearers = [export for export in exports if tag in export.tags]
        return bool(bearers) and not any(tag in export.explicit_tags for export in bearers)

    return is_automatic if exports else None


class Collecting:
    def __init__(
        self,
        fleet: "Fleet",
        manifests: Manifests,
        only_on: Mapping[Collector, Among[int]] | None = None,
    ) -> None:
        """`only_on` confines some collectors to some nodes."""
        self._fleet, self.manifests, self._only_on = fleet, manifests, only_on or {}
        self._runs: dict[Collector, list[Running]] = {}
        self._by_node: dict[tuple[str, bool], dict[int, list[Running]]] = {}
        self._matchers: dict[str, Matcher] = {}
        self._class_parameters: dict[str, dict[int, dict[str, Any]]] = {}

    def outlines(self, environment: str | None) -> Outlines:
        return self.manifests.outlines(environment)

    def of_type(self, type_: str, *, exported: bool = True) -> list[Collector]:
        return list(self.manifests.collectors_of(type_, exported=exported))

    def by_node(self, type_: str, *, exported: bool = True) -> dict[int, list[Running]]:
        """The collectors of a type that run, or may, on each node, in order of place."""
        if (type_, exported) not in self._by_node:
            found = defaultdict(list)
            for collector in self.of_type(type_, exported=exported):
                for running in self.runs(collector):
                    found[running.node].append(running)
            self._by_node[type_, exported] = dict(found)
        return self._by_node[type_, exported]

    def runs(self, collector: Collector) -> list[Running]:
        """Everywhere that the collector runs, or may."""
        if collector not in self._runs:
            self._runs[collector] = self.runs_on(collector, self._only_on.get(collector))
        return self._runs[collector]

    def runs_on(self, collector: Collector, nodes: Among[int] | None) -> list[Running]:
        """The same on some nodes, or with None on all. It is worked out anew."""
        resolved = (
            Running(collector, node, container, resolve(collector, scope))
            for node, container, scope in self.scopes(collector, nodes)
        )
        running = (each for each in resolved if each.resolved.runs != NO)
        return sorted(running, key=lambda each: (each.node, each.container))

    def scopes(
        self, collector: Collector, nodes: Among[int] | None = None
    ) -> Iterator[tuple[int, Ref, Scope]]:
        """Each instance of the collector's container in the catalogs, with what is known there."""
        fleet = self._fleet
        classes = {name: self._parameters(name) for name in self.manifests.classes_used(collector)}
        for code, container, parameters in self._instances(collector):
            node = fleet.nodes[code]
            wanted = node.audited and (nodes is None or code in nodes)
            if wanted and self.manifests.sees(collector, node.environment):
                known = {
                    name: by_node[code] for name, by_node in classes.items() if code in by_node
                }
                title = container.title if collector.container.kind == "define" else None
                instance = None if title is None else parameters
                scope = Scope(node.name, node.environment, node.facts, known, title, instance)
                yield code, container, scope

    def _instances(self, collector: Collector) -> Iterator[tuple[int, Ref, dict[str, Any]]]:
        fleet, container = self._fleet, collector.container
        if container.kind == "top":
            yield from ((node, MAIN, {}) for node in range(len(fleet.nodes)))
            return
        in_node = container.kind == "node"
        for name in [f"node {t}" for t in container.node_titles] if in_node else [container.name]:
            for node, resource in fleet.instances(name):
                yield node, resource.ref, resource.parameters

    def _parameters(self, name: str) -> dict[int, dict[str, Any]]:
        if name not in self._class_parameters:
            held = self._fleet.instances(name)
            self._class_parameters[name] = {node: each.parameters for node, each in held}
        return self._class_parameters[name]

    def matched(self, resolved: Resolved) -> Verdicts:
        """The query's verdict on each export in `fleet.of_type(...)`, as if another node's."""
        type_ = resolved.collector.type
        if type_ not in self._matchers:
            span = self._fleet.of_type(type_)
            self._matchers[type_] = Matcher(self._fleet.exports[span.start : span.stop])
        return self._matchers[type_].any_of(resolved.queries)

    def from_others(self, running: Running) -> Verdicts:
        """Which exports in `fleet.of_type(...)` it would take from other nodes today."""
        fleet = self._fleet
        span = fleet.of_type(running.collector.type)
        exporters = fleet.exporter[span.start : span.stop]
        offered = fleet.active[exporters] & (exporters != running.node)
        verdicts: Verdicts = self.matched(running.resolved) * offered
        return verdicts if running.resolved.runs == YES else np.minimum(verdicts, MAYBE)

    def from_itself(self, running: Running, export: int | Export) -> int:
        """Whether it takes this export of its own node."""
        resource = export if isinstance(export, Export) else self._fleet.exports[export]
        queries = running.resolved.queries
        asked = {each.field for query in queries for each in comparisons(query)}
        given = {
            name: self.was_given(resource, name) for name in asked & resource.parameters.keys()
        }
        return min(
            match_own(queries, resource, given), YES if running.resolved.runs == YES else MAYBE
        )

    def was_given(self, export: Export, parameter: str) -> bool | None:
        """False if a stored parameter is a default that the exporter's collecting filled in."""
        if not may_be_define(export.type):
            return True
        environment = self._fleet.nodes[export.node].environment
        declared = self.manifests.parameters_of(environment, export.type)
        if declared is None and not export.expanded:
            return True
        declaration = self.manifests.declaration(export.file, export.line, environment)
        given = was_given(
            export.type, parameter, export.parameters[parameter], declaration, declared
        )
        return None if given == MAYBE else given == YES

    def own_verdict(self, export: int, *, exported: bool) -> int:
        """Whether any exported collector, or any virtual one, takes an export on its own node."""
        resource = self._fleet.exports[export]
        here = self.by_node(resource.type, exported=exported).get(resource.node, [])
        return max((self.from_itself(running, export) for running in here), default=NO)
