"""Text that is safe and readable on a terminal."""

import os
import re
import shutil
from typing import TextIO

# Control characters, line separators, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLES = {"error": "1;31", "warning": "1;33", "info": "1;36", "bold": "1", "faint": "2"}


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters, other than those in `keep`, written as escapes."""
    return _UNSAFE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def width(stream: TextIO) -> int:
    """The columns to fill: 80 unless `stream` is a terminal."""
    return max(60, min(shutil.get_terminal_size().columns, 140)) if stream.isatty() else 80


def paint(text: str, style: str, stream: TextIO) -> str:
    if not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
