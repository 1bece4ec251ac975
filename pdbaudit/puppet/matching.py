"""A collector's query, with its variables filled in, and whether it matches a resource.

Puppet matches in two ways. Other nodes' exports are matched by PuppetDB, which compares exactly.
The node's own resources are matched by the compiler, which ignores case and looks inside arrays.
A verdict is MAYBE if it depends on a value that is not known.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, known, negated
from pdbaudit.puppet.resources import REFERENCE
from pdbaudit.puppet.values import (
    UNKNOWN,
    Printed,
    Reference,
    Regex,
    Unknown,
    Value,
    as_puppet_code,
    as_stored,
    equals,
    is_array,
    is_number,
)

UNKNOWN_FIELD = str(UNKNOWN)


@dataclass(frozen=True, slots=True)
class Comparison:
    """A test such as `tag == 'web'` or `ensure != absent`. An array value is held as a tuple."""

    field: str
    operator: str
    value: Value
    single_quoted_variable: bool = False  # as in '$name', which Puppet does not interpolate

    def __str__(self) -> str:
        return f"{self.field} {self.operator} {as_puppet_code(self.value)}"

    def __eq__(self, other: object) -> bool:
        # Compare the text, because Python holds 1, 1.0 and True to be equal.
        return isinstance(other, Comparison) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash((self.field, repr(self.value)))  # The value may be a hash.


@dataclass(frozen=True, slots=True)
class AllOf:
    """Queries joined by `and`. With no parts this is the empty query, which matches everything."""

    parts: tuple["Query", ...] = ()

    def __str__(self) -> str:
        return " and ".join(f"({p})" if isinstance(p, AnyOf) else str(p) for p in self.parts)


@dataclass(frozen=True, slots=True)
class AnyOf:
    """Queries joined by `or`."""

    parts: tuple["Query", ...]

    def __str__(self) -> str:
        return " or ".join(map(str, self.parts))


@dataclass(frozen=True, slots=True)
class Perhaps:
    """A query from an iteration of a loop that may not run. At best it matches with MAYBE."""

    query: "Query"

    def __str__(self) -> str:
        return str(self.query)


Query = Comparison | AllOf | AnyOf | Perhaps


def parse_search(asks: str | bytes) -> tuple[str, Query]:
    """Return the type and the query of a collector, as the compiler recorded it in JSON."""
    type_, condition = json.loads(asks)
    return type_, _parse_condition(condition)


def _parse_condition(condition: list[Value] | None) -> Query:
    """Return the query for a collector's condition, which Puppet has as [left, operator, right]."""
    if not condition:
        return AllOf()
    left, operator, right = condition
    if operator == "and":
        return AllOf((_parse_condition(left), _parse_condition(right)))
    if operator == "or":
        return AnyOf((_parse_condition(left), _parse_condition(right)))
    return Comparison(left, operator, _with_tuples(right))


def _with_tuples(value: Value) -> Value:
    return tuple(_with_tuples(item) for item in value) if isinstance(value, list) else value


def comparisons(query: Query) -> Iterator[Comparison]:
    if isinstance(query, Comparison):
        yield query
    elif isinstance(query, Perhaps):
        yield from comparisons(query.query)
    else:
        for part in query.parts:
            yield from comparisons(part)


def ignore_comparisons(query: Query, is_ignored: Callable[[Comparison], bool]) -> Query:
    """Return the query with the chosen comparisons replaced by a query that always matches."""
    if isinstance(query, Comparison):
        return AllOf() if is_ignored(query) else query
    if isinstance(query, Perhaps):
        return Perhaps(ignore_comparisons(query.query, is_ignored))
    return type(query)(tuple(ignore_comparisons(part, is_ignored) for part in query.parts))


def compile_error(query: Query) -> str | None:
    """Return why Puppet fails on an exported collector with this query, or None if it does not."""
    for comparison in comparisons(query):
        if _fails_to_compile(comparison):
            return f"{comparison}: an exported collector's {comparison.field} must be a string"
    return None


def _fails_to_compile(comparison: Comparison) -> bool:
    field, value = comparison.field, comparison.value
    must_be_string = field == "tag" or (field == "title" and value is not None)
    return must_be_string and not isinstance(value, str | Unknown)


def unknown_fields(queries: Iterable[Query]) -> set[str]:
    """Return the fields that the queries compare with a value that is not known."""
    tests = comparisons(AnyOf(tuple(queries)))
    return {test.field for test in tests if isinstance(test.value, Unknown)}


def matches(
    query: Query, *, title: str, tags: Collection[str], parameters: Mapping[str, Value], own: bool
) -> Verdict:
    """Return whether a query matches a resource. `own` means it is the collecting node's."""
    if isinstance(query, Comparison):
        if query.field == UNKNOWN_FIELD:
            return MAYBE
        is_equal = _is_equal_in_compiler if own else _is_equal_in_puppetdb
        verdict = is_equal(query, title, tags, parameters)
        return verdict if query.operator == "==" else negated(verdict)
    if isinstance(query, Perhaps):
        verdict = matches(query.query, title=title, tags=tags, parameters=parameters, own=own)
        return min(verdict, MAYBE)
    verdicts = (
        matches(part, title=title, tags=tags, parameters=parameters, own=own)
        for part in query.parts
    )
    return all_of(verdicts) if isinstance(query, AllOf) else any_of(verdicts)


def _is_equal_in_puppetdb(
    comparison: Comparison, title: str, tags: Collection[str], parameters: Mapping[str, Value]
) -> Verdict:
    field, wanted = comparison.field, comparison.value
    if _fails_to_compile(comparison):
        return MAYBE
    if field == "tag":
        return _has_tag(wanted, tags)
    if field == "title":
        return _is_same_json(title, wanted)
    return _is_same_json(parameters[field], wanted) if field in parameters else NO


def _is_same_json(stored: Value, wanted: Value) -> Verdict:
    if isinstance(wanted, Printed):
        return equals(stored, wanted)
    if isinstance(wanted, Unknown):
        possible = not wanted.is_text or (isinstance(stored, str) and wanted.could_be(stored))
        return MAYBE if possible else NO
    if is_array(stored) and is_array(wanted):
        return all_of(map(_is_same_json, stored, wanted)) if len(stored) == len(wanted) else NO
    return known(type(stored) is type(wanted) and stored == wanted)


def _is_equal_in_compiler(
    comparison: Comparison, title: str, tags: Collection[str], parameters: Mapping[str, Value]
) -> Verdict:
    field, wanted = comparison.field, comparison.value
    # Only `==` knows about tags and arrays: `tag != x` looks at the `tag` parameter as a whole.
    is_search = comparison.operator == "=="
    if is_search and field == "tag":
        return _has_tag(wanted, tags)
    stored: Value = title if field == "title" else parameters.get(field)
    candidates = stored if is_search and is_array(stored) else [stored]
    if isinstance(wanted, Reference):
        return known(str(wanted) in candidates)
    if isinstance(wanted, Regex):
        return MAYBE if as_stored(wanted) in candidates else NO
    verdict = any_of(equals(candidate, wanted) for candidate in candidates)
    # What is stored as this string may have been a reference, which equals no string.
    if verdict is YES and isinstance(wanted, str) and REFERENCE.fullmatch(wanted):
        return MAYBE
    return verdict


def _has_tag(wanted: Value, tags: Collection[str]) -> Verdict:
    if isinstance(wanted, str):
        return known(wanted.lower() in tags)
    if isinstance(wanted, Printed):  # `80` may be the string, or a number that matches no tag.
        return MAYBE if wanted.text.lower() in tags else NO
    if isinstance(wanted, Unknown):
        pattern = wanted.lower()
        return MAYBE if not wanted.is_text or any(pattern.could_be(tag) for tag in tags) else NO
    if is_array(wanted):
        return any_of(_has_tag(tag, tags) for tag in wanted)
    if is_number(wanted):
        return MAYBE
    return known(wanted is not None and str(wanted).lower() in tags)
