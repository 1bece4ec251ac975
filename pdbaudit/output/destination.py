"""Standard output, or a file that appears whole or not at all."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO, TextIO

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.files_read import refuse_to_replace_an_input, refuse_to_replace_code

_DESCRIPTORS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@contextmanager
def atomic_file(path: Path, *, private: bool = False, new: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path` and rename over it.

    A private file is for its owner alone. A new one never takes the place of another.
    """
    refuse_to_replace_an_input(path)
    refuse_to_replace_code(path)
    with writing(path):
        refuse_link_loop(path)
        if path.parent in _DESCRIPTORS or (path.exists() and not path.is_file()):
            # A rename would replace the device or pipe itself, or the log behind /dev/stdout.
            with path.open("ab") as stream:
                yield stream
        else:
            with _replacing(path.resolve(), private, new) as stream:
                yield stream
                # Some files are read only while the results are being written.
                refuse_to_replace_an_input(path)


def refuse_link_loop(path: Path) -> None:
    """Raises OSError. To pathlib, a symbolic link that leads to itself just does not exist."""
    with suppress(FileNotFoundError):
        path.stat()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A fault in here is reported as one with this path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CannotAuditError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _replacing(path: Path, private: bool, new: bool) -> Iterator[BinaryIO]:
    partial = path.with_name(f".pdbaudit-{uuid.uuid4().hex}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(partial, flags, 0o600 if private else 0o666)
        try:
            if path.exists() and not private:
                shutil.copymode(path, partial)
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if new:
            path.hardlink_to(partial)
        else:
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def destination(path: Path | None, *, new: bool = False) -> Iterator[TextIO]:
    """Where results go, as UTF-8 with line ends untouched."""
    if path is None:
        yield sys.stdout
        sys.stdout.flush()
        return
    with (
        atomic_file(path, new=new) as stream,
        TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as text,
    ):
        yield text
