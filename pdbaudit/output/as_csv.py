"""CSV whose cells a spreadsheet opens as text, never as formulas."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TextIO

from pdbaudit.common.escaping import printable

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


@lru_cache(maxsize=1 << 16)
def _text_cell(text: str, on_terminal: bool) -> str:
    if on_terminal:
        text = printable(text, keep="\n\t")
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write the header, then the rows. None is an empty cell, and numbers stay as they are."""
    on_terminal = stream.isatty()
    writer = csv.writer(stream)
    writer.writerow([_text_cell(column, on_terminal) for column in columns])
    writer.writerows(
        [_text_cell(cell, on_terminal) if isinstance(cell, str) else cell for cell in row]
        for row in rows
    )


def cell_encoder(stream: TextIO) -> Callable[[str, object], str]:
    """Encodes one cell as `write_csv` does, for rows that share most of their cells."""
    on_terminal = stream.isatty()

    def encode(column: str, value: object) -> str:
        text = _text_cell(value, on_terminal) if isinstance(value, str) else value
        buffer = io.StringIO(newline="")
        # A lone empty cell would be written as "".
        csv.writer(buffer).writerow([text, None])
        return buffer.getvalue().removesuffix(",\r\n")

    return encode
