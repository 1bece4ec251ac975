"""CSV whose cells a spreadsheet opens as text, never as formulas."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.masking import mask

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


def _text_cell(text: str, on_terminal: bool) -> str:
    text = printable(text, keep="\n\t") if on_terminal else mask(text)
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(
    stream: TextIO, columns: Sequence[str], records: Iterable[Mapping[str, Any]], between: str = " "
) -> None:
    """Write the header, then the rows. None is an empty cell, and numbers stay as they are."""
    on_terminal = stream.isatty()
    writer = csv.writer(stream)
    writer.writerow([_text_cell(column, on_terminal) for column in columns])
    for record in records:
        row = [one_cell(record.get(column), between) for column in columns]
        writer.writerow(_text_cell(c, on_terminal) if isinstance(c, str) else c for c in row)


def one_cell(value: Any, between: str = " ") -> Any:
    """A hash as JSON, and a list of words with `between` between them."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return between.join(value) if isinstance(value, list) else value


def encoded_cell(text: str, on_terminal: bool) -> str:
    """One cell as `write_csv` writes it, for rows that share most of their cells."""
    buffer = io.StringIO(newline="")
    # A lone empty cell would be written as "".
    csv.writer(buffer).writerow([_text_cell(text, on_terminal), None])
    return buffer.getvalue().removesuffix(",\r\n")
