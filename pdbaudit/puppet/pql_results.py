"""The rows that pass a query's filter are grouped, ordered, cut and projected here."""

import json
import re
from collections.abc import Sequence
from functools import partial

from pdbaudit.common.grouping import grouped
from pdbaudit.puppet.pql_ast import COLUMNS
from pdbaudit.puppet.pql_json import as_stored
from pdbaudit.puppet.pql_matching import ABSENT, Partly, Row, json_rank, value_at
from pdbaudit.puppet.pql_syntax import Select, UnanswerableQueryError
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value

_COUNT = re.compile(r"count\((\w*)\)")
_LONGEST_COLUMN_NAME = 63


def results(select: Select, rows: Sequence[Row]) -> list[dict[str, Value]]:
    """Return PuppetDB's answer, or raise UnanswerableQueryError.

    A query that names no fields gets the columns that are known of all its rows.
    """
    columns = [_COUNT.sub("count", field) for field in select.fields]
    if len(set(columns)) < len(columns) or any(len(c) > _LONGEST_COLUMN_NAME for c in columns):
        raise UnanswerableQueryError("returns a field twice, or one with a very long name")
    rows = page(select, _groups(select, rows) if select.summarises else rows)
    if not columns:
        for column in COLUMNS[select.entity]:
            # Parameters are what such a query is for, so they are never left out.
            if column == "parameters" or all(is_known(row, column) for row in rows):
                columns.append(column)
    return [{column: as_stored(_value(row, column)) for column in columns} for row in rows]


def page(select: Select, rows: Sequence[Row]) -> Sequence[Row]:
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
            shown = [_value(row, _COUNT.sub("count", field)) for field in select.fields]
            looks.add(repr(shown or row))
    if len(looks) > 1:
        raise UnanswerableQueryError("has a limit or an offset, and no order that picks its rows")


def _groups(select: Select, rows: Sequence[Row]) -> list[Row]:
    counted = ""
    for field in (*select.fields, *(field for field, _ in select.order_by)):
        if call := _COUNT.fullmatch(field):
            counted = call[1]
        elif field not in select.group_by:
            raise UnanswerableQueryError(f"sums up its rows with {field}")
    if counted and COLUMNS[select.entity].get(counted) in (None, "json"):
        raise UnanswerableQueryError(f"counts {counted}")

    def count(alike: Sequence[Row]) -> int:
        """Of a column, SQL counts what is not null."""
        return sum(not counted or _value(row, counted) is not None for row in alike)

    def key(row: Row) -> str:
        return json.dumps([_value(row, field) for field in select.group_by], sort_keys=True)

    if not select.group_by:
        return [{"count": count(rows)}]
    return [{**alike[0], "count": count(alike)} for alike in grouped(rows, key).values()]


def _rank(field: str, row: Row) -> tuple[bool, Value]:
    """SQL's null comes last. That of the column `value` is JSON's, which comes first."""
    value = _value(row, field)
    if isinstance(value, list | dict):
        raise UnanswerableQueryError(f"is ordered by {field}, which holds a list or a hash")
    return value is None and field != "value", json_rank(value)


def is_known(row: Row, field: str) -> bool:
    value = value_at(row, field)
    return not isinstance(value, Unknown | Partly) and not (field == "tags" and UNKNOWN in value)


def _value(row: Row, field: str) -> Value:
    if not is_known(row, field):
        raise UnanswerableQueryError(f"needs {field}, which is not read of such rows")
    value = value_at(row, field)
    return None if value is ABSENT else value
