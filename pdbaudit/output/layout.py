"""Labelled text and tables for people, fitted to the width of the terminal."""

import textwrap
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from pdbaudit.common.escaping import printable
from pdbaudit.common.wrapping import paragraph

LABEL_WIDTH = 16
_LONGEST_CELL = 400


def labelled(label: str, text: str, width: int) -> str:
    return paragraph(text, width, f"  {label}".ljust(LABEL_WIDTH))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], width: int, indent: int = 0
) -> str:
    """The widest columns wrap until the table fits."""
    cells = [list(map(_cell, row)) for row in rows]
    # tabulate leaves two spaces after a header, and two between columns.
    least = [len(header) + 2 for header in headers]
    widths = list(least)
    for row in cells:
        widths = list(map(max, widths, map(len, row)))
    for _ in range(sum(widths) + 2 * (len(widths) - 1) + indent - width):
        widest = max(range(len(widths)), key=lambda at: (widths[at] > least[at], widths[at]))
        widths[widest] = max(least[widest], widths[widest] - 1)
    wrapped = [list(map(_wrapped, row, widths)) for row in cells]
    text = tabulate(wrapped, headers, disable_numparse=True)
    return textwrap.indent(text, " " * indent)


def _cell(value: object) -> str:
    text = printable(f"{value:,}" if type(value) is int else str(value))
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."


def _wrapped(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.fill(text, width, break_on_hyphens=False)
