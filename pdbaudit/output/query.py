"""The rows that `pdbaudit query` gets from PuppetDB, as a table, CSV, JSON or JSON Lines.

The rows wait in a temporary file until the last has come. So an answer that is cut off prints
nothing, and a column that only the last row has is still in the header.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TextIO

from pdbaudit.output.terminal import plain_table
from pdbaudit.output.writer import Cells, Listing, write_csv, write_json, write_json_lines

_BYTES_IN_MEMORY = 16 * 1024 * 1024
_KEY_NEEDS_QUOTES = re.compile(r'[."]|^$')


class SpooledRows:
    """SpooledRows holds all the rows of a query in a file, and knows their number and columns."""

    def __init__(self, rows: Iterable[Cells], spool: IO[bytes]) -> None:
        self._spool = spool
        self.size = 0
        columns: dict[str, Any] = {}
        for row in rows:
            columns.update(row)
            spool.write(f"{json.dumps(row)}\n".encode())
            self.size += 1
        self.columns = list(columns)

    def __iter__(self) -> Iterator[Cells]:
        self._spool.seek(0)
        return (json.loads(line) for line in self._spool)


@contextmanager
def spool_rows(rows: Iterable[Cells], *, flat: bool) -> Iterator[SpooledRows]:
    """Read all the rows, flattened if `flat`, and keep them for the length of the block."""
    if flat:
        rows = (_flatten(row) for row in rows)
    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
        yield SpooledRows(rows, spool)


def _flatten(row: Cells) -> Cells:
    """Return {"os": {"name": x}} as {"os.name": x}. Lists and empty objects stay whole."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict) and value:
            flat |= _flatten({f"{name}.{_quote_key(key)}": item for key, item in value.items()})
        else:
            flat[name] = value
    return flat


def _quote_key(key: str) -> str:
    """Quote a key as PQL does, so that {"a.b": 1} and {"a": {"b": 2}} do not share a column."""
    return json.dumps(key, ensure_ascii=False) if _KEY_NEEDS_QUOTES.search(key) else key


def write_query_rows(stream: TextIO, rows: SpooledRows, output_format: str) -> None:
    """Write the rows. With no rows, the columns are unknown, so CSV and the table are empty."""
    if output_format == "json":
        write_json(stream, Listing((), rows), ascii_only=stream.isatty())
    elif output_format == "jsonl":
        write_json_lines(stream, rows, ascii_only=stream.isatty())
    elif rows.size and output_format == "csv":
        write_csv(stream, Listing(rows.columns, (_scalar_cells(row) for row in rows)))
    elif rows.size:
        body = []
        for row in rows:
            cells = _scalar_cells(row)
            body.append([str(cells.get(column, "")) for column in rows.columns])
        stream.write(plain_table(rows.columns, body) + "\n")


def _scalar_cells(row: Cells) -> Cells:
    """Return the row without its nulls, and with its booleans, lists and objects as JSON text."""
    cells = {}
    for column, value in row.items():
        if isinstance(value, bool | list | dict):
            cells[column] = json.dumps(value, ensure_ascii=False)
        elif value is not None:
            cells[column] = value
    return cells
