"""Answers a checked query from given rows, as PuppetDB and PostgreSQL would.

`RowMatcher` decides which rows pass the filter, and `build_answer` groups, orders and cuts them.
A row may be only partly known, so a test gives YES, NO or MAYBE, or None for SQL's null. Where
the answer depends on what is not known, UnanswerableQueryError is raised.
"""

import hashlib
import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, any_of, known, negated
from pdbaudit.puppet.pql_checking import COLUMNS
from pdbaudit.puppet.pql_syntax import (
    FieldTest,
    Filter,
    Joined,
    RejectedQueryError,
    Select,
    Subquery,
    UnanswerableQueryError,
)
from pdbaudit.puppet.regexes import postgres_search
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array, is_number

# A row's values by column. A column that it lacks is not known.
Row = Mapping[str, Value]
# What a path gives where there is no such key. None is JSON's null there.
ABSENT = object()

_STEP = re.compile(r'\.(?:"(.+?)"(?=\.|$)|([^.]+))')
_INDEXED = re.compile(r"(.+)\[([0-9]{1,9})\]")
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LONGEST_COLUMN_NAME = 63
# The values by which a row is joined with a subquery.
_JoinKey = tuple[str | Unknown | None, ...]


# The values in a row.


class PartialHash(dict[str, Value]):
    """A hash of which only some keys were read, so a key that it lacks may yet exist."""


@cache
def _split_path(field: str) -> tuple[str | int, ...]:
    """Split `facts.disks[1].size` into its column, keys and indexes."""
    column = field.partition(".")[0]
    steps: list[str | int] = [column]
    for quoted, plain in _STEP.findall(field, len(column)):
        if plain.startswith("match("):
            raise UnanswerableQueryError("uses match() in a path")
        indexed = _INDEXED.fullmatch(quoted or plain)
        steps += [indexed[1], int(indexed[2])] if indexed else [quoted or plain]
    return ("facts", *steps) if column == "trusted" and len(steps) > 1 else tuple(steps)


def value_at(row: Row, field: str) -> Value:
    """Return a column, or what is at a dotted path in one. It may be ABSENT or UNKNOWN."""
    return _follow(row, _split_path(field))


def _follow(row: Row, path: Sequence[str | int], digits_index: bool = False) -> Value:
    """Return what is at a path. With `digits_index`, a key such as "1" indexes a list too."""
    value = row.get(str(path[0]), UNKNOWN)
    for step in path[1:]:
        if value is ABSENT or isinstance(value, Unknown):
            break
        if isinstance(value, Mapping):
            value = value.get(step, UNKNOWN if isinstance(value, PartialHash) else ABSENT)
        elif isinstance(step, int) or (digits_index and is_array(value) and step.isdecimal()):
            # To PostgreSQL, a scalar is its own first item.
            items = value if is_array(value) else [value]
            value = items[int(step)] if int(step) < len(items) else ABSENT
        else:
            value = ABSENT
    return value


def is_known(row: Row, field: str) -> bool:
    value = value_at(row, field)
    if isinstance(value, Unknown | PartialHash):
        return False
    return field != "tags" or UNKNOWN not in value


def _json_rank(value: Value, is_outermost: bool = True) -> tuple[int, Value]:
    """Return a key by which JSON values sort as in PostgreSQL: by type, then size, then content."""
    if isinstance(value, Mapping):
        pairs = [(key, _json_rank(item, False)) for key, item in in_postgres_order(value).items()]
        return 5, (len(pairs), pairs)
    if value == [] and is_outermost:
        return -1, 0
    if isinstance(value, list):
        return 4, (len(value), [_json_rank(item, False) for item in value])
    if value is None:
        return 0, 0
    if isinstance(value, str):
        return 1, value
    return (2 if is_number(value) else 3), value


def in_postgres_order(value: Value) -> Value:
    """Return the value with the keys of its hashes in PostgreSQL's order, shortest first."""
    return _with_keys_sorted(value, lambda key: (len(key.encode()), key.encode()))


def _as_text(value: Value) -> str:
    """Return the text that PostgreSQL makes of a JSON value, to match a regex against."""
    if isinstance(value, str):
        return value
    return json.dumps(in_postgres_order(value), ensure_ascii=False)


def _serialise(value: Value) -> str:
    """Return the JSON that PuppetDB writes for a parameter."""
    # Clojure reads a key with a slash as a namespace and a name, and sorts it after the others.
    ordered = _with_keys_sorted(value, lambda key: ("/" in key and key != "/", key.split("/", 1)))
    text = json.dumps(ordered, ensure_ascii=False, separators=(",", ":"))
    # It writes the digits of a \u escape in capitals.
    return re.sub(r"(\\\\|\\u)((?<=u)\w{4})?", lambda code: code[1] + (code[2] or "").upper(), text)


def resource_hash(type_: str, title: str, parameters: Mapping[str, Value]) -> str:
    """Return the hash that PuppetDB stores in the column `resource`."""
    content = _serialise([type_, title, parameters]).encode()
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _with_keys_sorted(value: Value, order: Callable[[str], Value]) -> Value:
    if isinstance(value, Mapping):
        return {key: _with_keys_sorted(value[key], order) for key in sorted(value, key=order)}
    if isinstance(value, list):
        return [_with_keys_sorted(item, order) for item in value]
    return value


# Filtering the rows.


class RowMatcher:
    """Decides whether rows pass a filter. It runs each subquery only once."""

    def __init__(self, run_subquery: Callable[[Select], Iterable[tuple[Row, Verdict]]]) -> None:
        self._run_subquery = run_subquery
        self._returned_keys = cache(self._find_returned_keys)

    def matches(self, condition: Filter, row: Row, is_negated: bool = False) -> Verdict:
        """Return whether the row passes the condition, or with `is_negated` its opposite.

        Negation is passed down to each test, because in SQL a null fails both.
        """
        if isinstance(condition, Joined):
            if condition.operator == "not" and _lacks_first_key(condition.parts[0], row):
                # Whether such a row is returned depends on PuppetDB's version: 7.17 and 8.5 do.
                return MAYBE
            if condition.operator == "not":
                return self.matches(condition.parts[0], row, not is_negated)
            combine = all_of if (condition.operator == "and") != is_negated else any_of
            return combine(self.matches(part, row, is_negated) for part in condition.parts)
        if isinstance(condition, Subquery):
            verdict = self._is_among(_join_key(row, condition.fields), condition.query, is_negated)
        else:
            verdict = _passes(condition, row)
        if verdict is None:
            return NO
        return negated(verdict) if is_negated else verdict

    def _is_among(self, key: _JoinKey, select: Select, is_negated: bool) -> Verdict | None:
        """Return whether a subquery returns the key, or None for SQL's null."""
        returned, has_null = self._returned_keys(select)
        if not returned:
            return NO
        if UNKNOWN in key:
            return MAYBE
        if is_negated and (None in key or has_null is not NO):
            # In SQL, `x NOT IN (..., null)` is never true. Other cases of null are not worked out.
            return None if len(key) == 1 and has_null is YES else MAYBE
        return None if None in key else returned.get(key, NO)

    def _find_returned_keys(self, select: Select) -> tuple[dict[_JoinKey, Verdict], Verdict]:
        """Return whether a subquery returns each of its keys, and whether any has a null."""
        keys: dict[_JoinKey, Verdict] = {}
        for row, verdict in self._run_subquery(select):
            key = _join_key(row, select.fields)
            if UNKNOWN in key:
                raise UnanswerableQueryError(f"needs a {select.fields[0]} that is not read")
            keys[key] = max(verdict, keys.get(key, NO))
        return keys, any_of(verdict for key, verdict in keys.items() if None in key)


def _join_key(row: Row, fields: tuple[str, ...]) -> _JoinKey:
    values = [row.get(field, UNKNOWN) for field in fields]
    return tuple(value if value in (None, UNKNOWN) else _as_text(value) for value in values)


def _lacks_first_key(condition: Filter, row: Row) -> bool:
    """Return whether the row lacks `os` in a test such as `facts.os.family ~ "x"`.

    For most tests of a path, PuppetDB also requires that its first key exists.
    """
    if not isinstance(condition, FieldTest) or "." not in condition.field or condition.as_json:
        return False
    path = _split_path(condition.field)
    has_index = any(isinstance(step, int) for step in path)
    if condition.operator == "is null" or (condition.operator == "=" and not has_index):
        return False
    return _follow(row, path[:2]) is ABSENT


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
    if test.operator in _INEQUALITIES and not is_number(stored):
        return NO
    return _compare(test, stored)


def _is_tag(test: FieldTest, tag: str | Unknown) -> Verdict:
    if isinstance(tag, Unknown):
        return MAYBE
    return known(tag == test.value) if test.operator == "=" else _search(test.value, tag)


def _passes_at_path(test: FieldTest, row: Row) -> Verdict | None:
    """Decide a test of a dotted field, such as `facts.os.family`."""
    path = _split_path(test.field)
    has_index = any(isinstance(step, int) for step in path)
    if test.operator == "is null":
        stored = _follow(row, path)
        if has_index or isinstance(stored, Unknown):
            return MAYBE
        return None if stored is ABSENT else known(stored is None)
    stored = _follow(row, path, digits_index=test.operator == "=" and not has_index)
    if isinstance(stored, Unknown):
        return MAYBE
    if test.operator == "=" and not any(str(step).isdecimal() for step in path):
        return known(_contains(stored, test.value))
    if stored is ABSENT:
        return NO if _lacks_first_key(test, row) else None
    return _compare(test, stored)


def _has_parameter(test: FieldTest, parameters: Mapping[str, Value]) -> Verdict:
    """Decide a `["parameter", NAME]`. With `~`, NAME is a regex too, and values keep quotes."""
    name, wanted = test.field.partition(".")[2], _serialise(test.value)
    if test.operator == "=":
        stored = _follow({"parameters": parameters}, ("parameters", name))
        if isinstance(stored, Unknown):
            return MAYBE
        return known(stored is not ABSENT and _serialise(stored) == wanted)
    if isinstance(parameters, PartialHash):
        return MAYBE
    verdicts = []
    for key, value in parameters.items():
        verdicts.append(min(_search(name, key), _search(wanted, _serialise(value))))
    return any_of(verdicts)


def _search(pattern: str, text: str) -> Verdict:
    """Match a regex. PostgreSQL may never compile it, so a faulty one is no certain error."""
    try:
        return postgres_search(pattern, text)
    except RejectedQueryError as error:
        raise UnanswerableQueryError(error) from None


def _compare(test: FieldTest, stored: Value) -> Verdict | None:
    if test.operator == "=":
        return known(_equals(stored, test.value))
    if test.operator == "in":
        return known(any(_equals(stored, value) for value in test.value))
    if test.operator == "~":
        return None if stored is None else _search(test.value, _as_text(stored))
    if test.operator == "~>":
        is_as_long = known(len(stored) == len(test.value))
        return all_of([is_as_long, *map(_matches_step, test.value, stored)])
    are_strings = isinstance(stored, str) and isinstance(test.value, str)
    if are_strings and stored != test.value and re.search("[^0-9a-z]", stored + test.value):
        return MAYBE  # It depends on the database's collation.
    return known(_INEQUALITIES[test.operator](_json_rank(stored), _json_rank(test.value)))


def _matches_step(pattern: Value, step: str | int) -> Verdict:
    """Match one step of a `~>`. A number matches only indexes, and a string of digits only keys."""
    if str(pattern).isdecimal() and isinstance(pattern, str) != isinstance(step, str):
        return NO
    return _search(str(pattern), str(step))


def _equals(stored: Value, wanted: Value) -> bool:
    if is_array(stored) and is_array(wanted):
        return len(stored) == len(wanted) and all(map(_equals, stored, wanted))
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)


def _contains(stored: Value, wanted: Value) -> bool:
    """Decide `=` on a dotted path. A stored list matches if it has each of the wanted items."""
    if not (is_array(stored) and is_array(wanted)):
        return _equals(stored, wanted)
    return all(any(_contains(item, part) for item in stored) for part in wanted)


# Grouping, ordering and cutting the rows that pass.


def build_answer(select: Select, rows: Sequence[Row]) -> list[dict[str, Value]]:
    """Return PuppetDB's answer, given the rows that pass the filter."""
    columns = _named_columns(select)
    if len(set(columns)) < len(columns) or any(len(c) > _LONGEST_COLUMN_NAME for c in columns):
        raise UnanswerableQueryError("returns a field twice, or one with a very long name")
    rows = order_and_limit(select, _count_groups(select, rows) if select.summarises else rows)
    if not columns:  # Return the columns that are known of every row.
        for column in COLUMNS[select.entity]:
            # Parameters are what such a query is for, so they are never left out.
            if column == "parameters" or all(is_known(row, column) for row in rows):
                columns.append(column)
    answer = []
    for row in rows:
        answer.append({column: in_postgres_order(_known_value(row, column)) for column in columns})
    return answer


def _named_columns(select: Select) -> list[str]:
    return [*select.fields, *(name for name, _ in select.functions)]


def order_and_limit(select: Select, rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that `order by`, `offset` and `limit` leave. Ties stay in their order."""
    for field, descends in reversed(select.order_by):
        is_joined = field.endswith("environment") and select.entity != "resources"
        if is_joined and select.fields and field not in select.fields:
            # PuppetDB fails on it, unless something else in the query needs the same table.
            raise UnanswerableQueryError(f"is ordered by {field}, and does not return it")
        rows = sorted(rows, key=partial(_sort_key, field), reverse=descends)
    end = len(rows) if select.limit is None else select.offset + select.limit
    for cut in (select.offset, end):
        if 0 < cut < len(rows):
            _require_clear_cut(select, rows, cut)
    return rows[select.offset : end]


def _require_clear_cut(select: Select, rows: Sequence[Row], cut: int) -> None:
    """Raise if the cut falls among tied rows that differ, since PostgreSQL may keep any of them."""

    def ranks(row: Row) -> list[Value]:
        return [_sort_key(field, row) for field, _ in select.order_by]

    if ranks(rows[cut - 1]) != ranks(rows[cut]):
        return
    tied_rows = set()
    for row in rows:
        if ranks(row) == ranks(rows[cut]):
            returned = [_known_value(row, column) for column in _named_columns(select)]
            tied_rows.add(repr(returned or row))
    if len(tied_rows) > 1:
        raise UnanswerableQueryError("has a limit or an offset, and no order that picks its rows")


def _count_groups(select: Select, rows: Sequence[Row]) -> list[Row]:
    """Return one row for each group, with its `count`."""
    for field in (*select.fields, *dict(select.order_by)):
        if field not in select.group_by or field == "path":
            raise UnanswerableQueryError(f"uses {field} in a way that does not suit its groups")
    name, counted = select.functions[0] if select.functions else ("count", "")
    can_count = not counted or COLUMNS[select.entity].get(counted) not in (None, "json")
    if name != "count" or not can_count or len(select.functions) > 1:
        raise UnanswerableQueryError("has a function that pdbaudit does not work out")

    def count(group: Sequence[Row]) -> int:
        return len([row for row in group if not counted or _known_value(row, counted) is not None])

    def key(row: Row) -> str:
        # A missing key and a null look alike in the answer, but are different groups.
        values = [_known_value(row, field) for field in select.group_by]
        are_absent = [value_at(row, field) is ABSENT for field in select.group_by]
        return json.dumps([values, are_absent], sort_keys=True)

    if not select.group_by:
        return [{"count": count(rows)}]
    return [{**group[0], "count": count(group)} for group in grouped(rows, key).values()]


def _sort_key(field: str, row: Row) -> tuple[bool, Value]:
    """Return a key to sort by. SQL's null comes last, and JSON's, in `value`, comes first."""
    value = _known_value(row, field)
    if isinstance(value, list | dict) and field not in ("parameters", "value"):
        raise UnanswerableQueryError(f"is ordered by {field}, which holds a list or a hash")
    return value is None and field != "value", _json_rank(value)


def _known_value(row: Row, field: str) -> Value:
    if not is_known(row, field):
        raise UnanswerableQueryError(f"needs {field}, which is not read of such rows")
    value = value_at(row, field)
    return None if value is ABSENT else value
