"""Stands in for PuppetDB while Puppet compiles: it answers from a fleet that is in memory.

The Ruby worker asks each question as a word, a space and JSON:

- `collector`: a type and a condition. The answer has the other nodes' matching exports.
- `query`: a query in PQL or as an AST. The answer has its rows.
- `column`: a query, and a column that the code looked for in its rows and did not find.

Where PuppetDB's real answer is not known, the answer is a refusal, and the node is not checked.
"""

import threading
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec

from pdbaudit.common.verdict import YES
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.puppet.matching import compile_error, parse_search
from pdbaudit.puppet.pql import quote_query
from pdbaudit.puppet.pql_answering import build_answer, in_postgres_order
from pdbaudit.puppet.pql_checking import COLUMNS, parse_query
from pdbaudit.puppet.pql_syntax import (
    FieldTest,
    Joined,
    RejectedQueryError,
    Select,
    UnanswerableQueryError,
)
from pdbaudit.sources.compiler.worker import Answer, Compiled

NO_ROWS = Answer(b'{"rows":[]}')
# Each node may send a query of its own that returns the whole fleet.
_MOST_BYTES_KEPT = 100 << 20


class Answers:
    """The answers of one fleet, which must have been read whole. Threads may share it."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self._lock = fleet, threading.Lock()
        parts = fleet.catalogs, fleet.declared, fleet.copies, fleet.collectors
        self._rows = StoredRows(*parts, read_whole=True)
        # Many nodes ask the same questions.
        self._search = cache(self._find_exports)
        self._kept: dict[bytes, Answer] = {}  # by query, the longest unused first
        self._bytes_kept = 0

    def answer(self, certname: str, question: bytes, withheld: Set[str] = frozenset()) -> Answer:
        """Answer a node's question. Its collectors get nothing from the `withheld` nodes."""
        kind, _, content = question.partition(b" ")
        if kind == b"column":
            return _answer_missing_column(*msgspec.json.decode(content))
        with self._lock:
            if kind == b"query":
                return self._answer_query_once(content)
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
        for question, digest in compiled.asked.items():
            if self.answer(certname, question).digest != digest:
                return True
        return False

    def exports_asked_for(self, compiled: Compiled) -> Iterator[Export]:
        """Yield the exports that match a compile's collectors."""
        for question in compiled.asked:
            kind, _, content = question.partition(b" ")
            matches = self._search(content) if kind == b"collector" else []
            if not isinstance(matches, Answer):
                yield from (export for export, _ in matches)

    def any_row(self, query: bytes) -> Answer:
        """Return an answer with one row of the kind that a query asks for, whatever its filter."""
        select = parse_query(msgspec.json.decode(query))
        of_its_kind = []
        for test in select.required:
            if isinstance(test, FieldTest) and test.field in ("type", "name"):
                of_its_kind.append(test)
        # Every catalog has a Stage.
        of_any_kind = [FieldTest("type", "=", "Stage")] if select.entity == "resources" else []
        for tests in (of_its_kind or of_any_kind, of_any_kind):
            wider = replace(select, filter=Joined("and", tuple(tests)), limit=None, offset=0)
            try:
                with self._lock:
                    rows = build_answer(wider, self._rows.passing(wider)[:1])
            except UnanswerableQueryError:
                continue
            if rows:
                return Answer(msgspec.json.encode({"rows": rows}))
        return NO_ROWS

    def _find_exports(self, content: bytes) -> list[tuple[Export, bytes]] | Answer:
        """Return a collector's exports, each with its row as JSON; or else an error or refusal."""
        type_, query = parse_search(content)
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

    def _answer_query_once(self, query: bytes) -> Answer:
        answer = self._kept.pop(query, None)
        if answer is None:
            answer = self._answer_query(query)
            self._bytes_kept += len(answer.line)
        while self._kept and self._bytes_kept > _MOST_BYTES_KEPT:
            self._bytes_kept -= len(self._kept.pop(next(iter(self._kept))).line)
        self._kept[query] = answer
        return answer

    def _answer_query(self, query: bytes) -> Answer:
        try:
            return self.selected(parse_query(msgspec.json.decode(query)))
        except RejectedQueryError as error:
            return _error(f"PuppetDB refuses the query, which {error}")
        except UnanswerableQueryError as error:
            return _refusal(f"its query {error}: {quote_query(query)}")

    def selected(self, select: Select) -> Answer:
        """Return the answer to a parsed query. Raise UnanswerableQueryError if it is not known."""
        rows = build_answer(select, self._rows.passing(select))
        return Answer(msgspec.json.encode({"rows": rows}))


def _answer_missing_column(query: Any, column: str) -> Answer:
    """Refuse if PuppetDB's row would have the column that ours lacks, and else let it pass."""
    select = parse_query(query)
    if not (select.fields or select.functions) and column in COLUMNS[select.entity]:
        quoted = quote_query(msgspec.json.encode(query))
        return _refusal(f"it uses the {column} of a query's row, which is not read: {quoted}")
    return NO_ROWS


def _error(message: str) -> Answer:
    return Answer(msgspec.json.encode({"error": message}))


def _refusal(why: str) -> Answer:
    return _error(why)._replace(refusal=why)
