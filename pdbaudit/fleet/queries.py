"""Works out which queries each node sends to PuppetDB, and the flows that their answers make.

If pdbaudit compiled a node itself, with --compile or `preview`, its queries were recorded. For any
other node, each call of `puppetdb_query` in the manifests is evaluated with the node's facts. That
cannot follow a query into a function or a template, and those queries are called unseen.

`StoredRows` answers the queries from the stored catalogs. A row of an answer that is about another
node is a flow from that node. So that flows need only one kind of origin, a row that is no exported
resource, such as a node's facts, is held as a `NodeRow`, which is a subclass of `Export`.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, YES, Verdict
from pdbaudit.fleet.catalogs import Node, Question, certnames
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import Export, Family, NodeRow
from pdbaudit.fleet.flows import CollectedAt, Copy, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.pql_rows import StoredRows, returned_values
from pdbaudit.manifests import Collector
from pdbaudit.manifests.collectors import queries_sent
from pdbaudit.puppet.pql_answering import Row
from pdbaudit.puppet.pql_checking import parse_query
from pdbaudit.puppet.pql_syntax import (
    QueryError,
    RejectedQueryError,
    Select,
    UnanswerableQueryError,
)
from pdbaudit.puppet.resources import Ref
from pdbaudit.puppet.values import Value, as_puppet_code, is_array


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class ReturnedRow(Copy):
    """What a query returns of a `NodeRow`. Its parameters are the values in the answer."""

    classes: tuple[str, ...]  # those that the query asks for, and the row's node has


@dataclass(eq=False)
class QueryAnswer:
    """What one query returns, whichever node sends it."""

    text: str
    select: Select | None = None  # the parsed query, or None if it cannot be parsed
    # The origin of each row that it returns: an export, or a NodeRow.
    exports: list[Export] = field(default_factory=list)
    # Parallel to `exports`: the values that are returned of a NodeRow, and None for an export.
    returned: list[ReturnedRow | None] = field(default_factory=list)
    possible: list[Export] = field(default_factory=list)  # the origins of rows that it may return
    refusal: str = ""  # why pdbaudit cannot give the whole answer; "" if it can
    is_rejected: bool = False  # PuppetDB itself answers with an error, which `refusal` then holds
    knows_exports: bool = True  # it is known which exports it returns, even if there is a `refusal`

    @property
    def is_empty(self) -> bool:
        """True if the query surely returns no row. A count always has one."""
        return not (self.exports or self.refusal or (self.select and self.select.only_counts))


@dataclass(frozen=True, eq=False, slots=True)
class QueryRun:
    """A query that is sent, or may be, from one class or define instance on one node."""

    call: Collector | None  # None: the manifests show no `puppetdb_query` at its place
    node: Node
    collected_at: CollectedAt
    answer: QueryAnswer
    is_certain: bool = True  # False: the call is under a condition that could not be decided
    wrappers: tuple[Location, ...] = ()  # the functions and templates that it went through


class QueryIndex:
    """The runs of every query. They are worked out when first asked for."""

    def __init__(self, collectors: CollectorIndex, rows: StoredRows) -> None:
        self._collectors, self._calls = collectors, collectors.manifests.query_calls
        self._exports, self._instances = collectors.exports, collectors.instances
        self._locate = collectors.locate
        self.rows = rows
        self._answers: dict[str, QueryAnswer] = {}  # by query, since many nodes send the same one
        self._node_rows: dict[tuple[Node, Ref], NodeRow] = {}
        self._families: dict[str, Family] = {}
        self._returned: dict[object, ReturnedRow] = {}
        self._unseen_readers = cache(self._find_unseen_readers)

    # Who asks what, and where.

    @cached_property
    def runs(self) -> list[QueryRun]:
        runs = list(self._recorded_runs())
        # A compile that stopped early has recorded only some instances of a define.
        recorded = {(run.node, run.call, run.collected_at.container) for run in runs}
        for call in self._calls:
            for run in self._runs_of(call):
                if (run.node, call, run.collected_at.container) not in recorded:
                    runs.append(run)
        return _tell_apart(runs)

    def _recorded_runs(self) -> Iterator[QueryRun]:
        calls = {call.at: call for call in self._calls}
        # Many nodes ask the same question, and share all of its run but the node.
        alike: dict[tuple[Question, str | None], QueryRun] = {}
        for node, recording in self._collectors.recordings.items():
            for question in recording.questions:
                if question.via != "query":
                    continue
                key = question, node.environment
                if key not in alike:
                    at = self._collectors.place_of(*key)
                    if call := calls.get(at.collector_at):
                        at = at._replace(collector=call.text, location=self._locate.collector(call))
                    answer = self._answer_once(json.loads(question.asks), "")
                    wrappers = tuple(self._locate.line(*w, key[1]) for w in question.wrappers)
                    alike[key] = QueryRun(call, node, at, answer, wrappers=wrappers)
                yield replace(alike[key], node=node)

    def _runs_of(self, call: Collector) -> Iterator[QueryRun]:
        """Yield the runs that the manifest reader works out, on the nodes that need it."""
        for node, container, scope in self._collectors.scopes(call, self._collectors.unrecorded):
            collected_at = self._collectors.place_in(container, call)
            for query, is_sent in queries_sent(call, scope):
                answer = self._answer_once(query, call.inputs.literal_text)
                yield QueryRun(call, node, collected_at, answer, is_sent is YES)

    # What comes back.

    def _answer_once(self, query: Value, code: str) -> QueryAnswer:
        """Return a query's answer. If it cannot be parsed, `code` may name the types it is for."""
        key = repr((query, code))
        if key not in self._answers:
            text = as_puppet_code(query) if is_array(query) else str(query)
            answer = self._answers[key] = QueryAnswer(text)
            try:
                answer.select = parse_query(query)
                self._fill(answer, answer.select)
            except QueryError as error:
                answer.refusal, answer.knows_exports = str(error), False
                answer.is_rejected = isinstance(error, RejectedQueryError)
                answer.possible = self._exports_named(answer.select, code)
        return self._answers[key]

    def _find_rows(self, answer: QueryAnswer, select: Select) -> list[tuple[Row, Verdict]]:
        """Return a query's rows, sure or not, and note in `answer` what is not known of them.

        Raise QueryError if it cannot even be told which exports pass the filter.
        """
        exported = self.rows.exported(select)
        answer.knows_exports = all(verdict is YES for _, verdict in exported)
        try:
            if select.is_paged:
                return self.rows.on_page(select)
            return [*exported, *self.rows.not_exported(select)]
        except UnanswerableQueryError as error:
            answer.refusal = str(error)
        if select.is_paged and exported:
            answer.knows_exports = False  # Any of them may be on the page.
            return [(row, MAYBE) for row, _ in exported]
        return exported

    def _fill(self, answer: QueryAnswer, select: Select) -> None:
        """Add a query's rows to its answer."""
        rows = [] if select.only_counts else self._find_rows(answer, select)
        # The rows of several facts of one node are one flow.
        values: dict[Export, dict[str, Value]] = defaultdict(dict)
        for row, verdict in rows:
            export = row["source"] if row.get("exported") else self._node_row_of(row)
            if verdict is MAYBE:
                answer.possible.append(export)
                answer.refusal = answer.refusal or "tests what the audit does not know"
            else:
                values[export] |= {} if row.get("exported") else returned_values(select, row)
        classes = select.classes_asked_for
        answer.exports = list(values)
        answer.returned = [self._returned_row(e, values[e], classes) for e in answer.exports]

    def _exports_named(self, select: Select | None, code: str) -> list[Export]:
        """Return the exports of the types that a query or its code names, or all that may pass."""
        in_query = select.allowed_values("type") if select else None
        exports: list[Export] = []
        for type_ in in_query or [name for name in self._exports.types if name in code]:
            exports += self._exports.of_type(str(type_))
        if select and not exports:
            exports += self.rows.candidate_exports(select)
        return exports

    def _node_row_of(self, row: Row) -> NodeRow:
        node = row["node"]
        return self.node_row(node, row["source"].ref if "source" in row else Ref("Node", node.name))

    def node_row(self, node: Node, ref: Ref) -> NodeRow:
        """Return the one object that stands for a node's resource, or for `Node[certname]`."""
        if (node, ref) not in self._node_rows:
            position = len(self._exports) + len(self._node_rows)
            nowhere = Location("", None)
            if ref.type not in self._families:
                # This family has no declaration, and its empty range only sorts it last.
                self._families[ref.type] = Family(ref.type, "", "", nowhere, range(position, 0))
            self._node_rows[node, ref] = NodeRow(
                *(ref.type, ref.title, {}),
                node=node,
                tags=frozenset(),
                containers=(),
                expanded=False,
                location=nowhere,
                family=self._families[ref.type],
                position=position,
            )
        return self._node_rows[node, ref]

    def _returned_row(
        self, export: Export, values: dict[str, Value], classes: Sequence[str]
    ) -> ReturnedRow | None:
        if not isinstance(export, NodeRow):
            return None
        held = tuple(name for name in classes if export.node in self._instances.of(name))
        # Where each node sends a query of its own, they all share these objects.
        key = export, held, repr(values)
        if key not in self._returned:
            self._returned[key] = ReturnedRow(export.type, export.title, values, classes=held)
        return self._returned[key]

    # The flows.

    @cached_property
    def flows(self) -> Flows:
        """The flows of what other nodes' queries surely return."""
        certain = [run for run in self.runs if run.is_certain]
        by_answer = grouped(certain, lambda run: (run.collected_at, run.answer))
        parts = []
        for (collected_at, answer), runs in by_answer.items():
            nodes = list(dict.fromkeys(run.node for run in runs))
            part = Flows.between(answer.exports, nodes)
            # `returned` is parallel to `exports`, so the same positions pick from both.
            returned = Column[Copy](answer.returned, part.export.codes)
            place = Column.repeated(collected_at, len(part))
            parts.append(replace(part, copy=returned, collected_at=place))
        return Flows.joined(parts).between_nodes().in_order()

    @cached_property
    def node_rows(self) -> list[NodeRow]:
        """All that the flows carry besides exports."""
        return [export for export in self.flows.exports if isinstance(export, NodeRow)]

    @cached_property
    def reader_counts(self) -> Counter[Export]:
        """How many other nodes surely read each export."""
        return self.flows.each_once().export.counts()

    def is_read(self, export: Export) -> bool:
        """Return whether some query returns this export, or may, even an unseen one."""
        return self.is_in_an_answer(export) or bool(self.unseen_readers(export))

    def is_in_an_answer(self, export: Export) -> bool:
        """Return whether some run's query returns, counts or chooses by this export, or may."""
        return export in self._node_sets_by_export or export in self._consulted

    @cached_property
    def _consulted(self) -> set[Export]:
        """The exports that a query counts, or by which a subquery chooses other rows."""
        selects: set[Select] = set()
        for answer in {run.answer for run in self.runs}:
            if select := answer.select:
                selects.update(select.subqueries, [select] if select.only_counts else [])
        exports: set[Export] = set()
        for select in selects:
            try:
                exports.update(row["source"] for row, _ in self.rows.exported(select))
            except QueryError:
                exports.update(self.rows.candidate_exports(select))
        return exports

    def unseen_readers(self, export: Export) -> Mapping[Node, str]:
        """Return the nodes that may read an export with an unseen query, each with its line."""
        return self._unseen_readers("" if isinstance(export, NodeRow) else export.type.lower())

    def _find_unseen_readers(self, type_: str) -> dict[Node, str]:
        readers: dict[Node, str] = {}
        for query in self._collectors.manifests.unseen_queries:
            uses = [u for u in query.uses if not type_ or u.types is None or type_ in u.types]
            for code_name in {use.code_name for use in uses}:
                for node in self._instances.of(code_name) if code_name else self._collectors.nodes:
                    is_unseen = node.audited and node not in self._collectors.compiled
                    if is_unseen and query.environment in (None, node.environment):
                        readers.setdefault(node, query.at)
        return readers

    def nodes_that_may_read(self, export: Export) -> set[Node]:
        """Return the nodes whose queries return an export, or may. Its own node can be one."""
        nodes: set[Node] = set()
        for node_set in self._node_sets_by_export.get(export, ()):
            nodes |= node_set
        if isinstance(export, NodeRow):
            nodes |= self._with_unknown_answers
        return nodes

    @cached_property
    def _with_unknown_answers(self) -> set[Node]:
        return {run.node for run in self.runs if run.answer.refusal}

    @cached_property
    def _node_sets_by_export(self) -> Mapping[Export, list[set[Node]]]:
        # The exports of one answer share one set of nodes, to save memory.
        node_sets = defaultdict(list)
        for answer, runs in grouped(self.runs, lambda run: run.answer).items():
            nodes = {run.node for run in runs}
            for export in (*answer.exports, *answer.possible):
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


def _tell_apart(runs: list[QueryRun]) -> list[QueryRun]:
    """Note the query of each run whose code sends several on one node, as in a loop."""
    texts = defaultdict(set)
    for run in runs:
        texts[run.node, run.collected_at.container, run.collected_at.collector].add(run.answer.text)
    told_apart = []
    for run in runs:
        at = run.collected_at
        if len(texts[run.node, at.container, at.collector]) > 1:
            run = replace(run, collected_at=at._replace(query=run.answer.text))
        told_apart.append(run)
    return told_apart
