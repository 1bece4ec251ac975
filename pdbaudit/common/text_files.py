"""Small text files that users write: settings, tokens, queries and policies."""

import sys
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.common.files_read import note_read

LARGEST_TEXT = 1 << 20


def read_text(path: Path | str, noun: str = "") -> str:
    """Return the text of a UTF-8 file. With the noun "policy", errors say "the policy PATH"."""
    note_read(path)
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(LARGEST_TEXT + 1)
    except OSError as error:
        name = f"the {noun} {path}" if noun else path
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
    return _decoded(content, f"The {noun} {path}" if noun else str(path))


def read_standard_input() -> str:
    note_read("/dev/stdin")
    try:
        content = sys.stdin.buffer.read(LARGEST_TEXT + 1)
    except OSError as error:
        raise UsageError(f"Cannot read standard input: {error.strerror}.") from None
    return _decoded(content, "Standard input")


def _decoded(content: bytes, name: str) -> str:
    """Return the text with plain line ends. No error quotes it, since it may hold a secret."""
    if len(content) > LARGEST_TEXT:
        raise UsageError(f"{name} is over the limit of 1 MiB. Is it the right file?")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
