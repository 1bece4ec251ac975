"""A unified diff that both `patch -p1` and `git apply` take."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path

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
    parts = []
    for path, text in new.items():
        if text != old[path]:
            name = os.fsencode(path.relative_to(base.resolve()).as_posix())
            parts += [b"--- %s\n" % _header(b"a/" + name), b"+++ %s\n" % _header(b"b/" + name)]
            parts += _hunks(BytesIO(old[path]).readlines(), BytesIO(text).readlines())
    return b"".join(parts)


def _header(name: bytes) -> bytes:
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % ord(found[0]), name)
    return name + b"\t" if b" " in name else name


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    """No edit adds a line, so there is nothing to align."""
    hunks: list[range] = []
    for number in range(len(old)):
        if old[number] != new[number]:
            start = max(0, number - _CONTEXT)
            if hunks and start <= hunks[-1].stop:
                start = hunks.pop().start
            hunks.append(range(start, min(len(old), number + _CONTEXT + 1)))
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
