"""Finds the collectors and queries that get nothing, for the check empty-collector.

There are three kinds: a `<<| |>>` that matches no export, a query that returns no row, and a
`<| |>` that stands where `<<| |>>` was meant.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Generic, TypeVar

from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.shared.uncollected import excludes_own
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.puppet.matching import AnyOf, matches, unknown_fields
from pdbaudit.puppet.pql_syntax import EVERYTHING, Filter, Joined, QueryError, Select, Subquery

VIRTUAL = "virtual"  # the subject of an occurrence about a `<| |>`

Run = TypeVar("Run", CollectorRun, QueryRun)


@dataclass(frozen=True)
class Runs(Generic[Run]):
    """The runs of a collector or a query in one environment: one for each node, or instance."""

    empty: list[Run]  # those that get nothing
    served: list[Run]  # those that get something
    families: list[Family]  # what a collector takes, in any environment; nothing for a query


CollectorRuns = Runs[CollectorRun]


def find_empty_collectors(fleet: Fleet) -> Iterator[CollectorRuns]:
    """Yield the runs of each collector, in each environment where one of them takes nothing."""
    results_of_type = cache(lambda type_: _CollectorResults(fleet, type_))
    exported = [collector for collector in fleet.manifests.collectors if collector.exported]
    # The same code in another environment is the same collector.
    by_code = grouped(exported, lambda code: (code.short_path, code.container, code.text))
    for versions in by_code.values():
        all_runs: list[CollectorRun] = []
        families: set[Family] = set()
        for collector in versions:
            all_runs += fleet.collectors.runs(collector)
            families.update(fleet.copies.families_collected_by(collector.at))
        for runs in grouped(all_runs, lambda run: run.node.environment).values():
            results = results_of_type(versions[0].type)
            if empty := [run for run in runs if results.is_empty(run)]:
                served = [run for run in runs if results.is_served(run)]
                yield Runs(empty, served, sorted(families))


class _CollectorResults:
    """Tells whether each run of a collector of one type takes anything."""

    def __init__(self, fleet: Fleet, type_: str) -> None:
        self._fleet, self._type = fleet, type_
        self._nodes_declaring = cache(partial(_find_nodes_declaring, fleet, type_))
        self._exporters = cache(self._find_exporters)
        self._flows = fleet.copies.of_type(type_)
        untraced = fleet.copies.untraced.where(copy=lambda copy: copy.type == type_)
        self._with_copies: set[tuple[Node, CollectedAt]] = set()
        for flows in (self._flows, untraced):
            self._with_copies.update(flows.receiver.paired_with(flows.collected_at))
        self._own_exports: dict[CollectorRun, list[Export]] = defaultdict(list)
        for export in fleet.exports.of_type(type_):
            if fleet.self_collection(export) is not NO:
                for run in fleet.collectors.self_collectors(export, exported=True):
                    self._own_exports[run].append(export)

    def is_served(self, run: CollectorRun) -> bool:
        """Return whether the run surely took something: a copy, or its node's own export."""
        if (run.node, run.collected_at) in self._with_copies:
            return True
        own_exports = self._own_exports.get(run, ())
        return any(self._fleet.self_collection(export) is YES for export in own_exports)

    def is_empty(self, run: CollectorRun) -> bool:
        """Return whether it surely runs, took nothing, and will take nothing on the next run."""
        if not run.is_certain or self.is_served(run) or run in self._own_exports:
            return False
        # Every haproxy::listen collects, even one whose members the node declares itself.
        is_in_a_define = run.collector.container.kind == "define"
        if is_in_a_define and run.node in self._nodes_declaring(run.queries):
            return False
        sure_exporters, last_possible = self._exporters(run.queries)
        if any(node is not run.node for node in sure_exporters):
            return False
        # Where the query is partly unknown, a new export may be just what it waits for.
        if last_possible and not run.node.compiled_after(last_possible):
            return False
        # Or another collector on the node may have been first to take what it asks for.
        if unknown_fields(run.queries):
            held = self._flows.to(run.node).exports
            if any(match(run.queries, export) is not NO for export in held):
                return False
        # A lone peer would take its own node's export, but for a `!=`.
        own = self._fleet.exports.of_node(run.node) if run.excludes else ()
        return not any(export.type == self._type and excludes_own(run, export) for export in own)

    def _find_exporters(self, queries: Queries) -> tuple[set[Node], Node | None]:
        """Return the nodes whose exports surely match the queries.

        Also return the last-compiled node with an uncollected export that might match, if any.
        """
        sure, possible = set(), []
        for export, verdict in self._fleet.collectors.export_index(self._type).matching(queries):
            if export.active and verdict is YES:
                sure.add(export.node)
            elif export.active and not self._fleet.copies.is_received(export):
                possible.append(export.node)
        return sure, max(possible, key=lambda node: node.compile_time, default=None)


def find_empty_queries(fleet: Fleet) -> Iterator[Runs[QueryRun]]:
    """Yield the runs of each line that sends queries, where some return nothing and others not."""

    @cache
    def nodes_in_answer(select: Select) -> set[Node]:
        rows = fleet.queries.rows
        return {row["node"] for row, _ in (*rows.exported(select), *rows.not_exported(select))}

    def excludes_itself(run: QueryRun) -> bool:
        """Return whether the query would return its own node, but for a negation, or may."""
        select = run.answer.select
        assert select
        wider = replace(select, filter=_without_negations(select.filter))
        try:
            return wider != select and run.node in nodes_in_answer(wider)
        except QueryError:
            return True

    certain = [run for run in fleet.queries.runs if run.is_certain]
    by_line = grouped(certain, lambda run: (run.collected_at.collector_at, run.node.environment))
    for runs in by_line.values():
        served = [run for run in runs if run.answer.exports]
        served_in = {(run.node, run.collected_at.container) for run in served}
        empty = [run for run in runs if run.answer.is_empty] if served else []
        # Of several queries that a loop sends, one may well be empty on every node.
        in_loops = {
            run.answer for run in empty if (run.node, run.collected_at.container) in served_in
        }
        if empty := [run for run in empty if not (run.answer in in_loops or excludes_itself(run))]:
            yield Runs(empty, served, [])


def find_all_empty(fleet: Fleet) -> list[Flow]:
    """Return a row for each run of a collector or query that gets nothing, whatever others get."""
    empty: list[CollectorRun | QueryRun] = []
    for runs in find_empty_collectors(fleet):
        empty += runs.empty
    for sent in grouped(fleet.queries.runs, _line_and_instance).values():
        if all(run.is_certain and run.answer.is_empty for run in sent):
            empty += sent
    return [Flow(receiver=run.node, collected_at=run.collected_at) for run in empty]


def _line_and_instance(run: QueryRun) -> object:
    return run.collected_at.collector_at, run.node, run.collected_at.container


def _without_negations(condition: Filter) -> Filter:
    """Return a filter in which each negated part, such as `certname != "a"`, always passes."""
    if isinstance(condition, Subquery):
        query = replace(condition.query, filter=_without_negations(condition.query.filter))
        return replace(condition, query=query)
    if not isinstance(condition, Joined):
        return condition
    if condition.operator == "not":
        return EVERYTHING
    return replace(condition, parts=tuple(_without_negations(part) for part in condition.parts))


def _find_nodes_declaring(fleet: Fleet, type_: str, queries: Queries) -> set[Node]:
    """Return the nodes that declare an unexported resource which the queries would match."""
    nodes = set()
    for resource in fleet.declared.of_type(type_):
        title, tags, parameters = resource.title, resource.explicit_tags, resource.parameters
        if matches(AnyOf(queries), title=title, tags=tags, parameters=parameters, own=True) is YES:
            nodes.update(fleet.declared.nodes_with(resource))
    return nodes


def find_single_angles(fleet: Fleet) -> Iterator[Occurrence]:
    """Yield an occurrence for each class whose `<| |>` can only have been meant for exports."""
    for type_ in fleet.exports.types:
        missed: dict[CollectorRun, list[Export]] = {}
        runs = []
        for collector in fleet.manifests.collectors_of(type_, exported=False):
            runs += [run for run in fleet.collectors.runs(collector) if run.is_certain]
        for alike in grouped(runs, lambda run: (run.collector, run.queries)).values():
            missed |= _find_missed_exports(fleet, alike)
        for same_code in grouped(missed, lambda run: run.collected_at.code_name).values():
            yield _describe_single_angle(same_code, missed)


def _find_missed_exports(
    fleet: Fleet, runs: list[CollectorRun]
) -> dict[CollectorRun, list[Export]]:
    """Return the exports that each of these runs, of one query, would take with `<<| |>>`."""
    collector, queries = runs[0].collector, runs[0].queries
    type_ = collector.type
    # With an override or an arrow, it also acts on resources that are not virtual.
    only_realizes = not (collector.overrides or collector.chain)
    has_other_use = fleet.manifests.may_declare(type_, only_virtual=only_realizes)
    if has_other_use and fleet.collectors.breadth(collector):
        return {}
    verdicts = fleet.collectors.export_index(type_).matching(queries)
    exports = [export for export, verdict in verdicts if verdict is YES and export.active]
    exporters = {export.node for export in exports}
    is_received = any(fleet.copies.is_received(export) for export in exports)
    if not exports or (is_received and (has_other_use or not only_realizes)):
        return {}
    # If it may have local resources to act on, and some `<<| |>>` asks for these exports, then the
    # mistake is rather that no node runs that other collector.
    others = tuple(other.query for other in fleet.manifests.collectors_of(type_))
    if has_other_use and match(others, exports[0]) is not NO:
        return {}
    declaring, missed = _find_nodes_declaring(fleet, type_, queries), {}
    for run in runs:
        if run.node in declaring or exporters == {run.node}:
            continue
        # Where others collect the exports, an exporter may well mean to apply just its own.
        if is_received and run.node in exporters:
            continue
        exported_runs = fleet.collectors.by_node(type_).get(run.node, [])
        if all(match(other.queries, exports[0]) is NO for other in exported_runs):
            missed[run] = exports
    return missed


def _describe_single_angle(
    runs: list[CollectorRun], missed: dict[CollectorRun, list[Export]]
) -> Occurrence:
    first, at = runs[0], runs[0].collected_at
    exports: set[Export] = set()
    for run in runs:
        exports.update(missed[run])
    example = next(export for export in missed[first] if export.node is not first.node)
    rows = Flows.of(Flow(receiver=run.node, collected_at=run.collected_at) for run in runs)
    return Occurrence(
        severity="warning",
        message=f"A collector of {example.type} in {at.code_name} has <| |>, and takes no exports",
        fix=f"Write <<| |>> in place of <| |> at {at.location}.",
        edits=(End.COLLECTOR,),
        rows=rows.each_once(),
        type=example.type,
        collecting=at.code_name,
        subject=VIRTUAL,
        evidence=(f"it fits {example}, but <| |> looks only at its own node's resources",),
        concerns=frozenset(exports),
        explains=frozenset(exports),
    )
