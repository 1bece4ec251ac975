"""This module reads the small files that users write, and finds those that ship with pdbaudit.

It also notes each file that a command reads, so that the command writes over none of them, under
any of their names.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pdbaudit.common.errors import UsageError

_Identity = tuple[int, int]  # a file's device and inode
_READ: ContextVar[set[_Identity] | None] = ContextVar("files_read", default=None)
_CODE_FOLDERS: ContextVar[set[Path] | None] = ContextVar("code_folders", default=None)
# This matches the files that Puppet, Hiera or r10k may read, by their path within a code folder.
_CODE_OR_DATA = re.compile(
    r"""\.(?:pp|epp|erb|rb|e?yaml|yml|conf)$
    | /(?:Puppetfile|metadata\.json)$
    | /(?:files|templates|lib|tasks|facts\.d|scripts)/
    | /[^/]*(?:data|hiera)[^/]*/.*\.json$""",
    re.VERBOSE,
)


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """For the length of one command, note the files that it reads, so that it overwrites none."""
    read, folders = _READ.set(set()), _CODE_FOLDERS.set(set())
    try:
        yield
    finally:
        _READ.reset(read)
        _CODE_FOLDERS.reset(folders)


def note_read(path: Path | str) -> None:
    read = _READ.get()
    if read is not None and (identity := _identity(path)):
        read.add(identity)


def note_code_folder(folder: Path) -> None:
    if (folders := _CODE_FOLDERS.get()) is not None:
        folders.add(folder)


def was_read(path: Path) -> bool:
    return _identity(path) in (_READ.get() or ())


def refuse_to_replace_an_input(path: Path) -> None:
    if was_read(path):
        raise UsageError(f"Writing {path} would replace a file that this command reads.")


def refuse_to_replace_code(path: Path) -> None:
    """Raise if the path is a manifest or data in a folder of code, even one that was not read.

    Any other file there, such as an earlier report, may be replaced.
    """
    if not _identity(path):
        return
    for folder in _CODE_FOLDERS.get() or ():
        # A link may lead into the folder, or out of it.
        for full in (os.path.abspath, os.path.realpath):
            file, top = Path(full(path)), full(folder)
            if file.is_relative_to(top) and _CODE_OR_DATA.search(f"/{file.relative_to(top)}"):
                raise UsageError(f"Writing {path} would replace code or data in {folder}.")


def _identity(path: Path | str) -> _Identity | None:
    """Return a regular file's device and inode, or None: /dev/null may be both read and written."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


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


_PACKAGE = Path(__file__).parent.parent
# A wheel carries the queries and the demo inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "queries").is_dir() else _PACKAGE.parent

QUERIES = _ROOT / "queries"
SAMPLE_DATA = _ROOT / "sample_data"
