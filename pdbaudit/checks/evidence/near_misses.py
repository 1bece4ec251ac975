"""Why a collector and an export that seem meant for each other do not meet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from pdbaudit.checks.findings import Edits
from pdbaudit.common.grouping import grouped
from pdbaudit.common.spelling import KnownNames
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import some
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import ExportIndex, Queries
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.matching import AnyOf, Comparison, comparisons, without
from pdbaudit.puppet.resources import strings
from pdbaudit.puppet.values import Unknown

# These are names. Other parameters' values are shown only on request.
_NAMING = ("tag", "title", "target")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$(?:::)?\w+(?:::\w+)*")
_MOST_QUERIES = 50


class NearMiss(NamedTuple):
    why: str
    fix: str
    edits: Edits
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

    def __init__(self, fleet: Fleet, exports: Sequence[Export]) -> None:
        self._fleet, self._index = fleet, ExportIndex(exports)
        # Many collectors differ only in the comparison that is left out.
        self._candidates = cache(self._find_candidates)

    def likeliest(self, runs: Iterable[CollectorRun], however_far: bool = False) -> NearMiss | None:
        """A comparison that nearly takes some of the exports, in a query that otherwise would."""
        found: list[NearMiss] = []
        for run in distinct_runs(runs):
            queries, at = run.resolved.queries, run.collected_at.location
            matched = frozenset(e for e, verdict in self._index.matching(queries) if verdict is YES)
            asked = [each for each in comparisons(AnyOf(queries)) if each.operator == "=="]
            for comparison in reversed(asked[:_MOST_QUERIES]):
                wider = tuple(without(query, comparison.__eq__) for query in queries)
                values = self._candidates(wider, comparison.field, matched)
                miss = _slip(comparison, values, at) if values.exports else None
                if values.exports and however_far and not miss:
                    miss = _unmatched(comparison, values, at)
                if miss:
                    found.append(miss._replace(related=(*miss.related, *filter(None, [at]))))
        if not found:
            return None
        best = min(found, key=lambda miss: miss.rank)
        # Each node may miss exports of its own, for the one reason.
        alike = {m.exports for m in found if (m.rank, m.related) == (best.rank, best.related)}
        return best._replace(exports=frozenset().union(*alike)) if len(alike) > 1 else best

    def _find_candidates(self, wider: Queries, field: str, matched: frozenset[Export]) -> "_Values":
        exports = [export for export, _ in self._index.matching(wider) if export not in matched]
        return _Values(self._fleet, exports, field)


class _Values:
    """What some exports have in one attribute."""

    def __init__(self, fleet: Fleet, exports: list[Export], field: str) -> None:
        self._fleet, self._field, self.exports = fleet, field, exports
        self.all = frozenset(exports)
        self.unset = frozenset(export for export in exports if field not in export.parameters)
        self.having: dict[str, list[Export]] = defaultdict(list)
        for export in exports:
            for value in _values(export, field):
                self.having[value].append(export)

    @cached_property
    def names(self) -> KnownNames:
        return KnownNames(self.having)

    @cached_property
    def elsewhere(self) -> dict[str, dict[str, list[Export]]]:
        """By value, the other attributes that hold it."""
        found: dict[str, dict[str, list[Export]]] = defaultdict(dict)
        for export in self.exports:
            for field in sorted({"title", *export.parameters} - {self._field, "alias"}):
                for value in _values(export, field):
                    found[value].setdefault(field, []).append(export)
        return found

    @cached_property
    def late_default(self) -> tuple[Location, frozenset[Export]] | None:
        """A resource default for the attribute that stands after the exports which lack it."""
        manifests = self._fleet.manifests
        for location, exports in grouped(sorted(self.unset), lambda each: each.location).items():
            declared = manifests.declaration(exports[0].file, location.line, location.environment)
            if declared and (default := declared.late_default(self._field)):
                return replace(location, line=default.line), frozenset(exports)
        return None


def _values(export: Export, field: str) -> list[str]:
    if field == "tag":
        return sorted(export.explicit_tags)
    value = export.title if field == "title" else export.parameters.get(field)
    return [str(value).lower()] if isinstance(value, int | float) else strings(value)


def _slip(comparison: Comparison, values: _Values, at: Location | None) -> NearMiss | None:
    """A mistake that the collector and the exports show between them."""
    field, wanted = comparison.field, comparison.value
    if values.late_default:
        default, exports = values.late_default
        export_at = min(exports).location
        return NearMiss(
            f"no export has the {field} asked for at {at}: the resource default at {default} "
            "stands after the export, and so does not apply to it",
            f"Move the default at {default} above the export at {export_at}, or set {field} there.",
            (default, export_at),
            exports,
            related=(default, export_at),
        )
    if not isinstance(wanted, str | int | float):
        return None
    text = wanted if isinstance(wanted, str) and field != "tag" else str(wanted).lower()
    if comparison.single_quoted_variable:
        pattern = re.compile(".*".join(map(re.escape, _VARIABLE.split(text)[:3])))
        fitting = [values.having[value] for value in values.having if pattern.match(value)]
        return NearMiss(
            f"'{wanted}' at {at} is in single quotes, so the variable is not expanded",
            f'Write "{wanted}" in double quotes at {at}.',
            (at,),
            frozenset().union(*fitting),
        )
    if same := values.having.get(text):
        stored = same[0].parameters.get(field)
        reason = "does not look inside an array" if isinstance(stored, list) else "goes by type"
        return NearMiss(
            f"the filter on {field} at {at} fails, because PuppetDB's comparison {reason}",
            f"Give {field} the same form in the export and the collector, or select by a tag.",
            (same[0].location, at),
            frozenset(same),
            rank=1,
        )
    if isinstance(wanted, str) and (holders := values.elsewhere.get(text)):
        other = max(holders, key=lambda name: (name != "title", len(holders[name])))
        return NearMiss(
            f'the value that {at} asks for in {field} is in {other} of "{holders[other][0].title}"',
            f"Compare {other} instead of {field} at {at}, or put it in the export's {field}.",
            (at,),
            frozenset(holders[other]),
            rank=2,
        )
    if close := values.names.mistyped_as(text):
        title = values.having[close][0].title
        quoted = f"the collector at {at} asks for {field} '{wanted}', and \"{title}\" has '{close}'"
        vague = f"the {field} asked for at {at} is nearly the export's (--show-values shows both)"
        return NearMiss(
            quoted if field in _NAMING else vague,
            f"Spell the {field} the same in the export and in the collector at {at}.",
            (values.having[close][0].location, at),
            frozenset(values.having[close]),
            () if field in _NAMING else (quoted,),
            rank=3,
        )
    if values.unset and field not in ("tag", "title"):
        return NearMiss(
            f"the collector at {at} filters on {field}, which the export leaves at its default; "
            "a default is not stored, so it matches nothing",
            f"Set {field} in the export, even to its default.",
            (min(values.unset).location,),
            values.unset,
            rank=4,
        )
    return None


def _unmatched(comparison: Comparison, values: _Values, at: Location | None) -> NearMiss:
    """Nothing shows which side is wrong, unless the exports do not set the attribute at all."""
    field, example = comparison.field, values.exports[0]
    why = f"no export has the {field} that {at} asks for"
    quoted = f'it asks for {comparison}, and "{example.title}" has {_shown(example, field)}'
    is_name = field in _NAMING and not isinstance(comparison.value, Unknown)
    fix = f"Give {field} the same value in the export at {example.location} and the collector."
    if not values.having:
        fix = f"Set that {field} in the export at {example.location}, which has none."
    return NearMiss(
        f"{why}: {quoted}" if is_name else why,
        fix,
        (example.location, at) if values.having else (example.location,),
        values.all,
        () if is_name else (quoted,),
        (example.location,),
        rank=5,
    )


def _shown(export: Export, field: str) -> str:
    return some(f"'{value}'" for value in _values(export, field)) or "none"
