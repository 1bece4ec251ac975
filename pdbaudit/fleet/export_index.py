"""Finds the exports that collectors' queries match, without trying every query on every export.

The exports are indexed by term: one attribute with one plain value, such as `tag == 'web'`.
A query is answered in two steps:

1. Find the terms of which a matching export must have one, and look up those exports.
2. Evaluate the query on all these candidates at once, as arrays of verdicts. NO, MAYBE and YES
   are 0, 1 and 2, so `and` is the minimum and `or` is the maximum.

MAYBE means that the query holds a value that could not be worked out from the manifests.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import CHUNK, Codes, codes, each_once, no_codes
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Perhaps, Query, matches

Queries = tuple[Query, ...]  # alternatives: an export is collected if any of them matches
Verdicts = NDArray[np.int8]
Term = tuple[str, type, object]  # an attribute, a value's type (since 1 == True), and the value


def match(queries: Queries, export: Export, *, own: bool = False) -> Verdict:
    """Return whether any of the queries matches an export.

    With `own`, the exporter itself asks. Then the compiler does the matching, and not PuppetDB: it
    ignores case, and looks inside arrays.
    """
    title, tags, parameters = export.title, export.tags, export.parameters
    return any_of(
        matches(query, title=title, tags=tags, parameters=parameters, own=own) for query in queries
    )


class Matches(NamedTuple):
    """The exports that a query matches or may match, and the verdict on each."""

    positions: Codes  # each export's `position`, sorted
    verdicts: Verdicts

    def verdicts_on(self, positions: Codes) -> Verdicts:
        """Return the verdict on the export at each position: NO if it is not among the matches."""
        if not len(self.positions):
            return np.zeros(len(positions), np.int8)
        nearest = np.searchsorted(self.positions, positions).clip(max=len(self.positions) - 1)
        is_listed = self.positions[nearest] == positions
        return np.where(is_listed, self.verdicts[nearest], np.int8(NO))


class ExportIndex:
    """Exports of one type, which are matched as PuppetDB matches them for other nodes."""

    def __init__(self, exports: Sequence[Export]) -> None:
        self._exports = {export.position: export for export in sorted(exports)}
        self._positions = codes(self._exports)
        # Bounded, since every node of a large fleet may ask its own query and match all exports.
        self.matches = lru_cache(256)(self._matches)
        self._try_every_export = cache(self._match_one_by_one)

    def matching(self, queries: Queries) -> Iterator[tuple[Export, Verdict]]:
        """Yield each export that the queries match or may match, with YES or MAYBE."""
        for position, verdict in zip(*self.matches(queries), strict=True):
            yield self._exports[position], Verdict(verdict)

    def flows_to(self, queries_of: dict[Node, Queries], verdict: Verdict) -> Flows:
        """Return flows to each node from the other active nodes' exports that get this verdict."""
        parts = []
        for queries, nodes in grouped(queries_of, lambda node: queries_of[node]).items():
            matched = self.matches(queries)
            positions = matched.positions[matched.verdicts == verdict].tolist()
            parts.append(Flows.between([self._exports[at] for at in positions], nodes))
        return Flows.joined(parts).where(export=lambda export: export.active).between_nodes()

    def unmatched(self, flows: Flows, queries_of: Callable[[Node], Queries]) -> tuple[Flows, Flows]:
        """Return two tables: the flows whose receiver's queries give NO, and those with MAYBE."""
        verdicts = np.empty(len(flows), np.int8)
        queries_of = cache(queries_of)
        for start in range(0, len(flows), 4 * CHUNK):
            part = slice(start, start + 4 * CHUNK)
            positions = flows.export[part].numbers(lambda export: export.position)
            for queries, rows in flows.receiver[part].mapped(queries_of).groups.items():
                verdicts[part][rows] = self.matches(queries or ()).verdicts_on(positions[rows])
        return flows[verdicts == NO], flows[verdicts == MAYBE]

    def _matches(self, queries: Queries) -> Matches:
        query = AnyOf(queries)
        terms = self.narrowest_terms(query)
        if terms is None:
            candidates = self._positions
        else:
            having = [self._having(term) for term in terms]
            candidates = each_once(np.concatenate([no_codes(), *having]))
        verdicts = self._evaluate(query, candidates)
        return Matches(candidates[verdicts != NO], verdicts[verdicts != NO])

    def narrowest_terms(self, query: Query) -> list[Term] | None:
        """Return terms of which every matching export has one, or None if any export may match."""
        if isinstance(query, Comparison):
            term = _term_of(query)
            return [term] if term and query.operator == "==" else None
        if isinstance(query, Perhaps):
            return self.narrowest_terms(query.query)
        by_part = [self.narrowest_terms(part) for part in query.parts]
        if isinstance(query, AllOf):
            # Any part of an `and` will do, so take the one that the fewest exports pass.
            usable = [terms for terms in by_part if terms is not None]
            return min(usable, key=self._count_having, default=None)
        all_terms = []
        for terms in by_part:
            if terms is None:
                return None
            all_terms += terms
        return all_terms

    def _evaluate(self, query: Query, candidates: Codes) -> Verdicts:
        """Return a query's verdict on each of the candidates."""
        if isinstance(query, Comparison):
            return self._compare(query, candidates)
        if isinstance(query, Perhaps):
            return np.minimum(self._evaluate(query.query, candidates), np.int8(MAYBE))
        needs_all = isinstance(query, AllOf)
        combine = np.minimum if needs_all else np.maximum
        verdicts = np.full(len(candidates), YES if needs_all else NO, np.int8)
        for part in query.parts:
            combine(verdicts, self._evaluate(part, candidates), out=verdicts)
        return verdicts

    def _compare(self, comparison: Comparison, candidates: Codes) -> Verdicts:
        term = _term_of(comparison)
        if term is None:
            return self._try_every_export(comparison).verdicts_on(candidates)
        having = self._having(term)
        equal = Matches(having, np.broadcast_to(np.int8(YES), len(having))).verdicts_on(candidates)
        return equal if comparison.operator == "==" else np.int8(YES) - equal

    def _match_one_by_one(self, comparison: Comparison) -> Matches:
        verdicts = [match((comparison,), export) for export in self._exports.values()]
        return Matches(self._positions, np.array(verdicts, np.int8))

    def _having(self, term: Term) -> Codes:
        """Return the positions of the exports that have a term."""
        return self._by_term.get(term, no_codes())

    def _count_having(self, terms: list[Term]) -> int:
        return sum(len(self._having(term)) for term in terms)

    @cached_property
    def _by_term(self) -> dict[Term, Codes]:
        by_term: dict[Term, list[int]] = defaultdict(list)
        for position, export in self._exports.items():
            for name, value in {**export.parameters, "title": export.title}.items():
                if isinstance(value, str | int) and name != "tag":
                    by_term[name, type(value), value].append(position)
            for tag in export.tags:
                by_term["tag", str, tag].append(position)
        return {term: codes(positions) for term, positions in by_term.items()}


def _term_of(comparison: Comparison) -> Term | None:
    """Return the term that a comparison tests, or None if the index cannot answer it."""
    field, value = comparison.field, comparison.value
    indexed_types = str if field in ("tag", "title") else str | int
    if not (isinstance(value, indexed_types) and field.isidentifier()):
        return None
    if field == "tag":
        return field, type(value), str(value).lower()
    return field, type(value), value
