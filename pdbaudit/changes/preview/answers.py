"""What PuppetDB would tell a compiler, if it held this fleet."""

import threading
from collections.abc import Iterator, Set
from functools import cache
from typing import Any, NamedTuple

import msgspec

from pdbaudit.common.verdict import YES
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query, compile_error
from pdbaudit.puppet.pql_ast import COLUMNS, parse_query
from pdbaudit.puppet.pql_results import results
from pdbaudit.puppet.pql_syntax import RejectedQueryError, Select, UnanswerableQueryError
from pdbaudit.puppet.pql_values import as_stored
from pdbaudit.sources.compiler.worker import Answer, Compiled


class Answers:
    """The fleet must have been read whole. Safe to share between threads."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self._lock = fleet, threading.Lock()
        parts = fleet.catalogs, fleet.exports, fleet.declared, fleet.copies, fleet.collectors
        self._rows = StoredRows(*parts, read_whole=True)
        self._exports = cache(self._find_exports)
        self._queried = cache(self._answer_query)
        self.selected = cache(self._answer_select)

    def answer(self, certname: str, question: bytes, withheld: Set[str] = frozenset()) -> Answer:
        word, _, content = question.partition(b" ")
        if word == b"column":
            return _answer_missing_column(*msgspec.json.decode(content))
        with self._lock:
            if word == b"query":
                return self._queried(content)
            found = self._exports(content)
        if isinstance(found, Answer):
            return found
        rows = []
        for export, row in found:
            if export.node.name != certname and export.node.name not in withheld:
                rows.append(row)
        return Answer(b'{"rows":[%b]}' % b",".join(rows))

    def would_surprise(self, certname: str, compiled: Compiled) -> bool:
        """Whether an answer that the compile got is no longer the answer."""
        for question, digest in compiled.asked.items():
            if self.answer(certname, question).digest != digest:
                return True
        return False

    def offered(self, compiled: Compiled) -> Iterator[Export]:
        """What the compile's collectors asked for."""
        for word, _, content in (question.partition(b" ") for question in compiled.asked):
            if word == b"search" and isinstance(found := self._exports(content), list):
                yield from (export for export, _ in found)

    def _find_exports(self, content: bytes) -> list[tuple[Export, bytes]] | Answer:
        type_, condition = msgspec.json.decode(content)
        query = _query(condition)
        if error := compile_error(query):
            return _error(error)
        found = []
        for export, verdict in self.fleet.collectors.export_index(type_).matching((query,)):
            if export.active and verdict is not YES:
                return _refusal(f"it is unknown what a collector of {type_} takes")
            if export.active:
                row = export.node.name, export.title, as_stored(export.parameters)
                found.append((export, msgspec.json.encode(row)))
        return sorted(found, key=lambda each: each[1])

    def _answer_query(self, content: bytes) -> Answer:
        try:
            return self.selected(parse_query(msgspec.json.decode(content)))
        except RejectedQueryError as error:
            return _error(f"PuppetDB refuses the query, which {error}")
        except UnanswerableQueryError as error:
            return _refusal(f"its puppetdb_query {error}")

    def _answer_select(self, select: Select) -> Answer:
        try:
            rows = results(select, self._rows.passing(select))
        except UnanswerableQueryError as error:
            return _refusal(f"its puppetdb_query {error}")
        return Answer(msgspec.json.encode({"rows": rows}))


class Withholding(NamedTuple):
    """The same answers, but that collectors get nothing from the `exporters`."""

    answers: Answers
    exporters: frozenset[str]

    def answer(self, certname: str, question: bytes) -> Answer:
        return self.answers.answer(certname, question, self.exporters)


def _answer_missing_column(query: Any, column: str) -> Answer:
    """The code has looked for a column that a row lacks. Refuse if PuppetDB's row would have it."""
    select = parse_query(query)
    if not (select.fields or select.functions) and column in COLUMNS[select.entity]:
        return _refusal(f"it uses the {column} of a puppetdb_query's row, which is not read")
    return Answer(b'{"rows":[]}')


def _query(condition: list[Any] | None) -> Query:
    if not condition:
        return AllOf()
    left, operator, right = condition
    if operator in ("and", "or"):
        return (AllOf if operator == "and" else AnyOf)((_query(left), _query(right)))
    return Comparison(left, operator, _hashable(right))


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _error(message: str) -> Answer:
    return Answer(msgspec.json.encode({"error": message}))


def _refusal(why: str) -> Answer:
    return _error(why)._replace(refusal=why)
