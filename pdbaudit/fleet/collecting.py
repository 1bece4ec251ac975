"""The manifests' collectors as they run on the fleet's nodes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pdbaudit.fleet.catalogs import Ref
from pdbaudit.fleet.matching import MAYBE, NO, YES, Matcher, Verdicts, match
from pdbaudit.fleet.provenance import Site
from pdbaudit.manifests import Collector, Manifests, Resolved, Scope, resolve

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet

MAIN = Ref("Class", "main")


class Running(NamedTuple):
    """A collector in one container on one node. `resolved.runs` is True, or None if unknown."""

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


class Collecting:
    def __init__(self, fleet: "Fleet", manifests: Manifests) -> None:
        self._fleet, self.manifests = fleet, manifests
        self._runs: dict[Collector, list[Running]] = {}
        self._by_node: dict[tuple[str, bool], dict[int, list[Running]]] = {}
        self._matchers: dict[str, Matcher] = {}
        self._class_parameters: dict[str, dict[int, dict[str, Any]]] = {}

    def of_type(self, type_: str, *, exported: bool = True) -> list[Collector]:
        return [c for c in self.manifests.collectors if (c.type, c.exported) == (type_, exported)]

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
            resolved = (
                Running(collector, node, container, resolve(collector, scope))
                for node, container, scope in self.scopes(collector)
            )
            running = (each for each in resolved if each.resolved.runs is not False)
            self._runs[collector] = sorted(running, key=lambda each: (each.node, each.container))
        return self._runs[collector]

    def scopes(self, collector: Collector) -> Iterator[tuple[int, Ref, Scope]]:
        """Each instance of the collector's container in the catalogs, with what is known there."""
        fleet = self._fleet
        classes = {name: self._parameters(name) for name in self.manifests.classes_used(collector)}
        for code, container, parameters in self._instances(collector):
            node = fleet.nodes[code]
            if node.audited and collector in self._visible[node.environment]:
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

    @cached_property
    def _visible(self) -> dict[str | None, set[Collector]]:
        environments = {node.environment for node in self._fleet.nodes}
        return {each: set(self.manifests.collectors_in(each)) for each in environments}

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
        return verdicts if running.resolved.runs else np.minimum(verdicts, MAYBE)

    def from_itself(self, running: Running, export: int) -> int:
        """Whether it takes this export of its own node."""
        taken = match(running.resolved.queries, self._fleet.exports[export], own=True)
        return min(taken, YES if running.resolved.runs else MAYBE)

    def own_verdict(self, export: int, *, exported: bool) -> int:
        """Whether any exported collector, or any virtual one, takes an export on its own node."""
        resource = self._fleet.exports[export]
        here = self.by_node(resource.type, exported=exported).get(resource.node, [])
        return max((self.from_itself(running, export) for running in here), default=NO)
