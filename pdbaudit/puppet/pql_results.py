"""What PuppetDB returns, given the rows that pass a query's filter."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from pdbaudit.common.grouping import grouped
from pdbaudit.puppet.pql_matching import Partly, Row, value_at
from pdbaudit.puppet.pql_syntax import RefusedQueryError, Select
from pdbaudit.puppet.values import Unknown, Value, is_number

_COUNT = re.compile(r"count\((\w*)\)")


def results(select: Select, rows: Sequence[Row]) -> list[dict[str, Value]]:
    """Raises RefusedQueryError. With no `order by`, the rows stay in their order."""
    if select.is_paged and not select.order_by:
        raise RefusedQueryError("has a limit but no order")
    for field, _ in select.order_by:
        if "." in field:
            raise RefusedQueryError(f"is ordered by {field}, and PuppetDB orders only by columns")
    if select.summarises:
        rows = _groups(select, rows)
    for field, descending in reversed(select.order_by):
        rows = sorted(rows, key=partial(_rank, field), reverse=descending)
    rows = rows[select.offset :][: select.limit]
    columns = [_COUNT.sub("count", field) for field in select.fields]
    return [{column: _known(row, column) for column in columns or row} for row in rows]


def _groups(select: Select, rows: Sequence[Row]) -> list[Row]:
    counted = ""
    for field in select.fields:
        if call := _COUNT.fullmatch(field):
            counted = call[1]
        elif field not in select.group_by:
            raise RefusedQueryError(f"sums up by {field}")

    def count(alike: Sequence[Row]) -> int:
        """Of a column, SQL counts what is not null."""
        return sum(not counted or _known(row, counted) is not None for row in alike)

    def key(row: Row) -> str:
        return json.dumps([_known(row, field) for field in select.group_by], sort_keys=True)

    if not select.group_by:
        return [{"count": count(rows)}]
    return [{**alike[0], "count": count(alike)} for alike in grouped(rows, key).values()]


def _rank(field: str, row: Row) -> tuple[int, Any]:
    """As PostgreSQL orders JSON, with nulls last."""
    value = _known(row, field)
    if isinstance(value, list | dict):
        raise RefusedQueryError(f"is ordered by {field}, which holds a list or a hash")
    if value is None:
        return 3, 0
    return 0 if isinstance(value, str) else 1 if is_number(value) else 2, value


def _known(row: Row, field: str) -> Value:
    value = value_at(row, field)
    if field == "tags":
        return sorted({tag for tag in value if isinstance(tag, str)})
    if isinstance(value, Unknown | Partly):
        raise RefusedQueryError(f"returns {field}, which is not kept of such resources")
    return value
