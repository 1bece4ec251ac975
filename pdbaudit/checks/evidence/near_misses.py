"""Why a collector and an export that seem meant for each other do not meet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.spelling import KnownNames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import ExportIndex, Queries
from pdbaudit.model.exports import Export
from pdbaudit.model.location import Location
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query, comparisons
from pdbaudit.puppet.resources import strings

# These are names. Other parameters' values are shown only on request.
_NAMING = ("tag", "title", "target")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$(?:::)?\w+(?:::\w+)*")
_MOST_QUERIES = 50


class NearMiss(NamedTuple):
    why: str
    fix: str
    exports: frozenset[Export] = frozenset()
    values: tuple[str, ...] = ()
    related: tuple[Location, ...] = ()
    rank: int = 0  # the lower, the more telling


def distinct_runs(runs: Iterable[CollectorRun]) -> list[CollectorRun]:
    """The first few that differ in what they ask for."""
    alike = grouped(runs, lambda run: run.resolved.queries)
    return [runs[0] for runs in islice(alike.values(), _MOST_QUERIES)]


class NearMisses:
    """Some exports of one type, and the collectors that nearly take them."""

    def __init__(self, exports: Sequence[Export]) -> None:
        self._index = ExportIndex(exports)
        # Many collectors differ only in the comparison that is left out.
        self._candidates = cache(self._find_candidates)

    def likeliest(self, runs: Iterable[CollectorRun]) -> NearMiss | None:
        """A comparison that nearly takes some of the exports, in a query that otherwise would."""
        found: list[NearMiss] = []
        for run in distinct_runs(runs):
            queries = run.resolved.queries
            matched = frozenset(export for export, _ in self._index.matching(queries))
            asked = [each for each in comparisons(AnyOf(queries)) if each.operator == "=="]
            for comparison in reversed(asked[:_MOST_QUERIES]):
                wider = tuple(_without(comparison, query) for query in queries)
                candidates = self._candidates(wider, comparison.field, matched)
                related = tuple(filter(None, [run.site.location]))
                for miss in _misses(comparison, candidates, str(run.site.location)):
                    found.append(miss._replace(related=related))
        return min(found, key=lambda miss: miss.rank, default=None)

    def _find_candidates(self, wider: Queries, field: str, matched: frozenset[Export]) -> "_Values":
        exports = [export for export, _ in self._index.matching(wider) if export not in matched]
        return _Values(exports, field)


def _without(comparison: Comparison, query: Query) -> Query:
    if isinstance(query, AllOf | AnyOf):
        return type(query)(tuple(_without(comparison, part) for part in query.parts))
    return AllOf() if query == comparison else query


class _Values:
    """What some exports have in one attribute."""

    def __init__(self, exports: list[Export], field: str) -> None:
        self.exports = exports
        self.unset = frozenset(export for export in exports if field not in export.parameters)
        self.having: dict[str, list[Export]] = defaultdict(list)
        for export in exports:
            for value in _values(export, field):
                self.having[value].append(export)

    @cached_property
    def names(self) -> KnownNames:
        return KnownNames(self.having)


def _values(export: Export, field: str) -> list[str]:
    if field == "tag":
        return sorted(export.explicit_tags)
    value = export.title if field == "title" else export.parameters.get(field)
    return [str(value).lower()] if isinstance(value, int | float) else strings(value)


def _misses(comparison: Comparison, values: _Values, at: str) -> Iterator[NearMiss]:
    field, wanted = comparison.field, comparison.value
    if not values.exports or not isinstance(wanted, str | int | float):
        return
    text = wanted if isinstance(wanted, str) and field != "tag" else str(wanted).lower()
    if comparison.single_quoted_variable:
        pattern = re.compile(".*".join(map(re.escape, _VARIABLE.split(text)[:3])))
        yield NearMiss(
            f"'{wanted}' at {at} is in single quotes, so the variable is not expanded",
            f'Write "{wanted}" in double quotes at {at}.',
            frozenset().union(
                *map(values.having.__getitem__, filter(pattern.match, values.having))
            ),
            rank=0,
        )
    elif same := values.having.get(text):
        stored = same[0].parameters.get(field)
        reason = "does not look inside an array" if isinstance(stored, list) else "goes by type"
        yield NearMiss(
            f"the filter on {field} at {at} fails, because PuppetDB's comparison {reason}",
            f"Give {field} the same form in the export and the collector, or select by a tag.",
            frozenset(same),
            rank=1,
        )
    elif close := values.names.mistyped_as(text):
        title = values.having[close][0].title
        quoted = f"the collector at {at} asks for {field} '{wanted}', and \"{title}\" has '{close}'"
        vague = f"the {field} asked for at {at} is nearly the export's (--show-values shows both)"
        yield NearMiss(
            quoted if field in _NAMING else vague,
            f"Spell the {field} the same in the export and in the collector at {at}.",
            frozenset(values.having[close]),
            () if field in _NAMING else (quoted,),
            rank=2,
        )
    elif values.unset and field not in ("tag", "title"):
        yield NearMiss(
            f"the collector at {at} filters on {field}, which the export leaves at its default; "
            "a default is not stored, so it matches nothing",
            f"Set {field} in the export, even to its default.",
            values.unset,
            rank=3,
        )
