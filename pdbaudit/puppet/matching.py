"""A collector's query with its values filled in, and Puppet's two ways of matching it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, known, negated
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
_REFERENCE = re.compile(r"[A-Z][\w:]*\[.*\]")


@dataclass(frozen=True, slots=True)
class Comparison:
    """`field == value` or `field != value`. An array is a tuple, and undef is None."""

    field: str
    operator: str
    value: Value
    single_quoted_variable: bool = False

    def __str__(self) -> str:
        return f"{self.field} {self.operator} {as_puppet_code(self.value)}"

    def __eq__(self, other: object) -> bool:
        """As written, since to Python 1, 1.0 and True are one value."""
        return isinstance(other, Comparison) and repr(self) == repr(other)


@dataclass(frozen=True, slots=True)
class AllOf:
    """`and`. With no parts it is the empty query, which takes everything."""

    parts: tuple["Query", ...] = ()

    def __str__(self) -> str:
        return " and ".join(f"({p})" if isinstance(p, AnyOf) else str(p) for p in self.parts)


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Query", ...]

    def __str__(self) -> str:
        return " or ".join(map(str, self.parts))


@dataclass(frozen=True, slots=True)
class Perhaps:
    """The query of one turn of a loop that may not run, where another turn surely does."""

    query: "Query"

    def __str__(self) -> str:
        return str(self.query)


Query = Comparison | AllOf | AnyOf | Perhaps


def comparisons(query: Query) -> Iterator[Comparison]:
    if isinstance(query, Comparison):
        yield query
    elif isinstance(query, Perhaps):
        yield from comparisons(query.query)
    else:
        for part in query.parts:
            yield from comparisons(part)


def ignore_comparisons(query: Query, is_left_out: Callable[[Comparison], bool]) -> Query:
    """The query as if some of its comparisons always held."""
    if isinstance(query, Comparison):
        return AllOf() if is_left_out(query) else query
    if isinstance(query, Perhaps):
        return Perhaps(ignore_comparisons(query.query, is_left_out))
    return type(query)(tuple(ignore_comparisons(part, is_left_out) for part in query.parts))


def compile_error(query: Query) -> str | None:
    """Why Puppet fails on an exported collector with this query, if it does."""
    for each in comparisons(query):
        if _is_refused(each):
            return f"{each}: an exported collector's {each.field} must be a string"
    return None


def unknown_fields(queries: Iterable[Query]) -> set[str]:
    """The attributes that are compared with a value that is not known."""
    fields = set()
    for comparison in comparisons(AnyOf(tuple(queries))):
        if isinstance(comparison.value, Unknown):
            fields.add(comparison.field)
    return fields


def _is_refused(comparison: Comparison) -> bool:
    field, value = comparison.field, comparison.value
    must_be_string = field == "tag" or (field == "title" and value is not None)
    return must_be_string and not isinstance(value, str | Unknown)


def matches(
    query: Query,
    *,
    title: str,
    tags: Collection[str],
    parameters: Mapping[str, Value],
    own: bool,
) -> Verdict:
    """Whether the query takes a resource, given as PuppetDB stores it.

    `own` is the compiler's matching of the node's own resources, in memory. Otherwise it is
    PuppetDB's matching of other nodes' exports.
    """
    if isinstance(query, Comparison):
        if query.field == UNKNOWN_FIELD:
            return MAYBE
        verdict = (_in_memory if own else _in_puppetdb)(query, title, tags, parameters)
        return verdict if query.operator == "==" else negated(verdict)
    if isinstance(query, Perhaps):
        verdict = matches(query.query, title=title, tags=tags, parameters=parameters, own=own)
        return min(verdict, MAYBE)
    verdicts = (
        matches(part, title=title, tags=tags, parameters=parameters, own=own)
        for part in query.parts
    )
    return all_of(verdicts) if isinstance(query, AllOf) else any_of(verdicts)


def _in_puppetdb(
    comparison: Comparison, title: str, tags: Collection[str], parameters: Mapping[str, Value]
) -> Verdict:
    field, wanted = comparison.field, comparison.value
    if _is_refused(comparison):
        return MAYBE
    if field == "tag":
        return _tagged(wanted, tags)
    if field == "title":
        return _same_json(title, wanted)
    return _same_json(parameters[field], wanted) if field in parameters else NO


def _same_json(stored: Value, wanted: Value) -> Verdict:
    if isinstance(wanted, Printed):
        return equals(stored, wanted)
    if isinstance(wanted, Unknown):
        possible = not wanted.is_text or (isinstance(stored, str) and wanted.could_be(stored))
        return MAYBE if possible else NO
    if is_array(stored) and is_array(wanted):
        return all_of(map(_same_json, stored, wanted)) if len(stored) == len(wanted) else NO
    return known(type(stored) is type(wanted) and stored == wanted)


def _in_memory(
    comparison: Comparison, title: str, tags: Collection[str], parameters: Mapping[str, Value]
) -> Verdict:
    field, wanted = comparison.field, comparison.value
    # Only `==` knows about tags and arrays: `tag != x` looks at the `tag` parameter as a whole.
    searching = comparison.operator == "=="
    if searching and field == "tag":
        return _tagged(wanted, tags)
    stored: Value = title if field == "title" else parameters.get(field)
    candidates = stored if searching and is_array(stored) else [stored]
    if isinstance(wanted, Reference):
        return known(str(wanted) in candidates)
    if isinstance(wanted, Regex):
        return MAYBE if as_stored(wanted) in candidates else NO
    verdict = any_of(equals(candidate, wanted) for candidate in candidates)
    # A reference equals no string in memory, but PuppetDB stores the two alike.
    if verdict is YES and isinstance(wanted, str) and _REFERENCE.fullmatch(wanted):
        return MAYBE
    return verdict


def _tagged(wanted: Value, tags: Collection[str]) -> Verdict:
    if isinstance(wanted, str):
        return known(wanted.lower() in tags)
    if isinstance(wanted, Printed):
        return MAYBE if wanted.text.lower() in tags else NO
    if isinstance(wanted, Unknown):
        return MAYBE if not wanted.is_text or any(map(wanted.lower().could_be, tags)) else NO
    if is_array(wanted):
        return any_of(_tagged(tag, tags) for tag in wanted)
    return MAYBE if is_number(wanted) else known(wanted is not None and str(wanted).lower() in tags)
