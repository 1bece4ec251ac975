"""This module writes the rows of any subject as CSV or JSON.

It is the one place where those formats mask secrets, and where a cell that a spreadsheet would
run as a formula is made plain text. Rows are written as they come, so millions need no memory.
It does without pandas, whose `to_csv` is far slower on rows that share most of their cells.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.masking import mask, masked_data

Cells = Mapping[str, Any]  # one row: its value for each column
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


class RowGroup(NamedTuple):
    """A RowGroup stands for rows that differ only in the column `receiver`.

    One export can reach thousands of nodes, and this way its cells are encoded only once.
    """

    shared_cells: Mapping[str, str]
    receivers: list[str]


class Listing(NamedTuple):
    """A Listing is what a subject hands to the writer: the names of its columns, and its rows.

    A cell that a row lacks is empty, and one that is in no column is left out.
    """

    columns: Sequence[str]
    rows: Iterable[Cells | RowGroup]
    list_separator: str = " "  # between the items of a list in a CSV cell


def write_listing(stream: TextIO, listing: Listing, output_format: str) -> None:
    """Write the listing in the format "csv" or "json"."""
    if output_format == "csv":
        write_csv(stream, listing)
    else:
        write_json(stream, listing)


def write_csv(stream: TextIO, listing: Listing) -> None:
    """Write a header and then the rows. None is an empty cell, and numbers stay as they are."""
    on_terminal = stream.isatty()

    def safe_cell(value: Any) -> Any:
        value = as_one_cell(value, listing.list_separator)
        if not isinstance(value, str):
            return value
        text = printable(value, keep="\n\t") if on_terminal else mask(value)
        return f"'{text}" if _FORMULA.match(text) else text

    groups = _GroupEncoder(listing.columns, lambda _, text: _quote_for_csv(safe_cell(text)), ",")
    writer = csv.writer(stream)
    writer.writerow([safe_cell(column) for column in listing.columns])
    for row in listing.rows:
        if isinstance(row, RowGroup):
            stream.write(groups.encode(row, between_rows="\r\n") + "\r\n")
        else:
            writer.writerow([safe_cell(row.get(column)) for column in listing.columns])


def as_one_cell(value: Any, list_separator: str = " ") -> Any:
    """Return a hash as JSON, a list of strings as one string, and any other value as it is."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return list_separator.join(value)
    return value


def _quote_for_csv(text: str) -> str:
    buffer = io.StringIO(newline="")
    # The second cell keeps an empty text from being written as "".
    csv.writer(buffer).writerow([text, None])
    return buffer.getvalue().removesuffix(",\r\n")


def write_json(stream: TextIO, document: Listing | Cells) -> None:
    """Write a listing as an array with a row on each line, or an object with a key on each line.

    A value of the object may be a listing, or an iterator of further such objects. The text is
    ASCII, with escapes for all control characters, so it is safe on a terminal.
    """
    pieces = _json_listing(document) if isinstance(document, Listing) else _json_object(document)
    stream.writelines(pieces)
    stream.write("\n")


def _masked_json(value: Any) -> str:
    return json.dumps(masked_data(value))


def _json_object(members: Cells, indent: str = "") -> Iterator[str]:
    inner = indent + "  "
    before_member = "{"
    for key, value in members.items():
        yield f'{before_member}\n{inner}"{key}": '
        before_member = ","
        if isinstance(value, Listing):
            yield from _json_listing(value, inner)
        elif isinstance(value, Iterator):
            yield from json_array((_json_object(item, inner + "  ") for item in value), inner)
        else:
            yield _masked_json(value)
    yield f"\n{indent}}}"


def _json_listing(listing: Listing, indent: str = "") -> Iterator[str]:
    def encode_cell(column: str, text: str) -> str:
        return f'"{column}": {_masked_json(text)}'

    groups = _GroupEncoder(listing.columns, encode_cell, ", ")

    def encode_row(row: Cells | RowGroup) -> str:
        if isinstance(row, RowGroup):
            return "{" + groups.encode(row, between_rows=f"}},\n{indent}  {{") + "}"
        return _masked_json({column: row.get(column, "") for column in listing.columns})

    return json_array(([encode_row(row)] for row in listing.rows), indent)


def json_array(items: Iterable[Iterable[str]], indent: str = "") -> Iterator[str]:
    """Yield an array in which each item, given as pieces of JSON, begins a line."""
    before_item = "["
    for pieces in items:
        yield f"{before_item}\n{indent}  "
        yield from pieces
        before_item = ","
    yield "[]" if before_item == "[" else f"\n{indent}]"


class _GroupEncoder:
    """A _GroupEncoder writes a RowGroup's rows, and calls `encode_cell` once for a shared cell."""

    def __init__(
        self, columns: Sequence[str], encode_cell: Callable[[str, str], str], between_cells: str
    ) -> None:
        self._columns = columns
        self._between_cells = between_cells
        self._encode_cell = lru_cache(4096)(encode_cell)
        self._encode_receiver = cache(partial(encode_cell, "receiver"))

    def encode(self, group: RowGroup, between_rows: str) -> str:
        """Return all the rows of the group, with `between_rows` between each two."""
        shared = group.shared_cells
        cells = [self._encode_cell(column, shared.get(column, "")) for column in self._columns]
        position = self._columns.index("receiver")
        before = self._between_cells.join([*cells[:position], ""])
        after = self._between_cells.join(["", *cells[position + 1 :]])
        receivers = map(self._encode_receiver, group.receivers)
        return before + (after + between_rows + before).join(receivers) + after
