"""A manifest edited as it is saved: with its own line ends, byte order mark and stray bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fixes.patches import Patch
from pdbaudit.manifests.layout import read_text

_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_REPLACED = "\N{REPLACEMENT CHARACTER}"


def patched_file(path: Path, patches: Collection[Patch]) -> bytes:
    """A patch counts in the text as it was read, and adds no line, so lines still pair up."""
    text, saved = read_text(path), path.read_bytes()
    old_lines = text.split("\n")
    line_starts = [0, *accumulate(len(line) + 1 for line in old_lines)]
    for line, column, old, new in sorted(patches, reverse=True):
        start = line_starts[min(line - 1, len(old_lines))] + column - 1
        if not text.startswith(old, start):
            raise CannotAuditError(f"{path} has changed since it was read.")
        text = text[:start] + new + text[start + len(old) :]

    mark = BOM_UTF8 if saved.startswith(BOM_UTF8) else b""
    lines = saved.removeprefix(mark).split(b"\n")
    for number, (old, new) in enumerate(zip(old_lines, text.split("\n"), strict=True)):
        if new != old:
            lines[number] = _saved_like(lines[number], new)
    return mark + b"\n".join(lines)


def _saved_like(saved: bytes, edited: str) -> bytes:
    """The edited line, with what reading it dropped or replaced."""
    runs = _NOT_ASCII.findall(saved)
    strays = (run for run in runs if _REPLACED in run.decode(errors="replace"))

    def restored(run: re.Match[bytes]) -> bytes:
        return next(strays, run[0]) if _REPLACED in run[0].decode() else run[0]

    line = _NOT_ASCII.sub(restored, edited.encode())
    return line + b"\r" if saved.endswith(b"\r") and not line.endswith(b"\r") else line
