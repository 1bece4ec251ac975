"""Whether a row passes a query's filter is decided here, as far as the row is known."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, known, negated
from pdbaudit.puppet import pql_regex
from pdbaudit.puppet.pql_syntax import (
    FieldTest,
    Filter,
    Joined,
    RejectedQueryError,
    Select,
    Subquery,
    UnanswerableQueryError,
)
from pdbaudit.puppet.pql_values import (
    ABSENT,
    PartialHash,
    Row,
    as_text,
    follow,
    json_rank,
    path_of,
    serialised,
)
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array, is_number

# The values by which a row is joined with a subquery.
_Key = tuple[str | Unknown | None, ...]
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class RowMatcher:
    def __init__(self, matching: Callable[[Select], Iterable[tuple[Row, Verdict]]]) -> None:
        """`matching` gives the rows that a subquery returns, or may."""
        self._matching = matching
        self._returned = cache(self._find_returned)

    def matches(self, condition: Filter, row: Row, is_negated: bool = False) -> Verdict:
        """Return whether the row passes the condition, or with `is_negated` its opposite.

        Negation is passed down to each test, because in SQL a null fails both.
        """
        if isinstance(condition, Joined):
            if condition.operator == "not" and _follows_a_missing_key(condition.parts[0], row):
                # Whether such a row is returned depends on PuppetDB's version: 7.17 and 8.5 do.
                return MAYBE
            if condition.operator == "not":
                return self.matches(condition.parts[0], row, not is_negated)
            combined = all_of if (condition.operator == "and") != is_negated else any_of
            return combined(self.matches(part, row, is_negated) for part in condition.parts)
        if isinstance(condition, Subquery):
            verdict = self._is_among(_key(row, condition.fields), condition.query, is_negated)
        else:
            verdict = _passes(condition, row)
        if verdict is None:
            return NO
        return negated(verdict) if is_negated else verdict

    def _is_among(self, key: _Key, select: Select, is_negated: bool) -> Verdict | None:
        """Return whether a subquery returns the key, or None for SQL's null."""
        returned, has_null = self._returned(select)
        if not returned:
            return NO
        if UNKNOWN in key:
            return MAYBE
        if is_negated and (None in key or has_null is not NO):
            return None if len(key) == 1 and has_null is YES else MAYBE
        return None if None in key else returned.get(key, NO)

    def _find_returned(self, select: Select) -> tuple[dict[_Key, Verdict], Verdict]:
        """Return the values of a subquery's rows, and whether there is a null among them."""
        found: dict[_Key, Verdict] = {}
        for row, verdict in self._matching(select):
            if UNKNOWN in (key := _key(row, select.fields)):
                raise UnanswerableQueryError(f"needs a {select.fields[0]} that is not read")
            found[key] = max(verdict, found.get(key, NO))
        return found, any_of(verdict for key, verdict in found.items() if None in key)


def _key(row: Row, fields: tuple[str, ...]) -> _Key:
    values = [row.get(field, UNKNOWN) for field in fields]
    return tuple(each if each is None or each is UNKNOWN else as_text(each) for each in values)


def _follows_a_missing_key(condition: Filter, row: Row) -> bool:
    """PuppetDB adds to some tests that the path's first key exists. Return whether that fails."""
    if not isinstance(condition, FieldTest) or "." not in condition.field or condition.as_json:
        return False
    path = path_of(condition.field)
    has_index = any(isinstance(step, int) for step in path)
    if condition.operator == "is null" or (condition.operator == "=" and not has_index):
        return False
    return follow(row, path[:2]) is ABSENT


def _passes(test: FieldTest, row: Row) -> Verdict | None:
    """Return the verdict of one test, or None for SQL's null."""
    if test.as_json:
        return _has_parameter(test, row.get("parameters", PartialHash()))
    if "." in test.field:
        return _passes_at_path(test, row)
    stored = row.get("tags" if test.field == "tag" else test.field, UNKNOWN)
    if isinstance(stored, Unknown):
        return MAYBE
    if test.operator == "is null":
        return known(stored is None)
    if test.field in ("tag", "tags"):
        return any_of(_is_tag(test, tag) for tag in stored)
    if stored is None and test.field != "value":
        return NO if test.operator == "~" else None
    if test.operator in _ORDERS and not is_number(stored):
        return NO
    return _compared(test, stored)


def _is_tag(test: FieldTest, tag: str | Unknown) -> Verdict:
    if isinstance(tag, Unknown):
        return MAYBE
    return known(tag == test.value) if test.operator == "=" else _search(test.value, tag)


def _passes_at_path(test: FieldTest, row: Row) -> Verdict | None:
    path = path_of(test.field)
    has_index = any(isinstance(step, int) for step in path)
    if test.operator == "is null":
        stored = follow(row, path)
        if has_index or isinstance(stored, Unknown):
            return MAYBE
        return None if stored is ABSENT else known(stored is None)
    stored = follow(row, path, digits_index=test.operator == "=" and not has_index)
    if isinstance(stored, Unknown):
        return MAYBE
    if test.operator == "=" and not any(str(step).isdecimal() for step in path):
        return known(_contains(stored, test.value))
    if stored is ABSENT:
        return NO if _follows_a_missing_key(test, row) else None
    return _compared(test, stored)


def _has_parameter(test: FieldTest, parameters: Mapping[str, Value]) -> Verdict:
    """Decide a `["parameter", NAME]`. With `~`, NAME is a regex too, and values keep quotes."""
    name, wanted = test.field.partition(".")[2], serialised(test.value)
    if test.operator == "=":
        stored = follow({"parameters": parameters}, ("parameters", name))
        if isinstance(stored, Unknown):
            return MAYBE
        return known(stored is not ABSENT and serialised(stored) == wanted)
    if isinstance(parameters, PartialHash):
        return MAYBE
    verdicts = []
    for key, value in parameters.items():
        verdicts.append(min(_search(name, key), _search(wanted, serialised(value))))
    return any_of(verdicts)


def _search(pattern: str, text: str) -> Verdict:
    """Where PostgreSQL compiles a regex only for some rows, a faulty one need not be an error."""
    try:
        return pql_regex.search(pattern, text)
    except RejectedQueryError as error:
        raise UnanswerableQueryError(error) from None


def _compared(test: FieldTest, stored: Value) -> Verdict | None:
    if test.operator == "=":
        return known(_equals(stored, test.value))
    if test.operator == "in":
        return known(any(_equals(stored, each) for each in test.value))
    if test.operator == "~":
        return None if stored is None else _search(test.value, as_text(stored))
    if test.operator == "~>":
        is_as_long = known(len(stored) == len(test.value))
        return all_of([is_as_long, *map(_matches_step, test.value, stored)])
    are_strings = isinstance(stored, str) and isinstance(test.value, str)
    if are_strings and stored != test.value and re.search("[^0-9a-z]", stored + test.value):
        return MAYBE  # It depends on the database's collation.
    return known(_ORDERS[test.operator](json_rank(stored), json_rank(test.value)))


def _matches_step(pattern: Value, step: str | int) -> Verdict:
    """In a `~>`, a number matches only indexes, and a string of digits only keys."""
    if str(pattern).isdecimal() and isinstance(pattern, str) != isinstance(step, str):
        return NO
    return _search(str(pattern), str(step))


def _equals(stored: Value, wanted: Value) -> bool:
    if is_array(stored) and is_array(wanted):
        return len(stored) == len(wanted) and all(map(_equals, stored, wanted))
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)


def _contains(stored: Value, wanted: Value) -> bool:
    """At a path, a list is "equal" to every list that has its items."""
    if not (is_array(stored) and is_array(wanted)):
        return _equals(stored, wanted)
    return all(any(_contains(item, each) for item in stored) for each in wanted)
