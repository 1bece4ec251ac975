"""Finds the exports that reach nobody, and explains why a collector narrowly misses them.

To find a "near miss", one `==` comparison at a time is left out of the collector's query. If the
rest of the query then matches some of the exports, that comparison is what fails, and the exports'
values for its attribute are searched for a known mistake, such as a typo.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from pdbaudit.checks.findings import Edits, End, Occurrence
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.common.wording import KnownNames, some
from pdbaudit.fleet.collectors import CollectorRun, queries_of
from pdbaudit.fleet.export_index import ExportIndex, Queries, match
from pdbaudit.fleet.exports import Export, Family, words_in
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.matching import AnyOf, Comparison, comparisons, ignore_comparisons
from pdbaudit.puppet.resources import FRAGMENTS, strings
from pdbaudit.puppet.values import Unknown

# The values of other attributes may be secret, and are shown only with --show-values.
_PUBLIC_ATTRIBUTES = ("tag", "title", "target")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$(?:::)?\w+(?:::\w+)*")
# Each node may have a query of its own, and a few are enough to show a mistake.
_MOST_QUERIES = 50


def find_uncollected(fleet: Fleet) -> list[Export]:
    """Return the active exports that no node applies, not even their own.

    An export with `ensure => absent` is left out, and so is that of a node with no peers yet.
    """
    uncollected = []
    for export in fleet.exports.active:
        if fleet.copies.is_received(export) or fleet.self_collection(export) is not NO:
            continue
        if export.parameters.get("ensure") == "absent":
            continue
        if not any(excludes_own(run, export) for run in fleet.collectors.excluding(export)):
            uncollected.append(export)
    return uncollected


def find_unused_variants(fleet: Fleet, uncollected: Iterable[Export]) -> set[Export]:
    """Return those of the exports that are an alternative which no node happens to need.

    A node may export a public and a private address, of which each receiver takes one. It is no
    typo if each word of its tags is also in a collector's code, or in a collected sibling's tags.
    """
    variants = set()
    for same_key in grouped(uncollected, lambda export: export.family.key).values():
        families = fleet.exports.with_same_key(same_key[0].family)
        flows = Flows.joined(fleet.copies.of_family(family) for family in families)
        exporters = set(flows.exporters)
        candidates = [export for export in same_key if export.node in exporters]
        # Fewer distinct pairs than flows: some receiver takes two variants, and does not choose.
        if not candidates or len(list(flows.exporter.paired_with(flows.receiver))) < len(flows):
            continue
        collectors = fleet.manifests.collectors_of(same_key[0].type)
        fields = {test.field for code in collectors for test in comparisons(code.query)}
        in_use = set(words_in(" ".join(code.inputs.literal_text for code in collectors)))
        for sibling in flows.exports:
            in_use |= _selecting_words(sibling, fields)
        taken_from = grouped(flows.exports, lambda export: export.node)
        for export in candidates:
            taken, words = taken_from[export.node][0], _selecting_words(export, fields)
            is_other_choice = words - _selecting_words(taken, fields) and words <= in_use
            if is_other_choice and _share_collecting_code(fleet, export, taken.family):
                variants.add(export)
    return variants


def _selecting_words(export: Export, fields: set[str]) -> set[str]:
    """Return the words in these attributes of an export. No fields means all but `content`."""
    words: set[str] = set()
    for field in fields or {"title", *export.parameters} - {"content"}:
        words.update(words_in(" ".join(_values(export, field))))
    return {word for word in words if not word.isdecimal()}


def _share_collecting_code(fleet: Fleet, export: Export, other: Family) -> bool:
    """Return whether the code that collects the other family has a collector for the export."""
    names = {at.code_name for at in fleet.copies.where_collected(export.family)}
    for collector in fleet.manifests.collectors_of(export.type):
        if match((collector.query,), export) is not NO:
            names.add(collector.container.name)
    return any(at.code_name in names for at in fleet.copies.where_collected(other))


def destination_of(export: Export) -> str:
    """Return a File's folder or a fragment's target, and "" for any other type."""
    if export.type == "File":
        return posixpath.dirname(str(export.parameters.get("path", export.title)))
    return export.family.target if export.type in FRAGMENTS else ""


def is_read_instead(fleet: Fleet, export: Export) -> bool:
    """Return whether a puppetdb_query reads the export, and no collector takes its siblings."""
    is_read = fleet.queries.is_in_an_answer(export)
    return is_read and not fleet.copies.where_collected(export.family)


def excludes_own(run: CollectorRun, export: Export) -> bool:
    """Return whether a node's collector would take the node's own export, but for a `!=`."""
    wider = tuple(
        ignore_comparisons(query, lambda test: test.operator == "!=") for query in run.queries
    )
    return wider != run.queries and match(wider, export) is not NO


def equality_tests(queries: Queries) -> list[Comparison]:
    """Return the `==` comparisons in these queries."""
    return [test for test in comparisons(AnyOf(queries)) if test.operator == "=="]


def tags_compared(queries: Queries, operator: str = "==") -> set[str]:
    """Return the tags that the queries compare with this operator, in lower case."""
    tags = set()
    for test in comparisons(AnyOf(queries)):
        if test.field == "tag" and test.operator == operator and isinstance(test.value, str):
            tags.add(test.value.lower())
    return tags


def sample_runs(runs: Iterable[CollectorRun]) -> list[CollectorRun]:
    """Return one run for each of the first few different queries."""
    by_query = grouped(runs, lambda run: run.resolved.queries)
    return [same[0] for same in by_query.values()][:_MOST_QUERIES]


class NearMiss(NamedTuple):
    """A likely reason why some exports are not collected."""

    why: str
    fix: str
    edits: Edits = (End.EXPORT,)
    exports: Collection[Export] = ()  # those that it explains
    values: tuple[str, ...] = ()
    related: tuple[Location, ...] = ()
    rank: int = 0  # of several near misses, the one with the lowest rank is reported
    is_certain: bool = False  # the compiler showed it

    def add_to(self, occurrence: Occurrence) -> Occurrence:
        """Return the occurrence with this reason as more evidence, and with this fix."""
        return replace(
            occurrence,
            fix=self.fix,
            edits=self.edits,
            evidence=(*occurrence.evidence, self.why),
            values=self.values,
            related=self.related,
        )


class AskedValues:
    """The values that the fleet's collectors ask for, by type and attribute."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._values = cache(self._find_values)
        self._meant = cache(
            lambda type_, field, value: self._values(type_, field).mistyped_as(value)
        )

    def is_for_another(self, type_: str, comparison: Comparison, value: str) -> bool:
        """Return whether an export's value is rather a typo of what another query asks for."""
        meant = self._meant(type_, comparison.field, value)
        return meant is not None and meant.lower() != str(comparison.value).lower()

    def _find_values(self, type_: str, field: str) -> KnownNames:
        values = set()
        for runs in self._fleet.collectors.by_node(type_).values():
            for test in equality_tests(queries_of(runs)):
                if test.field == field and isinstance(test.value, str):
                    values.add(test.value)
        return KnownNames(values)


class NearMissFinder:
    """Compares some exports of one type with the collectors that do not take them."""

    def __init__(self, fleet: Fleet, exports: Sequence[Export], asked_for: AskedValues) -> None:
        self._fleet, self._index = fleet, ExportIndex(exports)
        # The queries of many nodes differ only in the comparison that is left out.
        self._candidates = cache(self._find_candidates)
        self._asked_for = asked_for

    def find(self, runs: Iterable[CollectorRun], any_value: bool = False) -> NearMiss | None:
        """Return the likeliest near miss between these collector runs and the exports.

        With `any_value`, a failing comparison counts even if no known mistake explains it.
        """
        misses: list[NearMiss] = []
        for run in sample_runs(runs):
            misses += self._find_in_run(run, any_value)
        if not misses:
            return None
        best = min(misses, key=lambda miss: miss.rank)
        # Each node may miss other exports, for the same reason.
        exports: set[Export] = set()
        for miss in misses:
            if (miss.rank, miss.related) == (best.rank, best.related):
                exports.update(miss.exports)
        return best._replace(exports=exports)

    def _find_in_run(self, run: CollectorRun, any_value: bool) -> Iterator[NearMiss]:
        queries, at = run.resolved.queries, run.collected_at.location
        verdicts = self._index.matching(queries)
        matched = frozenset(export for export, verdict in verdicts if verdict is YES)
        for comparison in reversed(equality_tests(queries)[:_MOST_QUERIES]):
            wider = tuple(ignore_comparisons(query, comparison.__eq__) for query in queries)
            candidates = self._candidates(wider, comparison.field, matched)
            if not candidates.exports:
                continue
            is_for_another = partial(self._asked_for.is_for_another, run.collector.type, comparison)
            miss = _find_known_mistake(comparison, candidates, at, is_for_another)
            if not miss and any_value:
                miss = _describe_other_value(comparison, candidates, at, is_for_another)
            if miss:
                yield miss._replace(related=(*miss.related, at)) if at else miss

    def _find_candidates(
        self, wider: Queries, attribute: str, matched: frozenset[Export]
    ) -> "_Candidates":
        exports = [export for export, _ in self._index.matching(wider) if export not in matched]
        return _Candidates(self._fleet, exports, attribute)


class _Candidates:
    """The exports that fail a query only in one attribute, and their values for that attribute."""

    def __init__(self, fleet: Fleet, exports: list[Export], attribute: str) -> None:
        self._fleet, self._attribute, self.exports = fleet, attribute, exports
        self.unset = [export for export in exports if attribute not in export.parameters]
        self.by_value: dict[str, list[Export]] = defaultdict(list)
        for export in exports:
            for value in _values(export, attribute):
                self.by_value[value].append(export)

    @cached_property
    def known_values(self) -> KnownNames:
        return KnownNames(self.by_value)

    @cached_property
    def in_other_attributes(self) -> dict[str, dict[str, list[Export]]]:
        """Return the exports by each value of their other attributes, and then by attribute."""
        exports: dict[str, dict[str, list[Export]]] = defaultdict(dict)
        for export in self.exports:
            for attribute in sorted({"title", *export.parameters} - {self._attribute, "alias"}):
                for value in _values(export, attribute):
                    exports[value].setdefault(attribute, []).append(export)
        return exports

    @cached_property
    def late_default(self) -> tuple[Location, list[Export]] | None:
        """Return a resource default for the attribute that comes too late, and those exports."""
        for at, exports in grouped(self.unset, lambda export: export.location).items():
            code = self._fleet.manifests.declaration(exports[0].file, at.line, at.environment)
            if code and (default := code.late_default(self._attribute)):
                return replace(at, line=default.span.line), exports
        return None


def _values(export: Export, attribute: str) -> list[str]:
    """Return the export's value for the attribute as text, with one entry for each array item."""
    if attribute == "tag":
        return sorted(export.explicit_tags)
    value = export.title if attribute == "title" else export.parameters.get(attribute)
    return [str(value).lower()] if isinstance(value, int | float) else strings(value)


def _find_known_mistake(
    comparison: Comparison,
    candidates: _Candidates,
    at: Location | None,
    is_for_another: Callable[[str], bool],
) -> NearMiss | None:
    """Return the first known mistake that explains why the comparison, made at `at`, fails."""
    field, wanted = comparison.field, comparison.value
    if candidates.late_default:
        default, exports = candidates.late_default
        export_at = exports[0].location
        return NearMiss(
            f"no export has the {field} asked for at {at}: the resource default at {default} "
            "stands after the export, and so does not apply to it",
            f"Move the default at {default} above the export at {export_at}.",
            edits=(default, export_at),
            exports=exports,
            related=(default, export_at),
        )
    if not isinstance(wanted, str | int | float):
        return None
    text = wanted if isinstance(wanted, str) and field != "tag" else str(wanted).lower()

    if comparison.single_quoted_variable:
        # Two wildcards are enough, and more could make the regex slow.
        pattern = ".*".join(re.escape(literal) for literal in _VARIABLE.split(text)[:3])
        fitting = set()
        for value, exports in candidates.by_value.items():
            if re.match(pattern, value):
                fitting.update(exports)
        return NearMiss(
            f"'{wanted}' at {at} is in single quotes, so the variable is not expanded",
            f'Write "{wanted}" in double quotes at {at}.',
            edits=(at,),
            exports=fitting,
        )

    # The value is right as text, but it is stored in an array or as another data type.
    if exports := candidates.by_value.get(text, []):
        stored = exports[0].parameters.get(field)
        reason = "does not look inside an array" if isinstance(stored, list) else "goes by type"
        return NearMiss(
            f"the filter on {field} at {at} fails, because PuppetDB's comparison {reason}",
            f"Give {field} the same form in the export and the collector.",
            edits=(exports[0].location, at),
            exports=exports,
            rank=1,
        )

    if isinstance(wanted, str) and (by_attribute := candidates.in_other_attributes.get(text)):
        other = max(by_attribute, key=lambda name: (name != "title", len(by_attribute[name])))
        exports = by_attribute[other]
        return NearMiss(
            f'the value that {at} asks for in {field} is in {other} of "{exports[0].title}"',
            f"Compare {other} instead of {field} at {at}.",
            edits=(at,),
            exports=exports,
            rank=2,
        )

    close = candidates.known_values.mistyped_as(text)
    if close and not is_for_another(close):
        exports = candidates.by_value[close]
        title, is_public = exports[0].title, field in _PUBLIC_ATTRIBUTES
        quoted = f"the collector at {at} asks for {field} '{wanted}', and \"{title}\" has '{close}'"
        vague = f"the {field} asked for at {at} is nearly the export's (--show-values shows both)"
        return NearMiss(
            quoted if is_public else vague,
            f"Spell the {field} the same in the export and in the collector at {at}.",
            edits=(exports[0].location, at),
            exports=exports,
            values=() if is_public else (quoted,),
            rank=3,
        )

    if candidates.unset and field not in ("tag", "title"):
        return NearMiss(
            f"the collector at {at} filters on {field}, which the export leaves at its default; "
            "a default is not stored, so it matches nothing",
            f"Set {field} in the export, even to its default.",
            edits=(candidates.unset[0].location,),
            exports=candidates.unset,
            rank=4,
        )
    return None


def _describe_other_value(
    comparison: Comparison,
    candidates: _Candidates,
    at: Location | None,
    is_for_another: Callable[[str], bool],
) -> NearMiss | None:
    """Return a near miss that only says that the exports have another value, or none."""
    field, exports = comparison.field, []
    for export in candidates.exports:
        if not any(is_for_another(value) for value in _values(export, field)):
            exports.append(export)
    if not exports:
        return None
    example = exports[0]
    edits: Edits
    if candidates.by_value:
        fix = f"Give {field} the same value in the export at {example.location} and the collector."
        edits = (example.location, at)
    else:
        fix = f"Set that {field} in the export at {example.location}, which has none."
        edits = (example.location,)
    why = f"no export has the {field} that {at} asks for"
    stored = some(f"'{value}'" for value in _values(example, field)) or "none"
    quoted = f'it asks for {comparison}, and "{example.title}" has {stored}'
    is_public = field in _PUBLIC_ATTRIBUTES and not isinstance(comparison.value, Unknown)
    return NearMiss(
        f"{why}: {quoted}" if is_public else why,
        fix,
        edits,
        exports=exports,
        values=() if is_public else (quoted,),
        related=(example.location,),
        rank=5,
    )
