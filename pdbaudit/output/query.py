"""The rows that `pdbaudit query` gets from PuppetDB, as a table, CSV, JSON or JSON Lines.

The rows wait in a temporary file until the last has come. So an answer that is cut off prints
nothing, and a column that only the last row has is still in the header.
"""

import json
import re
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile
from typing import Any, TextIO

from pdbaudit.output.terminal import plain_table
from pdbaudit.output.writer import Cells, Listing, json_array, write_csv

_BYTES_IN_MEMORY = 16 * 1024 * 1024
_KEY_NEEDS_QUOTES = re.compile(r'[."]|^$')


def write_query_rows(
    stream: TextIO, answer: Iterable[Cells], output_format: str, flatten: bool
) -> int:
    """Write the rows, and return their number. With none, CSV and the table have no header."""
    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
        columns: dict[str, Any] = {}
        size = 0
        for row in answer:
            cells = _flatten(row) if flatten or output_format in ("table", "csv") else row
            columns.update(cells)
            spool.write(f"{json.dumps(cells)}\n".encode())
            size += 1
        spool.seek(0)
        rows = (json.loads(line) for line in spool)
        # As ASCII, JSON has escapes for all control characters, and so is safe on a terminal.
        texts = (json.dumps(row, ensure_ascii=stream.isatty()) for row in rows)
        if output_format == "json":
            stream.writelines(json_array([text] for text in texts))
            stream.write("\n")
        elif output_format == "jsonl":
            stream.writelines(f"{text}\n" for text in texts)
        elif size and output_format == "csv":
            write_csv(stream, Listing(list(columns), (_scalar_cells(row) for row in rows)))
        elif size:
            body = []
            for row in rows:
                cells = _scalar_cells(row)
                body.append([str(cells.get(column, "")) for column in columns])
            stream.write(plain_table(columns, body) + "\n")
    return size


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


def _scalar_cells(row: Cells) -> Cells:
    """Return the row without its nulls, and with its booleans, lists and objects as JSON text."""
    cells = {}
    for column, value in row.items():
        if isinstance(value, bool | list | dict):
            cells[column] = json.dumps(value, ensure_ascii=False)
        elif value is not None:
            cells[column] = value
    return cells
