"""Works out where the manifests' collectors run, and which exports they collect there.

A collector's query may hold facts and parameters, so it is evaluated once for each node, and each
class or define instance, in which it runs. The result is a `CollectorRun`. Where the manifests
leave something unknown, an answer is MAYBE. Without manifests there are no runs. Where pdbaudit
has compiled a node itself, with --compile or `preview`, Puppet's own record is used instead.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node, Question, Recording
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import Instances
from pdbaudit.fleet.export_index import ExportIndex, Queries, match
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.fleet.flows import CollectedAt
from pdbaudit.fleet.locations import Locator
from pdbaudit.manifests import Collector, Manifests, Resolved, Scope, resolve
from pdbaudit.manifests.collectors import outside_collector, why_broad
from pdbaudit.manifests.defines import was_given
from pdbaudit.puppet.matching import AnyOf, Perhaps, Query, comparisons, parse_search
from pdbaudit.puppet.resources import Ref, Resource, may_be_define
from pdbaudit.puppet.values import UNKNOWN, Value

_MAIN_CLASS = Resource("Class", "main", {})
# Every combination of the parameters that may be defaults is tried, so there must be few.
_MOST_UNSURE_PARAMETERS = 5
# With no more collectors than this on a node, trying each is quicker than looking them up.
_FEW_RUNS = 4


@dataclass(frozen=True, eq=False)
class CollectorRun:
    """A collector that runs, or may run, in one class or define instance on one node."""

    node: Node
    collected_at: CollectedAt
    resolved: Resolved  # the collector, with this node's values filled in
    undefined: tuple[tuple[str, int], ...] = ()  # as in `Question`, if the run was recorded

    @property
    def collector(self) -> Collector:
        return self.resolved.collector

    @property
    def is_certain(self) -> bool:
        """False if the collector is under a condition that could not be decided."""
        return self.resolved.runs is YES

    @cached_property
    def queries(self) -> Queries:
        """What the collector asks for. If it may not run, these match with MAYBE at most."""
        if self.is_certain:
            return self.resolved.queries
        return tuple(Perhaps(query) for query in self.resolved.queries)

    @property
    def excludes(self) -> bool:
        """True if the query has a `!=`."""
        return any(test.operator == "!=" for test in comparisons(AnyOf(self.queries)))


_RunsByNode = dict[Node, list[CollectorRun]]


def queries_of(runs: Iterable[CollectorRun]) -> Queries:
    """Return the queries of all the runs together."""
    queries: list[Query] = []
    for run in runs:
        queries += run.queries
    return tuple(queries)


@dataclass(eq=False)
class CollectorIndex:
    """The runs of every collector on a fleet's nodes. They are worked out when first asked for."""

    nodes: Sequence[Node]
    exports: Exports
    instances: Instances
    locate: Locator
    manifests: Manifests
    only_on: Mapping[Collector, Collection[Node]]  # a simulation confines collectors to some nodes
    recordings: Mapping[Node, Recording]

    def __post_init__(self) -> None:
        self.compiled = {node for node, recording in self.recordings.items() if recording.is_whole}
        # The nodes for which the manifest reader must work the runs out. None is all of them.
        self.unrecorded: list[Node] | None = None
        if self.compiled:
            self.unrecorded = [node for node in self.nodes if node not in self.compiled]
        self._recorded = self._match_recorded_collectors()
        self.runs = cache(self._find_runs)
        self.export_index = cache(lambda type_: ExportIndex(self.exports.of_type(type_)))
        self.query_texts = cache(self._join_query_texts)
        self._runs_of_type = cache(self._find_runs_of_type)
        self._own_exports = cache(self._find_own_exports)
        self._automatic_tags = cache(self._find_automatic_tags)

    # Where collectors run.

    def _find_runs(self, collector: Collector) -> list[CollectorRun]:
        """Return all of a collector's runs: those that were recorded, and those worked out."""
        # Nothing is recorded of a virtual collector, or of one that a simulation has changed.
        if collector in self.only_on or not (self.compiled and collector.exported):
            return self.runs_on(collector, self.only_on.get(collector))
        # Of a collector that is outside the manifests, only what was recorded is known.
        runs = self.runs_on(collector, self.unrecorded) if collector.module else []
        recorded = self._recorded.get(collector, {})
        # The record has only the query, so the overrides still come from the manifests.
        overrides = {}
        if collector.overrides:
            for run in self.runs_on(collector, {node for node, _ in recorded}):
                overrides[run.node, run.collected_at.container] = run.resolved.overrides
        unknown = {override.name: UNKNOWN for override in collector.overrides}
        for (node, container), questions in recorded.items():
            queries = tuple(parse_search(question.asks)[1] for question in questions)
            resolved = Resolved(collector, YES, queries, overrides.get((node, container), unknown))
            collected_at = self.place_in(container, collector)
            runs.append(CollectorRun(node, collected_at, resolved, questions[-1].undefined))
        return sorted(runs, key=lambda run: (run.node.name, run.collected_at.container))

    def _match_recorded_collectors(self) -> dict[Collector, dict[tuple[Node, Ref], list[Question]]]:
        """Return each collector's recorded questions, by node and container.

        Puppet may have run a collector from a module outside --manifests. This adds any such
        collector to `self.manifests`.
        """
        exported = [collector for collector in self.manifests.collectors if collector.exported]
        by_place = grouped(exported, lambda collector: (collector.at, collector.type))
        unread = []

        @cache
        def collector_of(question: Question, environment: str | None) -> Collector:
            type_, query = parse_search(question.asks)
            at = self.place_of(question, environment).collector_at
            if (at, type_) not in by_place:
                unread.append(outside_collector(type_, query, question.place, question.container))
                by_place[at, type_] = [unread[-1]]
            # One line may hold several collectors of a type.
            asked = set(comparisons(query))
            return max(by_place[at, type_], key=lambda c: len(asked & set(comparisons(c.query))))

        recorded: dict[Collector, dict[tuple[Node, Ref], list[Question]]] = defaultdict(dict)
        for node in sorted(self.compiled):
            for question in self.recordings[node].questions:
                if question.via == "collector":
                    by_run = recorded[collector_of(question, node.environment)]
                    by_run.setdefault((node, question.container), []).append(question)
        if unread:
            self.manifests = self.manifests.changed((), unread)
        return recorded

    def place_in(self, container: Ref, collector: Collector) -> CollectedAt:
        """Return the place of a collector or a query call, as its flows name it."""
        location = self.locate.collector(collector)
        return CollectedAt(container, collector.text, collector.at, location, collector.via)

    def place_of(self, question: Question, environment: str | None) -> CollectedAt:
        """Return the place of a recorded question, as its flows name it."""
        file, line = question.place
        at = f"{self.manifests.locate(file, environment) or file}:{line}"
        location = self.locate.line(file, line, environment)
        return CollectedAt(question.container, question.code, at, location, question.via)

    def runs_on(self, collector: Collector, nodes: Collection[Node] | None) -> list[CollectorRun]:
        """Work out a collector's runs on these nodes, or on all nodes if `nodes` is None."""
        runs = []
        for node, container, scope in self.scopes(collector, nodes):
            resolved = resolve(collector, scope)
            if resolved.runs is not NO:
                runs.append(CollectorRun(node, self.place_in(container, collector), resolved))
        return sorted(runs, key=lambda run: (run.node.name, run.collected_at.container))

    def scopes(
        self, collector: Collector, nodes: Collection[Node] | None = None
    ) -> Iterator[tuple[Node, Ref, Scope]]:
        """Yield each instance of the code around a collector: its node, name and known values."""
        for node, instance in self._instances_around(collector, nodes):
            if not (node.audited and self.manifests.sees(collector, node.environment)):
                continue
            class_parameters = {}
            for name in collector.inputs.classes:
                if classes := self.instances.of(name).get(node):
                    class_parameters[name] = classes[-1].parameters
            scope = self.scope_of(node, class_parameters)
            if collector.container.kind == "define":
                scope = replace(scope, title=instance.title, parameters=instance.parameters)
            yield node, instance.ref, scope

    def _instances_around(
        self, collector: Collector, nodes: Collection[Node] | None
    ) -> Iterator[tuple[Node, Resource]]:
        container = collector.container
        if container.kind == "top":
            for node in self.nodes if nodes is None else nodes:
                yield node, _MAIN_CLASS
            return
        code_names = [f"node {title}" for title in container.node_titles] or [container.name]
        for code_name in code_names:
            instances = self.instances.of(code_name)
            for node in instances if nodes is None else nodes:
                for instance in instances.get(node, ()):
                    yield node, instance

    def scope_of(
        self, node: Node, classes: Mapping[str, Mapping[str, Value]] | None = None
    ) -> Scope:
        """Return what an expression may read on a node: its facts, and these class parameters."""
        return Scope(
            node.name, node.environment, node.facts, classes or {}, fleet_facts=self._fact_names
        )

    @cached_property
    def _fact_names(self) -> set[str]:
        # An inactive node may still hold a fact that PuppetDB has since been told to drop.
        names: set[str] = set()
        for node in self.nodes:
            if node.active:
                names.update(node.facts or ())
        return names

    def by_node(self, type_: str, *, exported: bool = True) -> Mapping[Node, list[CollectorRun]]:
        """Return each node's runs of the exported, or else the virtual, collectors of a type."""
        return self._runs_of_type(type_, exported).by_node

    def _find_runs_of_type(self, type_: str, exported: bool) -> "_RunsOfType":
        runs = []
        for collector in self.manifests.collectors_of(type_, exported=exported):
            runs += self.runs(collector)
        return _RunsOfType(runs, self.export_index(type_))

    # What they ask for.

    def breadth(self, collector: Collector) -> str:
        """Return why a collector's query is too broad, or "" if it is not."""
        if not self.exports.of_type(collector.type):
            return self.manifests.breadth(collector)
        return why_broad(collector, self._automatic_tags(collector.type))

    def _find_automatic_tags(self, type_: str) -> set[str]:
        """Return the tags that exports of a type have, but that none of them sets with `tag`."""
        tags: set[str] = set()
        explicit: set[str] = set()
        for export in self.exports.of_type(type_):
            tags |= export.tags
            explicit |= export.explicit_tags
        return tags - explicit

    def _join_query_texts(self, type_: str) -> str:
        """Return the source text of the queries of a type's collectors, one on each line."""
        exported = self.manifests.collectors_of(type_, exported=True)
        virtual = self.manifests.collectors_of(type_, exported=False)
        return "\n".join(collector.query_text for collector in (*exported, *virtual))

    # What they collect of other nodes' exports.

    def that_may_collect(self, exports: Sequence[Export]) -> dict[Node, list[CollectorRun]]:
        """Return, by node, at least the runs that match any of these exports of one type."""
        candidates: dict[Node, list[CollectorRun]] = defaultdict(list)
        for _, by_node in self._runs_of_type(exports[0].type, True).candidates(exports):
            for node, runs in by_node.items():
                candidates[node] += runs
        return candidates

    def collecting_nodes(self, export: Export, known: set[Node]) -> tuple[set[Node], set[Node]]:
        """Return the nodes that surely collect an export, and all the nodes that do or may.

        The nodes in `known` need no answer, as when they hold a copy, and are left out of both.
        """
        sure: set[Node] = set()
        possible: set[Node] = set()
        for queries, by_node in self._runs_of_type(export.type, True).candidates([export]):
            nodes = by_node.keys() - known
            verdict = match(queries, export) if nodes else NO
            if verdict is YES:
                sure |= nodes
            elif verdict is MAYBE:
                possible |= nodes
        return sure, possible | sure

    # What they collect of their own node's exports.

    def self_collectors(self, export: Export, *, exported: bool) -> dict[CollectorRun, Verdict]:
        """Return the runs on an export's own node that collect it (YES) or may (MAYBE).

        `exported` chooses between `<<| |>>` and `<| |>` collectors.
        """
        runs_of_type = self._runs_of_type(export.type, exported)
        runs = runs_of_type.by_node.get(export.node, [])
        if len(runs) > _FEW_RUNS:
            runs = []
            for _, by_node in runs_of_type.candidates([export]):
                runs += by_node.get(export.node, ())
        verdicts = {run: self.collects_own(run, export) for run in runs}
        return {run: verdict for run, verdict in verdicts.items() if verdict is not NO}

    def excluding(self, export: Export) -> Sequence[CollectorRun]:
        """Return the runs of an export's type, on its own node, whose query has a `!=`."""
        return self._runs_of_type(export.type, True).excluding.get(export.node, ())

    def own_exports(self, collector: Collector) -> Mapping[Export, Verdict]:
        """Return the exports that a collector collects, or may, on the node that exports them."""
        return self._own_exports(collector.type).get(collector, {})

    def _find_own_exports(self, type_: str) -> dict[Collector, dict[Export, Verdict]]:
        by_collector: dict[Collector, dict[Export, Verdict]] = defaultdict(dict)
        for export in self.exports.of_type(type_):
            for run, verdict in self.self_collectors(export, exported=True).items():
                verdicts = by_collector[run.collector]
                verdicts[export] = max(verdict, verdicts.get(export, NO))
        return by_collector

    def collects_own(self, run: CollectorRun, export: Export) -> Verdict:
        """Return whether a run matches an export of its own node.

        The compiler matches such an export in memory, before a define has its defaults. So the
        stored parameters that are defaults are left out, and the unsure ones are tried both ways.
        """
        tested = {comparison.field for comparison in comparisons(AnyOf(run.queries))}
        given = {name: self._was_given(export, name) for name in tested & export.parameters.keys()}
        defaults = {name for name in given if given[name] is NO}
        unsure = [name for name in given if given[name] is MAYBE]
        if not (defaults or unsure):
            return match(run.queries, export, own=True)
        if len(unsure) > _MOST_UNSURE_PARAMETERS:
            return MAYBE
        verdicts = set()
        for size in range(len(unsure) + 1):
            for more_defaults in combinations(unsure, size):
                parameters = dict(export.parameters)
                for name in defaults.union(more_defaults):
                    del parameters[name]
                verdicts.add(match(run.queries, replace(export, parameters=parameters), own=True))
        return verdicts.pop() if len(verdicts) == 1 else MAYBE

    def _was_given(self, export: Export, parameter: str) -> Verdict:
        """Return YES if the declaration sets a stored parameter, and NO if it is a default."""
        if not may_be_define(export.type):
            return YES
        signature = self.manifests.parameters_of(export.node.environment, export.type)
        if signature is None and not export.expanded:
            return YES
        declaration = self.manifests.declaration(export.file, export.line, export.node.environment)
        stored = export.parameters[parameter]
        return was_given(export.type, parameter, stored, declaration, signature)


class _RunsOfType:
    """The runs of one type's collectors, indexed by a value that a matching export must have.

    Values are compared in lower case, and inside arrays, since a node does so for its own exports.
    """

    def __init__(self, runs: list[CollectorRun], exports: ExportIndex) -> None:
        self.by_node = grouped(runs, lambda run: run.node)
        self.excluding = grouped((run for run in runs if run.excludes), lambda run: run.node)
        self._groups: list[tuple[Queries, _RunsByNode]] = []
        # The groups' numbers by (field, value). Those that may match any export are under None.
        self._by_value: dict[tuple[str, object] | None, list[int]] = defaultdict(list)
        for number, (queries, group) in enumerate(grouped(runs, lambda run: run.queries).items()):
            self._groups.append((queries, grouped(group, lambda run: run.node)))
            terms = exports.narrowest_terms(AnyOf(queries))
            if terms is None:
                self._by_value[None].append(number)
            for field, _, value in terms or ():
                self._by_value[field, _folded(value)].append(number)

    def candidates(self, exports: Iterable[Export]) -> list[tuple[Queries, _RunsByNode]]:
        """Return at least the queries that match any of the exports, each with its runs."""
        numbers = set(self._by_value.get(None, ()))
        for export in exports:
            attributes = {**export.parameters, "title": export.title, "tag": list(export.tags)}
            for field, value in attributes.items():
                for item in value if isinstance(value, list) else [value]:
                    numbers.update(self._by_value.get((field, _folded(item)), ()))
        return [self._groups[number] for number in sorted(numbers)]


def _folded(value: object) -> object:
    """Return a string in lower case, a number as it is, and None for anything else."""
    if isinstance(value, str):
        return value.lower()
    return value if isinstance(value, int | float) else None


class _FamilyCollection(NamedTuple):
    """How other nodes are seen to collect a family."""

    receivers: set[Node]
    code_names: set[str]  # of the collecting classes, defines and node blocks
    all_collectors_known: bool  # the manifests have the collector behind every copy


@dataclass(eq=False)
class SelfCollection:
    """Call it with an export, to learn whether its own node collects it. MAYBE is "presumably".

    PuppetDB keeps one row, marked as exported, whether or not the node applies it too. A define
    still shows it, by having children there. For a native type the manifests say. Without them, it
    is presumed if the node collects that family from others, or runs the code that does so.
    """

    _copies: CopyIndex
    _collectors: CollectorIndex
    _simulated: Mapping[tuple[Node, Ref], Verdict]  # what a simulation knows and no catalog shows

    def __post_init__(self) -> None:
        self._verdict = cache(self._judge_native_export)
        self._collection = cache(self._find_collection)

    def __call__(self, export: Export) -> Verdict:
        if export.expanded:
            return YES
        if self._collectors.exports.expands(export.type):
            return NO
        return self._verdict(export)

    def _judge_native_export(self, export: Export) -> Verdict:
        if (export.node, export.ref) in self._simulated:
            return self._simulated[export.node, export.ref]
        collection = self._collection(export.family)
        if export.active and self._collectors.manifests.files:
            verdicts = [NO]
            for exported in (True, False):
                verdicts += self._collectors.self_collectors(export, exported=exported).values()
            if max(verdicts) is not NO or collection.all_collectors_known:
                return max(verdicts)
        instances = self._collectors.instances
        runs_code = any(export.node in instances.of(name) for name in collection.code_names)
        return MAYBE if runs_code or export.node in collection.receivers else NO

    def _find_collection(self, family: Family) -> _FamilyCollection:
        places = self._copies.where_collected(family)
        return _FamilyCollection(
            receivers=set(self._copies.of_family(family).receiver.distinct),
            # Every node has the class main, so running it says nothing.
            code_names={place.code_name for place in places} - {"main", ""},
            all_collectors_known=all(place.collector for place in places),
        )
