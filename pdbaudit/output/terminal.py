"""Text that is safe and readable on a terminal."""

import os
import shutil
from typing import TextIO

_STYLES = {"error": "1;31", "warning": "1;33", "info": "1;36", "bold": "1", "faint": "2"}


def width(stream: TextIO) -> int:
    """The columns to fill: 80 unless `stream` is a terminal."""
    return max(60, min(shutil.get_terminal_size().columns, 140)) if stream.isatty() else 80


def paint(text: str, style: str, stream: TextIO) -> str:
    if not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
