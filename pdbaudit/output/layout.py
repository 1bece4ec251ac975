"""Wrapped paragraphs and tables for people, fitted to the width of the terminal."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tabulate import tabulate

from pdbaudit.common.escaping import printable
from pdbaudit.puppet.names import host_name

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet

LABEL_WIDTH = 16
_LONGEST_CELL = 400
_MARGIN = re.compile(r"^(\d\. | +)")


def paragraph(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """Paths and expressions are never broken at a hyphen or inside, so they can be copied."""
    rest = " " * len(first) if rest is None else rest
    return "\n".join(
        textwrap.fill(
            printable(line),
            width,
            initial_indent=rest if number else first,
            subsequent_indent=rest + " " * (len(line) - len(_MARGIN.sub("", line))),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for number, line in enumerate(text.split("\n"))
    )


def labelled(label: str, text: str, width: int) -> str:
    return paragraph(text, width, f"  {label}".ljust(LABEL_WIDTH))


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], width: int, indent: int = 0
) -> str:
    """The widest columns wrap until the table fits."""
    cells = [[_cell(value) for value in row] for row in rows]
    # tabulate leaves two spaces after a header, and two between columns.
    least = [len(header) + 2 for header in headers]
    widths = [max([least[at], *(len(row[at]) for row in cells)]) for at in range(len(headers))]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) + indent - width):
        widest = max(range(len(widths)), key=lambda at: (widths[at] > least[at], widths[at]))
        widths[widest] = max(least[widest], widths[widest] - 1)
    wrapped = [
        [_wrapped(cell, limit) for cell, limit in zip(row, widths, strict=True)] for row in cells
    ]
    text = tabulate(wrapped, headers, disable_numparse=True)
    return textwrap.indent(text, " " * indent)


def _cell(value: object) -> str:
    text = printable(f"{value:,}" if type(value) is int else str(value))
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."


def _wrapped(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.fill(text, width, break_on_hyphens=False)


def short_names(fleet: "Fleet") -> list[str]:
    """Each node's host name, or its certname where that is ambiguous; then "" for NONE."""
    hosts = [host_name(node.name) for node in fleet.nodes]
    times = Counter(hosts)
    named = zip(hosts, fleet.nodes, strict=True)
    return [*(host if times[host] == 1 else node.name for host, node in named), ""]
