"""A collector or a query gets nothing on a node where it is meant to.

Severity: warning, or info where it may be meant to be empty. Needs
`--manifests`.

## Evidence

The collector takes nothing on a node, or in one instance of a define. Puppet
does not complain: the file is just written empty. Besides that, it does take
something elsewhere in that environment, or exports that it nearly matches reach
nobody. The cause is named where the data shows it, such as a mistyped tag, a
variable in single quotes, or with `--compile` an undefined one.

A query to PuppetDB is reported if it returns nothing on some nodes, and rows on
others of that environment. A `<| |>` is reported if it fits other nodes'
exports, and has nothing on its own node to act on.

Some collectors may be meant to be empty: one that asks for a word such as
`extra` or for its own node's name, one in a base profile, and a pool that has
no members yet. They are info, unless an export for them reaches nobody. A
proxy's own listener, such as `stats`, is always info, and so is a query whose
answer the code tests with `empty`.

## Before

    Concat::Fragment <<| tag == 'jobs_${site}' |>>

## After

    Concat::Fragment <<| tag == "jobs_${site}" |>>

## What it cannot see

A collector under a condition that needs Hiera. A collector that takes nothing
in its whole environment, if it fills no pool and every export is collected.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results, lowered
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.shared.crossings import purpose_of_export
from pdbaudit.checks.shared.empty_answers import (
    VIRTUAL,
    CollectorRuns,
    Run,
    Runs,
    find_all_empty,
    find_empty_collectors,
    find_empty_queries,
    find_single_angles,
)
from pdbaudit.checks.shared.uncollected import (
    AskedValues,
    NearMiss,
    NearMissFinder,
    equality_tests,
    find_uncollected,
    find_unused_variants,
    is_read_instead,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import Queries
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.written_values import WrittenValues
from pdbaudit.formats.programs import Purpose, purpose_of
from pdbaudit.manifests.inputs import variables_in
from pdbaudit.puppet.matching import (
    AllOf,
    AnyOf,
    Comparison,
    Perhaps,
    Query,
    comparisons,
    unknown_fields,
)
from pdbaudit.puppet.pql_syntax import FieldTest
from pdbaudit.puppet.resources import FRAGMENTS, SCAFFOLDING, host_name
from pdbaudit.puppet.values import Unknown

# These words are guesses, so they only lower a finding to info.
_OPTIONAL = re.compile(
    r"(?<![a-z])(extras?|optional|additional|custom|overrides?|exceptions?|ad[-_]?hoc|temporary)"
    r"(?![a-z])"
)
_PROXY_LISTENER = re.compile(
    r"(?<![a-z])(stats|statistics|redirect|(metrics|healthz?(.?check)?)[^a-z]*$)(?![a-z])"
)
_IS_A_LISTENER = "it is named like a listener that the proxy answers by itself"
_IS_OPTIONAL = "a word in its query suggests that what it takes is optional"
_IS_FOR_ITSELF = "it asks only for what is addressed to its own node"
_NO_MEMBERS_YET = "no export seems meant for it, so the pool may have no members yet"


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    yield from find_single_angles(fleet)
    uncollected = None
    for runs in find_empty_collectors(fleet):
        uncollected = uncollected or _UncollectedExports(fleet)
        for guess, empty in sorted(_group_by_guess(fleet, runs).items()):
            if occurrence := _judge(fleet, replace(runs, empty=empty), guess, uncollected):
                yield occurrence
    written = WrittenValues(fleet)
    for queries in find_empty_queries(fleet):
        for guess, unanswered in sorted(_group_queries_by_guess(queries, written).items()):
            yield lowered(_describe_query(replace(queries, empty=unanswered)), guess)


def _judge(
    fleet: Fleet, runs: CollectorRuns, guess: str, uncollected: "_UncollectedExports"
) -> Occurrence | None:
    """Return an occurrence for the empty runs, or None if nothing shows that they should take any.

    `guess` says why they may be meant to be empty, or is "".
    """
    miss = uncollected.find_near_miss(runs, by_type_alone=not guess)
    if cause := _find_undefined_variable(runs, miss):
        return _describe(fleet, runs, cause)
    # An export that was meant for it outweighs a guess, but HAProxy's `stats` has no members.
    if miss and guess != _IS_A_LISTENER:
        return _describe(fleet, runs, miss)
    if runs.served:
        return lowered(_describe(fleet, runs, None), guess)
    if guess and (miss := uncollected.find_near_miss(runs, by_type_alone=True)):
        return lowered(_describe(fleet, runs, miss), guess)
    if pools := _find_empty_pools(fleet, runs):
        return lowered(_describe(fleet, replace(runs, empty=pools), None), guess or _NO_MEMBERS_YET)
    return None


def _find_undefined_variable(runs: CollectorRuns, miss: NearMiss | None) -> NearMiss | None:
    """Return as the cause a variable in the query that the compiler found undefined, if any.

    It explains the exports of `miss` too.
    """
    run = runs.empty[0]
    if not (run.undefined and run.collected_at.location):
        return None
    in_query = variables_in(run.collector.query_expression)
    for served in runs.served:
        in_query -= {name.removeprefix("::") for name, _ in served.undefined}
    for name, line in run.undefined:
        if name.removeprefix("::") in in_query:
            at = replace(run.collected_at.location, line=line)
            return NearMiss(
                f"${name} is undefined at {at} on {run.node.name}, and its query is made from it",
                f"Correct the name ${name} at {at}, or give that variable a value.",
                edits=(at,),
                exports=miss.exports if miss else (),
                related=(at,),
                is_certain=True,
            )
    return None


def _find_empty_pools(fleet: Fleet, runs: CollectorRuns) -> list[CollectorRun]:
    """Return the empty runs that collect a pool's members, by their type, file or text."""
    for family in runs.families:
        if purpose_of_export(fleet, fleet.exports.of_family(family)[0]) is Purpose.POOL:
            return runs.empty
    pools = []
    for run in runs.empty:
        paths = set()
        for test in equality_tests(run.queries):
            name = str(test.value)
            if test.field in ("target", "title", "path"):
                paths.add(name)
            if test.field in ("target", "tag") and run.collector.type in FRAGMENTS:
                # A fragment finds its concat by title, path or tag.
                files = fleet.concats.files(run.node).with_address([name, (name,)])
                paths.update(file.path for file in files)
        if purpose_of(run.collector.type, paths) is Purpose.POOL:
            pools.append(run)
    return pools


class _UncollectedExports:
    """Searches the exports that reach nobody for those that an empty collector was meant for."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._exports = set()  # those that no collector is sure to take on its next run
        for export in find_uncollected(fleet):
            sure, _ = fleet.collectors.collecting_nodes(export, {export.node})
            if not sure:
                self._exports.add(export)
        self._exports -= find_unused_variants(fleet, self._exports)
        self._by_type = grouped(sorted(self._exports), lambda export: export.type)
        unread = [export for export in sorted(self._exports) if not is_read_instead(fleet, export)]
        self._by_group = grouped(unread, self._group_of)
        finder = partial(NearMissFinder, fleet, asked_for=AskedValues(fleet))
        self._finder_for_type = cache(lambda type_: finder(self._by_type[type_]))
        self._finder_for_group = cache(lambda group: finder(self._by_group[group]))

    def _group_of(self, export: Export) -> tuple[str | None, Family | tuple[str, str]]:
        """Return a key that groups the export with its collected siblings, or else by type."""
        family = export.family
        if any(at.collector for at in self._fleet.copies.where_collected(family)):
            return export.node.environment, family
        return export.node.environment, (export.type, family.target)

    def find_near_miss(self, runs: CollectorRuns, by_type_alone: bool) -> NearMiss | None:
        """Return why the empty runs take nothing, if some uncollected exports show it.

        A known mistake, such as a typo, counts with any export of the collector's type. Any other
        mismatch counts only with a related export in the same environment: a sibling of what the
        collector takes, a fragment for a file on its node, or with `by_type_alone` any of its type.
        """
        type_, node = runs.empty[0].collector.type, runs.empty[0].node
        if type_ in self._by_type:
            if miss := self._finder_for_type(type_).find(runs.empty):
                return miss
            related: list[Family | tuple[str, str]] = [*runs.families]
            if type_ in FRAGMENTS:
                for file in self._fleet.concats.files(node):
                    related += [(type_, file.title), (type_, file.path)]
            elif by_type_alone:
                related.append((type_, ""))
            for key in dict.fromkeys(related):
                if (node.environment, key) not in self._by_group:
                    continue
                finder = self._finder_for_group((node.environment, key))
                if miss := finder.find(runs.empty, any_value=True):
                    return miss
        return None if runs.families else self._find_wrong_type(runs.empty[0])

    def _find_wrong_type(self, run: CollectorRun) -> NearMiss | None:
        """Return a near miss if the query fits uncollected exports of a type that none collects."""
        type_, at = run.collector.type, run.collected_at.location
        if not equality_tests(run.queries):
            return None
        for other in self._by_type:
            if other == type_ or self._fleet.collectors.by_node(other):
                continue
            verdicts = self._fleet.collectors.export_index(other).matching(run.queries)
            fitting = {export for export, verdict in verdicts if verdict is YES} & self._exports
            if fitting and (_module(other) == _module(type_) or self._is_specific(run.queries)):
                return NearMiss(
                    f"its query fits them, but they are of the type {other}",
                    f"Collect {other} instead of {type_} at {at}.",
                    edits=(at,),
                    exports=fitting,
                )
        return None

    def _is_specific(self, queries: Queries) -> bool:
        """Return whether the queries fit no export, of any type, that some node collects."""
        for type_ in self._fleet.exports.types:
            verdicts = self._fleet.collectors.export_index(type_).matching(queries)
            if any(self._fleet.copies.is_received(export) for export, _ in verdicts):
                return False
        return True


def _module(type_: str) -> str:
    """Return the start of a type's name: Nagios for Nagios_host, Haproxy for Haproxy::Peer."""
    return re.split("::|_", type_)[0]


def _group_by_guess(fleet: Fleet, runs: CollectorRuns) -> dict[str, list[CollectorRun]]:
    """Group the empty runs by why they may be meant to be empty. The others are under ""."""
    is_base_profile = bool(runs.served) and _runs_on_all_exporters(fleet, runs)

    def guess(run: CollectorRun) -> str:
        instance = run.collected_at.container if run.collector.container.kind == "define" else None
        if instance and _PROXY_LISTENER.search(instance.title.lower()):
            return _IS_A_LISTENER
        if _is_optional(run.collector.query):
            return _IS_OPTIONAL
        asked = [test.value for test in comparisons(AnyOf(run.queries))]
        if runs.served and _has_own_name(run.node, asked):
            return _IS_FOR_ITSELF
        if is_base_profile and not instance:
            return "the nodes that send to it run it too, as they would a base profile"
        return ""

    return grouped(runs.empty, guess)


def _group_queries_by_guess(
    runs: Runs[QueryRun], written: WrittenValues
) -> dict[str, list[QueryRun]]:
    """Group the empty runs of a query as `_group_by_guess` does those of a collector."""

    def subject_of(run: QueryRun) -> object:
        select = run.answer.select
        assert select
        return select.entity, select.allowed_values("type"), *select.classes_asked_for

    containers = {run.collected_at.container for run in runs.served}
    subjects = {subject_of(run) for run in runs.served}
    is_expected = written.is_tested_for_empty(runs.empty[0])

    def guess(run: QueryRun) -> str:
        assert run.answer.select
        asked = [test.value for test in run.answer.select.required if isinstance(test, FieldTest)]
        if run.collected_at.container not in containers:
            return "only other instances get rows, and each instance has a query of its own"
        if subject_of(run) not in subjects:
            return "the nodes that get rows ask for another class or type"
        if any(_OPTIONAL.search(str(value).lower()) for value in asked):
            return _IS_OPTIONAL
        if _has_own_name(run.node, asked):
            return _IS_FOR_ITSELF
        return "the code provides for an empty answer" if is_expected else ""

    return grouped(runs.empty, guess)


def _runs_on_all_exporters(fleet: Fleet, runs: CollectorRuns) -> bool:
    """Return whether the exporters run the collector too, though another class of theirs exports.

    Where one class both exports and collects, its nodes are peers, and each expects the others.
    """
    first, exporters = runs.empty[0], set()
    for family in runs.families:
        if family.declared_in == first.collected_at.code_name:
            return False
        for export in fleet.exports.of_family(family):
            if export.active and export.node.environment == first.node.environment:
                exporters.add(export.node)
    return bool(exporters) and exporters <= {run.node for run in runs.empty + runs.served}


def _is_optional(query: Query) -> bool:
    """Return whether the code asks only for values with a word such as "extra" written in them."""
    if isinstance(query, Comparison):
        pieces = query.value.pieces if isinstance(query.value, Unknown) else [str(query.value)]
        return query.operator == "==" and bool(_OPTIONAL.search(" ".join(pieces).lower()))
    if isinstance(query, Perhaps):
        return _is_optional(query.query)
    parts = [_is_optional(part) for part in query.parts]
    return any(parts) if isinstance(query, AllOf) else all(parts)


def _has_own_name(node: Node, values: Iterable[object]) -> bool:
    name = re.compile(rf"(?<![a-z0-9]){re.escape(host_name(node.name))}(?![a-z0-9])")
    return any(name.search(str(value).lower()) for value in values)


def _describe_runs(runs: Runs[Run], message: str) -> Occurrence:
    """Return what the warnings of a collector and of a query have in common."""
    at, where = runs.empty[0].collected_at, _describe_where(runs.empty)
    by_node = sorted(runs.empty, key=lambda run: run.node)
    rows = [Flow(receiver=run.node, collected_at=run.collected_at) for run in by_node]
    what = "rows" if at.via == "query" else "exports"
    evidence = f"it takes nothing {where}, but does take {what} {_describe_where(runs.served)}"
    return Occurrence(
        severity="warning",
        message=message,
        fix=f"Correct the value that {at.location} is given on these nodes: it works elsewhere.",
        edits=(End.COLLECTOR,),
        rows=Flows.of(rows).each_once(),
        collecting=at.code_name,
        evidence=(evidence,) if runs.served else (),
    )


def _describe_query(runs: Runs[QueryRun]) -> Occurrence:
    first, returned = runs.empty[0], set[Export]()
    for answer in {run.answer for run in runs.served}:
        returned.update(answer.exports)
    return replace(
        _describe_runs(runs, f"A query in {first.collected_at.code_name} returns nothing"),
        subject=f"query {first.collected_at.collector}",  # A class may send several.
        values=(f"{first.node.name} asks for {first.answer.text}",),
        related=first.wrappers,
        concerns=frozenset(returned),
    )


def _describe(fleet: Fleet, runs: CollectorRuns, miss: NearMiss | None) -> Occurrence:
    """Return the warning for a collector. With no served run and no miss, its runs are pools."""
    first = runs.empty[0]
    type_, at = first.collector.type, first.collected_at
    occurrence = _describe_runs(runs, f"A collector of {type_} in {at.code_name} takes nothing")
    evidence, values = list(occurrence.evidence), list(miss.values if miss else ())
    if runs.served or not miss:
        values.append(f"{first.node.name} asks for {first.resolved.text}")
    # If the collector works on other nodes, a missed export may be a mistake of its own.
    is_explained = miss and (miss.is_certain or not runs.served)
    if miss and is_explained:
        explained = frozenset(miss.exports)
        occurrence = replace(occurrence, fix=miss.fix, edits=miss.edits, explains=explained)
    elif not runs.served:
        where = _describe_where(runs.empty)
        evidence.append(f"it collects the members of a pool, and takes none {where}")
        fix = f"Export a member for each pool that {at.location} collects for."
        occurrence = replace(occurrence, fix=fix)

    concerns = set(miss.exports if miss else ())
    if concerns:
        number = count(len(concerns), "export")
        evidence.append(f"nobody takes {number} that it nearly matches, such as {min(concerns)}")
    else:
        for family in runs.families:
            concerns.update(fleet.exports.of_family(family))
    evidence.append(miss.why if miss else _describe_missing_export(first))
    return replace(
        occurrence,
        type=type_,
        evidence=tuple(evidence),
        values=tuple(values),
        related=miss.related if miss else (),
        concerns=frozenset(concerns),
    )


def _describe_where(runs: list[Run]) -> str:
    """Return "on lb1, lb2", or for code in a define "for shop, blog on lb1"."""
    nodes = f"on {some(certnames(run.node for run in runs))}"
    titles = set()
    for run in runs:
        container = run.collected_at.container
        if container and container.type not in SCAFFOLDING:
            titles.add(container.title)
    return f"for {some(sorted(titles))} {nodes}" if titles else nodes


def _describe_missing_export(run: CollectorRun) -> str:
    if unknown := sorted(unknown_fields(run.queries)):
        return f"the {some(unknown)} that it asks for is not in the manifests; look in Hiera"
    fields = dict.fromkeys(test.field for test in comparisons(AnyOf(run.queries)))
    return f"no other node exports one with that {' and '.join(fields) or 'type'}"


def _consequences(occurrence: Occurrence) -> Consequences:
    missed = set(occurrence.explains)
    is_virtual = occurrence.subject == VIRTUAL
    return Consequences(uncollected=missed, with_virtual_collector=missed if is_virtual else set())


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the nodes that fail to compile, or of which a graver finding says the same."""
    rows = occurrence.rows.unless(
        receiver=lambda node: (
            (occurrence.type, node) in known.lacking_exports or node in known.failing
        )
    )
    places = rows.collected_at.mapped(lambda at: at.collector_at)
    return rows.where_pair(places, lambda at, node: (at, node) not in known.broken_queries)


CHECK = Check(
    find,
    requires_manifests=True,
    compares_answers=True,
    explains=_consequences,
    unexplained=_unexplained_rows,
    cured_by_a_value=True,
    still_empty=find_all_empty,
)
