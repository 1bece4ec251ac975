"""The rows that pass a query's filter are grouped, ordered, cut and projected here."""

import json
from collections.abc import Sequence
from functools import partial

from pdbaudit.common.grouping import grouped
from pdbaudit.puppet.pql_ast import COLUMNS
from pdbaudit.puppet.pql_syntax import Select, UnanswerableQueryError
from pdbaudit.puppet.pql_values import ABSENT, Row, in_postgres_order, is_known, json_rank, value_at
from pdbaudit.puppet.values import Value

_LONGEST_COLUMN_NAME = 63


def build_answer(select: Select, rows: Sequence[Row]) -> list[dict[str, Value]]:
    """Return PuppetDB's answer, or raise UnanswerableQueryError.

    A query that names no fields gets the columns that are known of all its rows.
    """
    columns = _named_columns(select)
    if len(set(columns)) < len(columns) or any(len(c) > _LONGEST_COLUMN_NAME for c in columns):
        raise UnanswerableQueryError("returns a field twice, or one with a very long name")
    rows = order_and_limit(select, _groups(select, rows) if select.summarises else rows)
    if not columns:
        for column in COLUMNS[select.entity]:
            # Parameters are what such a query is for, so they are never left out.
            if column == "parameters" or all(is_known(row, column) for row in rows):
                columns.append(column)
    return [{column: in_postgres_order(_value(row, column)) for column in columns} for row in rows]


def _named_columns(select: Select) -> list[str]:
    return [*select.fields, *(name for name, _ in select.functions)]


def order_and_limit(select: Select, rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that `order by`, `offset` and `limit` leave. Ties stay in their order."""
    for field, descends in reversed(select.order_by):
        is_joined = field.endswith("environment") and select.entity != "resources"
        if is_joined and select.fields and field not in select.fields:
            # PuppetDB fails on it, unless something else in the query needs the same table.
            raise UnanswerableQueryError(f"is ordered by {field}, and does not return it")
        rows = sorted(rows, key=partial(_rank, field), reverse=descends)
    end = len(rows) if select.limit is None else select.offset + select.limit
    for cut in (select.offset, end):
        if 0 < cut < len(rows):
            _require_clear_cut(select, rows, cut)
    return rows[select.offset : end]


def _require_clear_cut(select: Select, rows: Sequence[Row], cut: int) -> None:
    """Which of several tied rows PostgreSQL keeps is not defined, so they must all look alike."""

    def ranks(row: Row) -> list[Value]:
        return [_rank(field, row) for field, _ in select.order_by]

    if ranks(rows[cut - 1]) != ranks(rows[cut]):
        return
    looks = set()
    for row in rows:
        if ranks(row) == ranks(rows[cut]):
            shown = [_value(row, column) for column in _named_columns(select)]
            looks.add(repr(shown or row))
    if len(looks) > 1:
        raise UnanswerableQueryError("has a limit or an offset, and no order that picks its rows")


def _groups(select: Select, rows: Sequence[Row]) -> list[Row]:
    """Return one row for each group, with its `count`."""
    for field in (*select.fields, *dict(select.order_by)):
        if field not in select.group_by or field == "path":
            raise UnanswerableQueryError(f"uses {field} in a way that does not suit its groups")
    name, counted = select.functions[0] if select.functions else ("count", "")
    can_count = not counted or COLUMNS[select.entity].get(counted) not in (None, "json")
    if name != "count" or not can_count or len(select.functions) > 1:
        raise UnanswerableQueryError("has a function that pdbaudit does not work out")

    def count(alike: Sequence[Row]) -> int:
        """Of a column, SQL counts what is not null."""
        return sum(not counted or _value(row, counted) is not None for row in alike)

    def key(row: Row) -> str:
        """A missing key and a null look alike in the answer, but are different groups."""
        values = [(_value(row, each), value_at(row, each) is ABSENT) for each in select.group_by]
        return json.dumps(values, sort_keys=True)

    if not select.group_by:
        return [{"count": count(rows)}]
    return [{**alike[0], "count": count(alike)} for alike in grouped(rows, key).values()]


def _rank(field: str, row: Row) -> tuple[bool, Value]:
    """Return a key to sort by. SQL's null comes last, and JSON's, in `value`, comes first."""
    value = _value(row, field)
    if isinstance(value, list | dict):
        raise UnanswerableQueryError(f"is ordered by {field}, which holds a list or a hash")
    return value is None and field != "value", json_rank(value)


def _value(row: Row, field: str) -> Value:
    if not is_known(row, field):
        raise UnanswerableQueryError(f"needs {field}, which is not read of such rows")
    value = value_at(row, field)
    return None if value is ABSENT else value
