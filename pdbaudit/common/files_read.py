"""The files that a command has read, so that it writes over none of them, by any of their names."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pdbaudit.common.errors import UsageError

_Identity = tuple[int, int]
_READ: ContextVar[set[_Identity] | None] = ContextVar("files_read", default=None)


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """For the length of one command."""
    token = _READ.set(set())
    try:
        yield
    finally:
        _READ.reset(token)


def note_read(path: Path | str) -> None:
    read = _READ.get()
    if read is not None and (identity := _identity(path)):
        read.add(identity)


def was_read(path: Path) -> bool:
    return _identity(path) in (_READ.get() or ())


def refuse_to_replace_an_input(path: Path) -> None:
    if was_read(path):
        raise UsageError(f"Writing {path} would replace a file that this command reads.")


def _identity(path: Path | str) -> _Identity | None:
    """Only a regular file has one: /dev/null may well be both read and written."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
