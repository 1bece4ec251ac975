"""Stands in for PuppetDB while Puppet compiles: it answers from a fleet that is in memory.

The Ruby worker asks each question as a word, a space and JSON:

- `search`: a collector's type and condition. The answer has the other nodes' matching exports.
- `query`: a `puppetdb_query`. The answer has its rows.
- `column`: a query, and a column that the code looked for in its rows and did not find.

Where PuppetDB's real answer is not known, the answer is a refusal, and the node is not checked.
"""

import threading
from collections.abc import Iterator, Set
from functools import cache
from typing import Any

import msgspec

from pdbaudit.common.verdict import YES
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query, compile_error
from pdbaudit.puppet.pql_answering import build_answer, in_postgres_order
from pdbaudit.puppet.pql_checking import COLUMNS, parse_query
from pdbaudit.puppet.pql_syntax import RejectedQueryError, Select, UnanswerableQueryError
from pdbaudit.sources.compiler.worker import Answer, Compiled


class Answers:
    """The answers of one fleet, which must have been read whole. Threads may share it."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self._lock = fleet, threading.Lock()
        parts = fleet.catalogs, fleet.exports, fleet.declared, fleet.copies, fleet.collectors
        self._rows = StoredRows(*parts, read_whole=True)
        # Many nodes ask the same questions.
        self._search = cache(self._find_exports)
        self._query = cache(self._answer_query)
        self.selected = cache(self._answer_select)

    def answer(self, certname: str, question: bytes, withheld: Set[str] = frozenset()) -> Answer:
        """Answer a node's question. Its collectors get nothing from the `withheld` nodes."""
        kind, _, content = question.partition(b" ")
        if kind == b"column":
            return _answer_missing_column(*msgspec.json.decode(content))
        with self._lock:
            if kind == b"query":
                return self._query(content)
            matches = self._search(content)
        if isinstance(matches, Answer):
            return matches
        rows = []
        for export, row in matches:
            if export.node.name != certname and export.node.name not in withheld:
                rows.append(row)
        return Answer(b'{"rows":[%b]}' % b",".join(rows))

    def differ_from_those_of(self, certname: str, compiled: Compiled) -> bool:
        """Tell whether any question that a compile asked now has another answer."""
        now = {question: hash(self.answer(certname, question).line) for question in compiled.asked}
        return now != compiled.asked

    def exports_asked_for(self, compiled: Compiled) -> Iterator[Export]:
        """Yield the exports that match a compile's collectors."""
        for question in compiled.asked:
            kind, _, content = question.partition(b" ")
            matches = self._search(content) if kind == b"search" else []
            if not isinstance(matches, Answer):
                yield from (export for export, _ in matches)

    def _find_exports(self, content: bytes) -> list[tuple[Export, bytes]] | Answer:
        """Return a collector's exports, each with its row as JSON; or else an error or refusal."""
        type_, condition = msgspec.json.decode(content)
        query = _parse_condition(condition)
        if error := compile_error(query):
            return _error(error)
        matches = []
        for export, verdict in self.fleet.collectors.export_index(type_).matching((query,)):
            if not export.active:
                continue
            if verdict is not YES:
                return _refusal(f"it is unknown what a collector of {type_} takes")
            row = export.node.name, export.title, in_postgres_order(export.parameters)
            matches.append((export, msgspec.json.encode(row)))
        return sorted(matches, key=lambda match: match[1])

    def _answer_query(self, content: bytes) -> Answer:
        try:
            return self.selected(parse_query(msgspec.json.decode(content)))
        except RejectedQueryError as error:
            return _error(f"PuppetDB refuses the query, which {error}")
        except UnanswerableQueryError as error:
            return _refusal(f"its puppetdb_query {error}")

    def _answer_select(self, select: Select) -> Answer:
        try:
            rows = build_answer(select, self._rows.passing(select))
        except UnanswerableQueryError as error:
            return _refusal(f"its puppetdb_query {error}")
        return Answer(msgspec.json.encode({"rows": rows}))


def _answer_missing_column(query: Any, column: str) -> Answer:
    """Refuse if PuppetDB's row would have the column that ours lacks, and else let it pass."""
    select = parse_query(query)
    if not (select.fields or select.functions) and column in COLUMNS[select.entity]:
        return _refusal(f"it uses the {column} of a puppetdb_query's row, which is not read")
    return Answer(b'{"rows":[]}')


def _parse_condition(condition: list[Any] | None) -> Query:
    """Return the query for a collector's condition, which Puppet has as [left, operator, right]."""
    if not condition:
        return AllOf()
    left, operator, right = condition
    if operator == "and":
        return AllOf((_parse_condition(left), _parse_condition(right)))
    if operator == "or":
        return AnyOf((_parse_condition(left), _parse_condition(right)))
    return Comparison(left, operator, _hashable(right))


def _hashable(value: Any) -> Any:
    return tuple(_hashable(item) for item in value) if isinstance(value, list) else value


def _error(message: str) -> Answer:
    return Answer(msgspec.json.encode({"error": message}))


def _refusal(why: str) -> Answer:
    return _error(why)._replace(refusal=why)
