"""This module lays text out for people, and shows a status line during long work.

All text passes through `printable`, which masks secrets and escapes control characters.
"""

import os
import shutil
import textwrap
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Self, TextIO

from tabulate import tabulate

from pdbaudit.common.escaping import for_message, paragraph, printable
from pdbaudit.puppet.resources import hide_regex_node_titles

LABEL_WIDTH = 16
SECONDS_BEFORE_PROGRESS = 1.0
_SECONDS_BETWEEN_UPDATES = 0.25
_LONGEST_CELL = 400
_TABLE_INDENT = "  "
_CODE_INDENT = "    "
_STYLES = {"error": "1;31", "warning": "1;33", "info": "1;36", "bold": "1", "faint": "2"}


class Terminal:
    """A Terminal formats text for a stream. A file or a pipe gets 80 columns, and no colour."""

    def __init__(self, stream: TextIO) -> None:
        self.width = 80
        self._coloured = False
        if stream.isatty():
            self.width = max(60, min(shutil.get_terminal_size().columns, 140))
            self._coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def paint(self, text: str, style: str) -> str:
        """Return the text in a style: "bold", "faint", or the colour of a severity."""
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._coloured else text

    def paragraph(self, text: str, first: str = "", rest: str | None = None) -> str:
        """Return the text wrapped, with `first` before its first line and `rest` before others."""
        return self._wrap(printable(text), first, rest)

    def labelled(self, label: str, *lines: str) -> str:
        """Return the lines wrapped in a column to the right of the label."""
        text = "\n".join(printable(line) for line in lines)
        return self._wrap(text, f"  {label}".ljust(LABEL_WIDTH))

    def _wrap(self, text: str, first: str, rest: str | None = None) -> str:
        """Return the text wrapped. Code is never broken, but is indented less if it then fits."""
        lines = []
        for line in paragraph(hide_regex_node_titles(text), self.width, first, rest).split("\n"):
            moved_left = _CODE_INDENT + line.lstrip(" ")
            lines.append(moved_left if len(moved_left) <= self.width < len(line) else line)
        return "\n".join(lines)

    def facts(self, texts: dict[str, str]) -> list[str]:
        """Return each text that is not empty, with its key as the label."""
        return [self.labelled(label, text) for label, text in texts.items() if text]

    def bullets(self, heading: str, items: Iterable[str]) -> str:
        """Return a list under its heading, or an empty string if there are no items."""
        lines = [self.paragraph(item, "  - ") for item in items]
        return "\n".join([heading, *lines]) if lines else ""

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
        """Return an indented table, whose widest columns are wrapped until it fits."""
        body = []
        for row in rows:
            body.append([_format_cell(value) for value in row])
        widths = self._column_widths(headers, body)
        for cells in body:
            for column, width in enumerate(widths):
                if len(cells[column]) > width:
                    cells[column] = paragraph(cells[column], width)
        return textwrap.indent(tabulate(body, headers, disable_numparse=True), _TABLE_INDENT)

    def _column_widths(self, headers: Sequence[str], body: list[list[str]]) -> list[int]:
        # tabulate leaves two spaces after a header, and two between columns.
        narrowest = [len(header) + 2 for header in headers]
        room = self.width - len(_TABLE_INDENT) - 2 * (len(headers) - 1)
        widths = list(narrowest)
        for cells in body:
            widths = [max(width, len(cell)) for width, cell in zip(widths, cells, strict=True)]
        while sum(widths) > room and widths != narrowest:
            shrinkable = [at for at in range(len(widths)) if widths[at] > narrowest[at]]
            widths[max(shrinkable, key=lambda at: widths[at])] -= 1
        return widths


def _format_cell(value: object) -> str:
    text = printable(f"{value:,}" if type(value) is int else str(value))
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."


def plain_table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Return a table in which nothing is wrapped or cut, however wide that makes it."""
    body = []
    for row in rows:
        body.append([printable(cell) for cell in row])
    # With its parsing of numbers, tabulate would print the order '01' as 1.
    return tabulate(body, [printable(header) for header in headers], disable_numparse=True)


def join_blocks(*blocks: str) -> str:
    """Return the blocks that are not empty, with a blank line between them."""
    return "\n\n".join(block for block in blocks if block)


class Progress:
    """Progress shows a status line while its `with` block runs, and wipes it at the end.

    The line appears only on a terminal, and only once the work has taken a second.
    """

    def __init__(self, stream: TextIO, activity: str, *, quiet: bool = False) -> None:
        self._stream = stream
        self._activity = for_message(activity)
        self._rows = 0
        self._detail = ""
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._redraw_until_finished, daemon=True)
        self._is_shown = stream.isatty() and not quiet

    def __enter__(self) -> Self:
        if self._is_shown:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._is_shown:
            self._thread.join()

    def advance(self, rows: int) -> None:
        """Add to the number of rows that the line shows."""
        self._rows += rows
        self._detail = f", {self._rows:,} rows" if self._rows else ""

    def show_share(self, done: int, begun: int) -> None:
        """Have the line show how many of the tasks begun so far are done."""
        self._detail = f", {done:,} of {begun:,}"

    def _redraw_until_finished(self) -> None:
        started = time.monotonic()
        line = ""
        pause = SECONDS_BEFORE_PROGRESS
        while not self._finished.wait(pause):
            line = f"{self._activity}: {time.monotonic() - started:.0f} s{self._detail}"
            # A line that wrapped could not be overwritten, so only its end is kept.
            room = Terminal(self._stream).width - 1
            line = line[-room:]
            print(f"\r{line}", end="", file=self._stream, flush=True)
            pause = _SECONDS_BETWEEN_UPDATES
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=self._stream, flush=True)
