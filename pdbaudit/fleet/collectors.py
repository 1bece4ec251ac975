"""The manifests' collectors as they run on the fleet's nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.export_index import ExportIndex, Queries, match
from pdbaudit.fleet.exports import CollectedAt, Export, Exports
from pdbaudit.fleet.instances import Instances
from pdbaudit.fleet.locations import Locator
from pdbaudit.manifests import Collector, Manifests, Resolved, Scope, resolve
from pdbaudit.manifests.breadth import breadth
from pdbaudit.manifests.defaults import was_given
from pdbaudit.puppet.matching import AnyOf, Perhaps, comparisons
from pdbaudit.puppet.resources import Ref, Resource, may_be_define
from pdbaudit.puppet.values import Value

_MAIN = Resource("Class", "main", {})
_MOST_DOUBTFUL = 5
# With no more collectors than this on a node, trying each is quicker than looking them up.
_FEW = 4


@dataclass(frozen=True, eq=False)
class CollectorRun:
    """A collector in one container on one node, where it runs or may."""

    node: Node
    collected_at: CollectedAt
    resolved: Resolved

    @property
    def collector(self) -> Collector:
        return self.resolved.collector

    @property
    def is_certain(self) -> bool:
        return self.resolved.runs is YES

    @cached_property
    def queries(self) -> Queries:
        """If it may not run, none of these surely matches anything."""
        queries = self.resolved.queries
        return queries if self.is_certain else tuple(map(Perhaps, queries))

    @property
    def excludes(self) -> bool:
        return any(each.operator == "!=" for each in comparisons(AnyOf(self.queries)))


def queries_of(runs: Iterable[CollectorRun]) -> Queries:
    """All that some collectors ask for."""
    return tuple(query for run in runs for query in run.queries)


class CollectorIndex:
    def __init__(
        self,
        nodes: Sequence[Node],
        exports: Exports,
        instances: Instances,
        manifests: Manifests,
        only_on: Mapping[Collector, Collection[Node]],
    ) -> None:
        """`only_on` confines some collectors to some nodes."""
        self._nodes, self._exports, self._instances = nodes, exports, instances
        self.manifests = manifests
        self._locate = Locator(manifests)
        self._automatic_tags = cache(self._find_automatic_tags)
        self.runs = cache(lambda collector: self.runs_on(collector, only_on.get(collector)))
        self.export_index = cache(lambda type_: ExportIndex(exports.of_type(type_)))
        self._own_exports = cache(self._find_own_exports)
        self.query_texts = cache(self._join_query_texts)
        self._of_type = cache(self._gather)

    def changed(
        self, manifests: Manifests, only_on: Mapping[Collector, Collection[Node]]
    ) -> "CollectorIndex":
        """The same nodes with other collectors."""
        return CollectorIndex(self._nodes, self._exports, self._instances, manifests, only_on)

    def runs_on(self, collector: Collector, nodes: Collection[Node] | None) -> list[CollectorRun]:
        """Where among these nodes, or with None all, the collector runs or may."""
        runs, location = [], self._locate.collector(collector)
        for node, container, scope in self.scopes(collector, nodes):
            if (resolved := resolve(collector, scope)).runs is not NO:
                site = CollectedAt(container, collector.text, collector.at, location)
                runs.append(CollectorRun(node, site, resolved))
        return sorted(runs, key=lambda run: (run.node.name, run.collected_at.container))

    def scopes(
        self, collector: Collector, nodes: Collection[Node] | None = None
    ) -> Iterator[tuple[Node, Ref, Scope]]:
        """Each instance of the collector's container in the catalogs, with what is known there."""
        class_names = self.manifests.classes_used(collector)
        for node, instance in self._containers(collector, nodes):
            if not (node.audited and self.manifests.sees(collector, node.environment)):
                continue
            classes = {}
            for name in class_names:
                if held := self._instances.of(name).get(node):
                    classes[name] = held[-1].parameters
            scope = self.scope_of(node, classes)
            if collector.container.kind == "define":
                scope = replace(scope, title=instance.title, parameters=instance.parameters)
            yield node, instance.ref, scope

    def scope_of(
        self, node: Node, classes: Mapping[str, Mapping[str, Value]] | None = None
    ) -> Scope:
        return Scope(
            node.name, node.environment, node.facts, classes or {}, fleet_facts=self._facts
        )

    @cached_property
    def _facts(self) -> set[str]:
        """A node that has left may still hold a fact that PuppetDB has since been told to drop."""
        return set().union(*(node.facts or () for node in self._nodes if node.active))

    def _containers(
        self, collector: Collector, nodes: Collection[Node] | None
    ) -> Iterator[tuple[Node, Resource]]:
        container = collector.container
        if container.kind == "top":
            for node in self._nodes if nodes is None else nodes:
                yield node, _MAIN
            return
        names = [f"node {title}" for title in container.node_titles] or [container.name]
        for instances in map(self._instances.of, names):
            for node in instances if nodes is None else nodes:
                for instance in instances.get(node, ()):
                    yield node, instance

    def breadth(self, collector: Collector) -> str:
        """Why the collector is broad, or nothing. The exports show which tags are automatic."""
        if not self._exports.of_type(collector.type):
            return breadth(collector, self.manifests)
        return breadth(collector, self.manifests, self._automatic_tags(collector.type).__contains__)

    def _find_automatic_tags(self, type_: str) -> set[str]:
        automatic: set[str] = set()
        explicit: set[str] = set()
        for export in self._exports.of_type(type_):
            automatic |= export.tags
            explicit |= export.explicit_tags
        return automatic - explicit

    def _join_query_texts(self, type_: str) -> str:
        exported, virtual = (self.manifests.collectors_of(type_, exported=e) for e in (True, False))
        return "\n".join(collector.query_text for collector in (*exported, *virtual))

    def by_node(self, type_: str, *, exported: bool = True) -> Mapping[Node, list[CollectorRun]]:
        """The collectors of a type that run, or may, on each node, in order of place."""
        return self._of_type(type_, exported).by_node

    def _gather(self, type_: str, exported: bool) -> "_RunsOfType":
        runs = []
        for collector in self.manifests.collectors_of(type_, exported=exported):
            runs += self.runs(collector)
        return _RunsOfType(runs, self.export_index(type_))

    def that_may_collect(self, exports: Sequence[Export]) -> dict[Node, list[CollectorRun]]:
        """By node, the exported collectors that could match these exports, which share a type."""
        found: dict[Node, list[CollectorRun]] = defaultdict(list)
        for alike in self._of_type(exports[0].type, True).candidates(exports):
            for node, runs in alike.by_node.items():
                found[node] += runs
        return found

    def collecting_nodes(self, export: Export, known: set[Node]) -> tuple[set[Node], set[Node]]:
        """The nodes that surely take the export, and those that may. `known` ones are left out."""
        sure: set[Node] = set()
        possible: set[Node] = set()
        for alike in self._of_type(export.type, True).candidates([export]):
            nodes = alike.by_node.keys() - known
            if nodes and (verdict := match(alike.queries, export)) is not NO:
                (sure if verdict is YES else possible).update(nodes)
        return sure, possible | sure

    def self_collectors(self, export: Export, *, exported: bool) -> dict[CollectorRun, Verdict]:
        """The exported, or virtual, collectors on an export's own node that take it, or may."""
        of_type = self._of_type(export.type, exported)
        runs = of_type.by_node.get(export.node, [])
        if len(runs) > _FEW:
            runs = []
            for alike in of_type.candidates([export]):
                runs += alike.by_node.get(export.node, ())
        verdicts = {run: self.collects_own(run, export) for run in runs}
        return {run: verdict for run, verdict in verdicts.items() if verdict is not NO}

    def excluding(self, export: Export) -> Sequence[CollectorRun]:
        """The exported collectors of its type on its own node that have a `!=`."""
        return self._of_type(export.type, True).excluding.get(export.node, ())

    def own_exports(self, collector: Collector) -> Mapping[Export, Verdict]:
        """What an exported collector takes, or may, of the exports of the nodes that it runs on."""
        return self._own_exports(collector.type).get(collector, {})

    def _find_own_exports(self, type_: str) -> dict[Collector, dict[Export, Verdict]]:
        found: dict[Collector, dict[Export, Verdict]] = defaultdict(dict)
        for export in self._exports.of_type(type_):
            for run, verdict in self.self_collectors(export, exported=True).items():
                found[run.collector][export] = max(verdict, found[run.collector].get(export, NO))
        return found

    def collects_own(self, run: CollectorRun, export: Export) -> Verdict:
        """The compiler matches a node's own export in memory, before a define has its defaults."""
        asked = {each.field for each in comparisons(AnyOf(run.queries))} & export.parameters.keys()
        given = {name: self._was_given(export, name) for name in asked}
        if all(verdict is YES for verdict in given.values()):
            return match(run.queries, export, own=True)
        doubtful = [name for name in given if given[name] is MAYBE]
        if len(doubtful) > _MOST_DOUBTFUL:
            return MAYBE
        answers = set()
        for size in range(len(doubtful) + 1):
            for assumed in combinations(doubtful, size):
                parameters = dict(export.parameters)
                for name in given.keys() - assumed:
                    if given[name] is not YES:
                        del parameters[name]
                answers.add(match(run.queries, replace(export, parameters=parameters), own=True))
        return answers.pop() if len(answers) == 1 else MAYBE

    def _was_given(self, export: Export, parameter: str) -> Verdict:
        """NO if a stored parameter is a default that the exporter's collecting filled in."""
        if not may_be_define(export.type):
            return YES
        declared = self.manifests.parameters_of(export.node.environment, export.type)
        if declared is None and not export.expanded:
            return YES
        declaration = self.manifests.declaration(export.file, export.line, export.node.environment)
        stored = export.parameters[parameter]
        return was_given(export.type, parameter, stored, declaration, declared)


@dataclass(frozen=True, eq=False)
class _AskingAlike:
    queries: Queries
    by_node: dict[Node, list[CollectorRun]]
    rank: int


class _RunsOfType:
    """The collectors of one type, found by what an export must have for them to match it.

    Values are compared in lower case, and inside arrays, since a node does so for its own exports.
    """

    def __init__(self, runs: list[CollectorRun], exports: ExportIndex) -> None:
        self._runs, self._exports = runs, exports
        self.by_node = grouped(runs, lambda run: run.node)

    @cached_property
    def excluding(self) -> dict[Node, list[CollectorRun]]:
        return grouped((run for run in self._runs if run.excludes), lambda run: run.node)

    def candidates(self, exports: Iterable[Export]) -> list[_AskingAlike]:
        by_field, unfiltered = self._index
        found = set(unfiltered)
        for export in exports:
            attributes = {**export.parameters, "title": export.title, "tag": list(export.tags)}
            for field in by_field.keys() & attributes.keys():
                value = attributes[field]
                for item in value if isinstance(value, list) else [value]:
                    found.update(by_field[field].get(_folded(item), ()))
        return sorted(found, key=lambda alike: alike.rank)

    @cached_property
    def _index(self) -> tuple[dict[str, dict[object, list[_AskingAlike]]], list[_AskingAlike]]:
        by_field: dict[str, dict[object, list[_AskingAlike]]] = defaultdict(dict)
        unfiltered = []
        for rank, (queries, runs) in enumerate(grouped(self._runs, lambda r: r.queries).items()):
            alike = _AskingAlike(queries, grouped(runs, lambda run: run.node), rank)
            terms = self._exports.narrowest_terms(AnyOf(queries))
            if terms is None:
                unfiltered.append(alike)
            for field, _, value in terms or ():
                by_field[field].setdefault(_folded(value), []).append(alike)
        return by_field, unfiltered


def _folded(value: object) -> object:
    if isinstance(value, str):
        return value.lower()
    return value if isinstance(value, int | float) else None
