"""Whether PuppetDB would return a row for a query, as far as the row is known."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, known, negated
from pdbaudit.puppet.manifests import regexes
from pdbaudit.puppet.pql_syntax import Filter, Joined, RefusedQueryError, Select, Subquery, Test
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array, is_number

# By column. A value that is not known is UNKNOWN, and so are the other keys of a `Partly` hash.
Row = Mapping[str, Value]
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_STEP = re.compile(r'"([^"]*)"|([^."\[\]]+)')


class Partly(dict[str, Value]):
    """A hash of which only some keys were read."""

    def __missing__(self, key: str) -> Value:
        return UNKNOWN


class RowMatcher:
    def __init__(self, rows_for: Callable[[Select], Iterable[Row]]) -> None:
        """`rows_for` gives at least the rows that a subquery could return."""
        self._rows_for = rows_for
        self._returned = cache(self._find_returned)

    def matches(self, condition: Filter, row: Row, is_negated: bool = False) -> Verdict:
        """Negation is passed down, because in SQL a null fails both a test and its opposite."""
        if isinstance(condition, Joined):
            if _searches_what_is_missing(condition, row):
                return known(is_negated)
            if condition.operator == "not":
                return self.matches(Joined("and", condition.parts), row, not is_negated)
            combined = all_of if (condition.operator == "and") != is_negated else any_of
            return combined(self.matches(part, row, is_negated) for part in condition.parts)
        verdict: Verdict | None
        if isinstance(condition, Subquery):
            key = _key(row, condition.fields)
            verdict = MAYBE if UNKNOWN in key else self._returned(condition.query).get(key, NO)
        else:
            verdict = _passes(condition, row)
        if verdict is None:
            return NO
        return negated(verdict) if is_negated else verdict

    def _find_returned(self, select: Select) -> dict[tuple[Value, ...], Verdict]:
        if select.summarises or select.is_paged or not select.fields:
            raise RefusedQueryError("has a subquery with a function, a limit or no fields")
        found: dict[tuple[Value, ...], Verdict] = {}
        for row in self._rows_for(select):
            if (verdict := self.matches(select.filter, row)) is not NO:
                if UNKNOWN in (key := _key(row, select.fields)):
                    raise RefusedQueryError(f"needs the {select.fields[0]} of other resources")
                found[key] = max(verdict, found.get(key, NO))
        return found


def _searches_what_is_missing(condition: Filter, row: Row) -> bool:
    """A `~` on a path that is not there fails, even with a `!` right before it."""
    if isinstance(condition, Joined):
        return condition.operator == "not" and _searches_what_is_missing(condition.parts[0], row)
    if not (isinstance(condition, Test) and condition.operator == "~" and "." in condition.field):
        return False
    return value_at(row, condition.field) is None


def _key(row: Row, fields: tuple[str, ...]) -> tuple[Value, ...]:
    values = (value_at(row, field) for field in fields)
    return tuple(each if isinstance(each, Unknown) else str(each) for each in values)


def value_at(row: Row, field: str) -> Value:
    column, *steps = (quoted or plain for quoted, plain in _STEP.findall(field) or [("", "")])
    if column not in row:
        raise RefusedQueryError(f"uses the field {column}")
    value = row[column]
    for step in steps:
        if is_array(value) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, Partly):
            value = value[step]
        elif not isinstance(value, Unknown):
            value = value.get(step) if isinstance(value, Mapping) else None
    return value


def _passes(test: Test, row: Row) -> Verdict | None:
    """None is SQL's null."""
    if test.field in ("tag", "tags"):
        return _has_tag(test, value_at(row, "tags"))
    stored = value_at(row, test.field)
    if isinstance(stored, Unknown):
        return MAYBE
    is_dotted = "." in test.field
    if is_dotted and test.operator == "in":
        # PuppetDB 7 fails on it.
        return MAYBE
    if test.operator == "is null":
        # Of a path, it asks for a null that is stored, and those are not told from none.
        return MAYBE if is_dotted and stored is None else known(stored is None)
    if stored is None:
        return NO if is_dotted and test.operator in ("=", "~") else None
    return _compared(test, stored)


def _has_tag(test: Test, tags: Iterable[str | Unknown]) -> Verdict:
    if test.operator not in ("=", "~"):
        raise RefusedQueryError(f"uses '{test.operator}' on tags")
    if test.operator == "=":
        test = Test(test.field, "=", str(test.value).lower())
    return any_of(MAYBE if isinstance(tag, Unknown) else _compared(test, tag) for tag in tags)


def _compared(test: Test, stored: Value) -> Verdict:
    if test.operator in ("=", "in"):
        wanted = test.value if test.operator == "in" else (test.value,)
        alike = (each for each in wanted if isinstance(each, bool) == isinstance(stored, bool))
        return known(stored in alike)
    if test.operator == "~":
        if not (isinstance(stored, str) and isinstance(test.value, str)):
            return MAYBE
        pattern = None if "\n" in stored else regexes.compiled(test.value, stored)
        return MAYBE if pattern is None else known(pattern.search(stored) is not None)
    if is_number(stored) and is_number(test.value):
        return YES if _ORDERS[test.operator](stored, test.value) else NO
    return MAYBE
