"""Works out what the manifests' `puppetdb_query` calls return on each node.

A call is evaluated on each node that runs it, as a collector is, and its query is answered from
the stored catalogs by `StoredRows`. Another node's export in the answer is a flow. If a query
cannot be answered, it may return any export of the types that it names.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, YES, Verdict
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import Export, Exports
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.fleet.locations import Location, Locator
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.manifests import Collector
from pdbaudit.manifests.collectors import queries_sent
from pdbaudit.puppet.pql_checking import parse_query
from pdbaudit.puppet.pql_syntax import QueryError, RejectedQueryError, Select
from pdbaudit.puppet.values import Value, as_puppet_code, is_array


@dataclass(frozen=True, eq=False)
class QueryAnswer:
    """The exports that one query returns, whichever node sends it."""

    text: str
    select: Select | None  # the parsed query, or None if it cannot be parsed
    exports: Mapping[Export, Verdict]  # YES or MAYBE
    refusal: str = ""  # why the answer is not known in full; "" if it is
    is_rejected: bool = False  # PuppetDB answers with an error, for the reason in `refusal`


@dataclass(frozen=True, eq=False)
class QueryRun:
    """A query that a call sends, or may send, from one class or define instance on one node."""

    call: Collector  # the manifest reader records a call as it does a collector
    node: Node
    collected_at: CollectedAt
    answer: QueryAnswer
    is_certain: bool  # False: the call is under a condition that could not be decided


class QueryIndex:
    """The runs of every puppetdb_query call. They are worked out when first asked for."""

    def __init__(
        self, collectors: CollectorIndex, exports: Exports, rows: StoredRows, locate: Locator
    ) -> None:
        self._collectors = collectors
        self._calls = collectors.manifests.query_calls
        self._exports = exports
        self._locate = locate
        self.rows = rows
        self.runs_of = cache(self._find_runs)

    @cached_property
    def runs(self) -> list[QueryRun]:
        runs = []
        for call in self._calls:
            runs += self.runs_of(call)
        return runs

    def _find_runs(self, call: Collector) -> list[QueryRun]:
        location = self._locate.collector(call)
        answers: dict[str, QueryAnswer] = {}  # by query, since many nodes send the same one
        runs = []
        for node, container, scope in self._collectors.scopes(call):
            collected_at = CollectedAt(container, call.text, call.at, location, call.via)
            for query, is_sent in queries_sent(call, scope):
                key = repr(query)
                if key not in answers:
                    answers[key] = self._answer(call, query)
                runs.append(QueryRun(call, node, collected_at, answers[key], is_sent is YES))
        return runs

    def _answer(self, call: Collector, query: Value) -> QueryAnswer:
        text = as_puppet_code(query) if is_array(query) else str(query)
        select = None
        try:
            select = parse_query(query)
            exports = {} if select.summarises else self.rows.exports(select)
        except QueryError as error:
            exports = self._exports_of_named_types(call, select)
            is_rejected = isinstance(error, RejectedQueryError)
            return QueryAnswer(text, select, exports, str(error), is_rejected)
        if exports and select.is_paged:
            try:
                exports = dict.fromkeys(self.rows.exports_on_page(select), YES)
            except QueryError as error:
                return QueryAnswer(text, select, dict.fromkeys(exports, MAYBE), str(error))
        refusal = "tests what the audit does not know" if MAYBE in exports.values() else ""
        return QueryAnswer(text, select, exports, refusal)

    def _exports_of_named_types(
        self, call: Collector, select: Select | None
    ) -> dict[Export, Verdict]:
        """Return MAYBE for every export of the types that a query, or else its call, names."""
        types_in_query = select.allowed_values("type") if select else None
        types_in_call = [name for name in self._exports.types if name in call.inputs.literal_text]
        exports: dict[Export, Verdict] = {}
        for type_ in types_in_query or types_in_call:
            exports |= dict.fromkeys(self._exports.of_type(str(type_)), MAYBE)
        return exports

    @cached_property
    def flows(self) -> Flows:
        """The flows of the exports that other nodes' queries surely return."""
        certain = [run for run in self.runs if run.is_certain]
        by_answer = grouped(certain, lambda run: (run.collected_at, run.answer))
        parts = []
        for (collected_at, answer), runs in by_answer.items():
            exports = [export for export, verdict in answer.exports.items() if verdict is YES]
            nodes = list(dict.fromkeys(run.node for run in runs))
            part = Flows.between(exports, nodes)
            parts.append(replace(part, collected_at=Column.repeated(collected_at, len(part))))
        return Flows.joined(parts).between_nodes().in_order()

    @cached_property
    def reader_counts(self) -> Counter[Export]:
        """How many other nodes surely read each export."""
        return self.flows.each_once().export.counts()

    def is_read(self, export: Export) -> bool:
        """Return whether some query returns this export, or may."""
        return export in self._node_sets_by_export

    def nodes_that_may_read(self, export: Export) -> set[Node]:
        """Return the nodes whose queries return an export, or may. Its own node can be one."""
        nodes: set[Node] = set()
        for node_set in self._node_sets_by_export.get(export, ()):
            nodes |= node_set
        return nodes

    @cached_property
    def _node_sets_by_export(self) -> Mapping[Export, list[set[Node]]]:
        # The exports of one answer share one set of nodes, to save memory.
        node_sets = defaultdict(list)
        for answer, runs in grouped(self.runs, lambda run: run.answer).items():
            nodes = {run.node for run in runs}
            for export in answer.exports:
                node_sets[export].append(nodes)
        return node_sets

    def unresolved(self, among: Iterable[QueryRun] | None = None) -> Iterator[NotChecked]:
        """Yield a note for each call whose answer is not known in full, in these runs or in all."""
        unanswered = [run for run in (self.runs if among is None else among) if run.answer.refusal]
        for at, runs in grouped(unanswered, lambda run: str(run.collected_at.location)).items():
            reason = f"the puppetdb_query at {at} {runs[0].answer.refusal}"
            code_name = runs[0].collected_at.code_name
            nodes = certnames(run.node for run in runs)
            yield NotChecked("unresolved-query", reason, code_name, nodes=nodes)

    def call_in_same_manifest(self, node: Node, location: Location) -> Location | None:
        """Return where a node runs a call in the file of `location`, or None if it runs none."""
        for call in self._calls:
            at = self._locate.collector(call)
            if at.file == location.file and next(self._collectors.scopes(call, [node]), None):
                return at
        return None

    def attributes_tested(self, type_: str) -> set[str]:
        """Return the fields and parameters by which queries choose among the exports of a type."""
        names = set()
        for answer in {run.answer for run in self.runs}:
            if answer.select and type_ in (answer.select.allowed_values("type") or ()):
                for test in answer.select.tests:
                    names.add(test.field.removeprefix("parameters.").partition(".")[0])
        return names
