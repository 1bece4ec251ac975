"""A unified diff that both `patch -p1` and `git apply` take."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from io import BytesIO
from itertools import zip_longest
from pathlib import Path

from pdbaudit.common.masking import mask

_CONTEXT = 3
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f]')


def base_folder(folders: Sequence[Path], files: Collection[Path]) -> Path:
    """Where the patch applies. Neither tool follows a link, so it must hold the real files."""
    for folder in folders:
        if all(file.is_relative_to(folder.resolve()) for file in files):
            return folder
    holding = [each.resolve() for each in folders]
    holding = [each for each in holding if any(file.is_relative_to(each) for file in files)]
    return Path(os.path.commonpath([*holding, *(file.parent for file in files)]))


def unified_diff(base: Path, old: Mapping[Path, bytes], new: Mapping[Path, bytes]) -> bytes:
    """Return the patch. A masked line would not apply, so it quotes none that holds a secret."""
    parts = []
    for path, text in new.items():
        if text != old[path]:
            name = os.fsencode(path.relative_to(base.resolve()).as_posix())
            parts += [b"--- %s\n" % _header(b"a/" + name), b"+++ %s\n" % _header(b"b/" + name)]
            context = lines_of_context(old[path], text) or 0
            parts += _hunks(_lines(old[path]), _lines(text), context)
    return b"".join(parts)


def lines_of_context(old: bytes, new: bytes) -> int | None:
    """Return how many lines around each edit are free of secrets, or None if an edit has one.

    `patch` takes uneven context for the start or end of the file, so both sides get the same.
    """
    secret = _lines_with_secrets(old) | _lines_with_secrets(new)
    context = _CONTEXT
    for number, (before, after) in enumerate(zip(_lines(old), _lines(new), strict=True)):
        if before != after:
            context = min([context, *(abs(number - each) - 1 for each in secret)])
    return context if context >= 0 else None


def _lines_with_secrets(saved: bytes) -> set[int]:
    """Return their numbers, from 0. The file is masked whole, since a key has many lines."""
    text = saved.decode(errors="replace")
    pairs = zip_longest(text.split("\n"), mask(text).split("\n"))
    return {number for number, (line, masked) in enumerate(pairs) if line != masked}


def _lines(text: bytes) -> list[bytes]:
    return BytesIO(text).readlines()


def _header(name: bytes) -> bytes:
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % ord(found[0]), name)
    return name + b"\t" if b" " in name else name


def _hunks(old: list[bytes], new: list[bytes], context: int) -> Iterator[bytes]:
    """No edit adds a line, so there is nothing to align."""
    hunks: list[range] = []
    for number in range(len(old)):
        if old[number] != new[number]:
            start = max(0, number - context)
            if hunks and start <= hunks[-1].stop:
                start = hunks.pop().start
            hunks.append(range(start, min(len(old), number + context + 1)))
    for hunk in hunks:
        lines = b"%d,%d" % (hunk.start + 1, len(hunk))
        yield b"@@ -%s +%s @@\n" % (lines, lines)
        for number in hunk:
            if old[number] == new[number]:
                yield _line(b" ", old[number])
            else:
                yield _line(b"-", old[number]) + _line(b"+", new[number])


def _line(sign: bytes, text: bytes) -> bytes:
    return sign + text + (b"" if text.endswith(b"\n") else b"\n\\ No newline at end of file\n")
