"""Why a collector and an export that seem meant for each other do not meet."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pdbaudit.common.wording import nearest
from pdbaudit.fleet.collecting import Running
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import match
from pdbaudit.model.catalogs import Export
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Query, comparisons
from pdbaudit.puppet.resources import strings

# These are names. Other parameters' values are shown only on request.
_NAMING = ("tag", "title", "target")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$(?:::)?\w+(?:::\w+)*")
_MOST_QUERIES = 50


class NearMiss(NamedTuple):
    why: str
    fix: str
    exports: tuple[int, ...]
    values: tuple[str, ...] = ()
    rank: int = 0  # the lower, the more telling


def slip_for(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known name that this one is a slip for. `rack2` is no slip for `rack1`."""
    others = [each for each in known if each != name and _shape(each) != _shape(name)]
    swapped = (each for each in others if len(each) == len(name) and sorted(each) == sorted(name))
    return nearest(name, others, cutoff) or min(swapped, default=None)


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def near_miss(fleet: Fleet, collectors: Iterable[Running], exports: list[int]) -> NearMiss | None:
    """A comparison that nearly takes some of these exports, in a query that otherwise would."""
    distinct = {running.resolved.queries: running for running in reversed(list(collectors))}
    found: list[NearMiss] = []
    for running in list(distinct.values())[-_MOST_QUERIES:]:
        for query in running.resolved.queries:
            for comparison in comparisons(query):
                if comparison.operator == "==":
                    failing = _failing_only_on(fleet, running, comparison, exports)
                    found += _misses(fleet, running, comparison, failing)
    return min(reversed(found), key=lambda miss: miss.rank, default=None)


def _failing_only_on(
    fleet: Fleet, running: Running, comparison: Comparison, exports: list[int]
) -> list[int]:
    def relaxed(query: Query) -> Query:
        if isinstance(query, AllOf | AnyOf):
            return type(query)(tuple(map(relaxed, query.parts)))
        return AllOf() if query == comparison else query

    queries = running.resolved.queries
    wider = [relaxed(query) for query in queries]
    return [
        export
        for export in exports
        if not match(queries, fleet.exports[export], own=False)
        and match(wider, fleet.exports[export], own=False)
    ]


def _values(export: Export, field: str) -> list[str]:
    if field == "tag":
        return sorted(export.explicit_tags)
    value = export.title if field == "title" else export.parameters.get(field)
    return [str(value).lower()] if isinstance(value, int | float) else strings(value)


def _misses(
    fleet: Fleet, running: Running, comparison: Comparison, exports: list[int]
) -> Iterator[NearMiss]:
    field, wanted, at = comparison.field, comparison.value, running.collector.at
    if not exports or not isinstance(wanted, str | int | float):
        return
    text = wanted if isinstance(wanted, str) and field != "tag" else str(wanted).lower()
    held = {export: _values(fleet.exports[export], field) for export in exports}

    def having(test: Callable[[str], object]) -> tuple[int, ...]:
        return tuple(export for export, values in held.items() if any(map(test, values)))

    if comparison.single_quoted_variable:
        pattern = ".*".join(map(re.escape, _VARIABLE.split(text)[:3]))
        yield NearMiss(
            f"'{wanted}' at {at} is in single quotes, so the variable is not expanded",
            f'Write "{wanted}" in double quotes at {at}.',
            having(lambda value: re.match(pattern, value)),
            rank=0,
        )
    if same := having(lambda value: value == text):
        stored = fleet.exports[same[0]].parameters.get(field)
        reason = "does not look inside an array" if isinstance(stored, list) else "goes by type"
        yield NearMiss(
            f"the filter on {field} at {at} fails, because PuppetDB's comparison {reason}",
            f"Give {field} the same form in the export and the collector, or select by a tag.",
            same,
            rank=1,
        )
    if close := slip_for(text, {value for values in held.values() for value in values}):
        near = having(lambda value: value == close)
        title = fleet.exports[near[0]].title
        quoted = f"the collector at {at} asks for {field} '{wanted}', and \"{title}\" has '{close}'"
        vague = f"the {field} asked for at {at} is nearly the export's (--show-values shows both)"
        yield NearMiss(
            quoted if field in _NAMING else vague,
            f"Spell the {field} the same in the export and in the collector at {at}.",
            near,
            () if field in _NAMING else (quoted,),
            rank=2,
        )
    unset = tuple(export for export in exports if field not in fleet.exports[export].parameters)
    if unset and field not in ("tag", "title"):
        yield NearMiss(
            f"the collector at {at} filters on {field}, which the export leaves at its default; "
            "a default is not stored, so it matches nothing",
            f"Set {field} in the export, even to its default.",
            unset,
            rank=3,
        )
