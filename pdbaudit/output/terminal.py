"""Text for people: safe to show, and fitted to the width of the terminal."""

import os
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from tabulate import tabulate

from pdbaudit.common.escaping import printable
from pdbaudit.common.wrapping import paragraph
from pdbaudit.puppet.names import readable

LABEL_WIDTH = 16
_LONGEST_CELL = 400
_INDENT = "  "
_STYLES = {"error": "1;31", "warning": "1;33", "info": "1;36", "bold": "1", "faint": "2"}


class Terminal:
    """Lays text out for a stream: in 80 plain columns, unless that is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self.width, self._coloured = 80, False
        if stream.isatty():
            self.width = max(60, min(shutil.get_terminal_size().columns, 140))
            self._coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._coloured else text

    def paragraph(self, text: str, first: str = "", rest: str | None = None) -> str:
        return paragraph(printable(readable(text)), self.width, first, rest)

    def labelled(self, label: str, *lines: str) -> str:
        text = "\n".join(map(printable, lines))
        return paragraph(readable(text), self.width, f"  {label}".ljust(LABEL_WIDTH))

    def facts(self, texts: dict[str, str]) -> list[str]:
        """Each text that is not empty, behind its label."""
        return [self.labelled(label, text) for label, text in texts.items() if text]

    def bullets(self, heading: str, items: Iterable[str]) -> str:
        """Nothing at all if there are no items."""
        lines = [self.paragraph(item, "  - ") for item in items]
        return "\n".join([heading, *lines]) if lines else ""

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
        """The widest columns wrap, between words, until the table fits."""
        cells = [list(map(_cell, row)) for row in rows]
        # tabulate leaves two spaces after a header, and two between columns.
        least = [len(header) + 2 for header in headers]
        widths = list(least)
        for row in cells:
            widths = list(map(max, widths, map(len, row)))
        for _ in range(sum(widths) + 2 * (len(widths) - 1) + len(_INDENT) - self.width):
            widest = max(range(len(widths)), key=lambda at: (widths[at] > least[at], widths[at]))
            widths[widest] = max(least[widest], widths[widest] - 1)
        wrapped = [list(map(_wrapped, row, widths)) for row in cells]
        text = tabulate(wrapped, headers, disable_numparse=True)
        return textwrap.indent(text, _INDENT)


def plain_table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """As wide as its cells."""
    body = [list(map(printable, row)) for row in rows]
    # Otherwise tabulate would print the order '01' as 1.
    return tabulate(body, list(map(printable, headers)), disable_numparse=True)


def blocks(*parts: str) -> str:
    """The parts that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, parts))


def _cell(value: object) -> str:
    text = printable(f"{value:,}" if type(value) is int else str(value))
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."


def _wrapped(text: str, width: int) -> str:
    return text if len(text) <= width else paragraph(text, width)
