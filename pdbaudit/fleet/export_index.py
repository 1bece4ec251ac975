"""Which exports a query matches, at a cost that grows with the matches and not with the exports."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import CHUNK, Codes, codes, each_once, no_codes
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.matching import AllOf, Comparison, Perhaps, Query, matches

Queries = tuple[Query, ...]  # alternatives
Verdicts = NDArray[np.int8]
Term = tuple[str, type, object]  # an attribute, and a plain value with its type


def match(queries: Queries, export: Export, *, own: bool = False) -> Verdict:
    title, tags, parameters = export.title, export.tags, export.parameters
    return any_of(
        matches(query, title=title, tags=tags, parameters=parameters, own=own) for query in queries
    )


class Matches(NamedTuple):
    positions: Codes  # of the exports that match or may, in order
    verdicts: Verdicts

    def verdicts_on(self, positions: Codes) -> Verdicts:
        if not len(self.positions):
            return np.zeros(len(positions), np.int8)
        nearest = np.searchsorted(self.positions, positions).clip(max=len(self.positions) - 1)
        verdicts: Verdicts = self.verdicts[nearest] * (self.positions[nearest] == positions)
        return verdicts


class ExportIndex:
    """Some exports of one type, matched as PuppetDB does for a node that asks for other nodes'."""

    def __init__(self, exports: Sequence[Export]) -> None:
        self._exports = {export.position: export for export in sorted(exports)}
        self._positions = codes(self._exports)
        self._scanned: dict[Comparison, Matches] = {}
        self.matches = lru_cache(256)(self._matches)

    def matching(self, queries: Queries) -> Iterator[tuple[Export, Verdict]]:
        for position, verdict in zip(*self.matches(queries), strict=True):
            yield self._exports[position], Verdict(verdict)

    def flows_to(self, asking: dict[Node, Queries], verdict: Verdict) -> Flows:
        """The flows to these nodes, from other active ones, on which their queries say this."""
        parts = []
        for queries, nodes in grouped(asking, asking.__getitem__).items():
            found = self.matches(queries)
            taken = found.positions[found.verdicts == verdict].tolist()
            parts.append(Flows.between(list(map(self._exports.__getitem__, taken)), nodes))
        flows = Flows.joined(parts).where(export=lambda export: export.active)
        return flows.between_nodes()

    def unmatched(self, flows: Flows, asked_by: Callable[[Node], Queries]) -> tuple[Flows, Flows]:
        """The flows that their receiver's queries do not match, and those that they may not."""
        verdicts = np.empty(len(flows), np.int8)
        asked = lru_cache(None)(asked_by)
        for start in range(0, len(flows), 4 * CHUNK):
            part = slice(start, start + 4 * CHUNK)
            positions = flows.export[part].numbers(lambda export: export.position)
            for queries, rows in flows.receiver[part].mapped(asked).groups.items():
                verdicts[part][rows] = self.matches(queries or ()).verdicts_on(positions[rows])
        return flows[verdicts == NO], flows[verdicts == MAYBE]

    def narrowest_terms(self, query: Query) -> list[Term] | None:
        """Every export that the query matches has one of these. None if there are no such terms."""
        if isinstance(query, Comparison):
            term = _term(query)
            return [term] if term and query.operator == "==" else None
        if isinstance(query, Perhaps):
            return self.narrowest_terms(query.query)
        choices = [terms for terms in map(self.narrowest_terms, query.parts) if terms is not None]
        if isinstance(query, AllOf):
            return min(choices, key=self._frequency, default=None)
        return list(chain(*choices)) if len(choices) == len(query.parts) else None

    def _frequency(self, terms: list[Term]) -> int:
        return sum(map(len, map(self._having, terms)))

    def _matches(self, queries: Queries) -> Matches:
        if len(queries) == 1:
            among = self._positions
            if (terms := self.narrowest_terms(queries[0])) is not None:
                among = each_once(np.concatenate([no_codes(), *map(self._having, terms)]))
            verdicts = self._verdicts(queries[0], among)
            return Matches(among[verdicts != NO], verdicts[verdicts != NO])
        each = [self.matches((query,)) for query in queries]
        positions = each_once(np.concatenate([no_codes(), *(found.positions for found in each)]))
        verdicts = np.full(len(positions), MAYBE, np.int8)
        for found in each:
            verdicts[np.searchsorted(positions, found.positions[found.verdicts == YES])] = YES
        return Matches(positions, verdicts)

    def _verdicts(self, query: Query, among: Codes) -> Verdicts:
        if isinstance(query, Comparison):
            return self._compared(query, among)
        if isinstance(query, Perhaps):
            return np.minimum(self._verdicts(query.query, among), np.int8(MAYBE))
        needs_all = isinstance(query, AllOf)
        combine = np.minimum if needs_all else np.maximum
        verdicts = np.full(len(among), YES if needs_all else NO, np.int8)
        for part in query.parts:
            combine(verdicts, self._verdicts(part, among), out=verdicts)
        return verdicts

    def _compared(self, comparison: Comparison, among: Codes) -> Verdicts:
        if term := _term(comparison):
            having = self._having(term)
            equal = Matches(having, np.broadcast_to(np.int8(YES), len(having))).verdicts_on(among)
            return equal if comparison.operator == "==" else np.int8(YES) - equal
        if comparison not in self._scanned:
            each = [match((comparison,), export) for export in self._exports.values()]
            self._scanned[comparison] = Matches(self._positions, np.array(each, np.int8))
        return self._scanned[comparison].verdicts_on(among)

    def _having(self, term: Term) -> Codes:
        return self._by_term.get(term, self._positions[:0])

    @cached_property
    def _by_term(self) -> dict[Term, Codes]:
        positions: dict[Term, list[int]] = defaultdict(list)
        for position, export in self._exports.items():
            for name, value in {**export.parameters, "title": export.title}.items():
                if isinstance(value, str | int) and name != "tag":
                    positions[name, type(value), value].append(position)
            for tag in export.tags:
                positions["tag", str, tag].append(position)
        return {term: codes(found) for term, found in positions.items()}


def _term(comparison: Comparison) -> Term | None:
    """What the comparison is about, if a look-up can answer it."""
    field, value = comparison.field, comparison.value
    plain = str if field in ("tag", "title") else str | int
    if not (isinstance(value, plain) and field.isidentifier()):
        return None
    return field, type(value), str(value).lower() if field == "tag" else value
