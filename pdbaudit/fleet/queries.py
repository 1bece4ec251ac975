"""The manifests' `puppetdb_query` calls as they run on the fleet's nodes, and what they return."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import CollectedAt, Export, Exports
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location, Locator
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.manifests import Collector
from pdbaudit.manifests.resolution import queries_sent
from pdbaudit.puppet.pql_ast import parse_query
from pdbaudit.puppet.pql_syntax import QueryError, RejectedQueryError, Select
from pdbaudit.puppet.values import Value, is_array, shown


@dataclass(frozen=True, eq=False)
class QueryAnswer:
    """What one query returns, whichever node sends it."""

    text: str
    select: Select | None
    exports: Mapping[Export, Verdict] = field(default_factory=dict)
    refusal: str = ""  # why that is not known in full
    is_rejected: bool = False  # PuppetDB answers it with an error, for that reason


@dataclass(frozen=True, eq=False)
class QueryRun:
    """A query that a call in one container on one node sends, or may."""

    call: Collector
    node: Node
    collected_at: CollectedAt
    answer: QueryAnswer
    is_certain: bool


class QueryIndex:
    def __init__(
        self, collectors: CollectorIndex, exports: Exports, rows: StoredRows, locate: Locator
    ) -> None:
        self._collectors, self._exports, self._locate = collectors, exports, locate
        self.rows = rows
        self._answers: dict[str, QueryAnswer] = {}
        self.runs_of = cache(lambda reader: list(self._find_reads(reader)))

    @cached_property
    def runs(self) -> list[QueryRun]:
        found = []
        for reader in self._collectors.manifests.readers:
            found += self.runs_of(reader)
        return found

    def _find_reads(self, reader: Collector) -> Iterator[QueryRun]:
        location = self._locate.collector(reader)
        for node, container, scope in self._collectors.scopes(reader):
            site = CollectedAt(container, reader.text, reader.at, location, reader.via)
            for query, is_sent in queries_sent(reader, scope):
                # By reader too: where the query is unknown, its own text names the types.
                key = f"{query!r} {reader.at}"
                if key not in self._answers:
                    self._answers[key] = self._answer(reader, query)
                yield QueryRun(reader, node, site, self._answers[key], is_sent is YES)

    def _answer(self, reader: Collector, query: Value) -> QueryAnswer:
        select, text = None, shown(query) if is_array(query) else str(query)
        try:
            select = parse_query(query)
            exports = {} if select.summarises else self.rows.exports(select)
        except QueryError as error:
            exports = self._of_named_types(reader, select)
            return QueryAnswer(
                text, select, exports, str(error), isinstance(error, RejectedQueryError)
            )
        if exports and select.is_paged:
            try:
                exports = dict.fromkeys(self.rows.exports_on_page(select), YES)
            except QueryError as error:
                return QueryAnswer(text, select, dict.fromkeys(exports, MAYBE), str(error))
        doubt = "tests what the audit does not know" if MAYBE in exports.values() else ""
        return QueryAnswer(text, select, exports, doubt)

    def _of_named_types(self, reader: Collector, select: Select | None) -> dict[Export, Verdict]:
        """Return the exports that an unanswered query may read: all of the types that it names."""
        types = select.wanted("type") if select else None
        named = [each for each in self._exports.types if each in reader.inputs.literal_text]
        found: dict[Export, Verdict] = {}
        for type_ in types or named:
            found |= dict.fromkeys(self._exports.of_type(str(type_)), MAYBE)
        return found

    @cached_property
    def flows(self) -> Flows:
        """Return what the queries surely return of other nodes' exports."""
        parts: list[Flows] = []
        certain = (read for read in self.runs if read.is_certain)
        for (site, answer), reads in grouped(certain, lambda r: (r.collected_at, r.answer)).items():
            exports = [export for export, verdict in answer.exports.items() if verdict is YES]
            nodes = list(dict.fromkeys(read.node for read in reads))
            rows = Flows.between(exports, nodes)
            parts.append(replace(rows, collected_at=Column.repeated(site, len(rows))))
        flows = Flows.joined(parts)
        return flows.between_nodes().in_order() if flows else flows

    @cached_property
    def reader_counts(self) -> Counter[Export]:
        """Return on how many other nodes each export is read."""
        return Counter(self.flows.each_once().export.counts() if self.flows else {})

    def unresolved(self, among: Iterable[QueryRun] | None = None) -> Iterator[NotChecked]:
        """Yield a note for each call whose answer is not known in full."""
        refused = (read for read in (self.runs if among is None else among) if read.answer.refusal)
        for at, reads in grouped(refused, lambda read: str(read.collected_at.location)).items():
            reason = f"the puppetdb_query at {at} {reads[0].answer.refusal}"
            nodes = certnames(read.node for read in reads)
            yield NotChecked(
                "unresolved-query", reason, reads[0].collected_at.code_name, nodes=nodes
            )

    def call_in_same_manifest(self, node: Node, resource: Location) -> Location | None:
        """Return where a node sends a query from the manifest that declares a resource."""
        for reader in self._collectors.manifests.readers:
            at = self._locate.collector(reader)
            if at.file == resource.file and next(self._collectors.scopes(reader, [node]), None):
                return at
        return None

    def attributes_tested(self, type_: str) -> set[str]:
        """Return the fields and parameters by which queries choose among the exports of a type."""
        names = set()
        for answer in {read.answer for read in self.runs}:
            if answer.select and type_ in (answer.select.wanted("type") or ()):
                for test in answer.select.tests:
                    names.add(test.field.removeprefix("parameters.").partition(".")[0])
        return names

    def nodes_that_may_read(self, export: Export) -> set[Node]:
        """Return the nodes whose queries return it, or may. Its own can be among them."""
        return set().union(*self._nodes_by_export.get(export, ()))

    def is_read(self, export: Export) -> bool:
        return export in self._nodes_by_export

    @cached_property
    def _nodes_by_export(self) -> Mapping[Export, list[Collection[Node]]]:
        found: dict[Export, list[Collection[Node]]] = defaultdict(list)
        for answer, reads in grouped(self.runs, lambda read: read.answer).items():
            nodes = {read.node for read in reads}
            for export, verdict in answer.exports.items():
                if verdict is not NO:
                    found[export].append(nodes)
        return found
