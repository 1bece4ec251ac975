"""This module opens what a command writes to: standard output, or a file.

A file is written under a temporary name and then renamed, so it appears whole or not at all.
"""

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
from pdbaudit.common.files import refuse_to_replace_an_input, refuse_to_replace_code

# What is in these folders stands for a device or for an open file.
_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


@contextmanager
def atomic_file(path: Path, *, private: bool = False, new: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block has ended without an error.

    With `private`, only its owner may read it. With `new`, it is an error if `path` exists.
    """
    refuse_to_replace_an_input(path)
    refuse_to_replace_code(path)
    with writing(path):
        refuse_link_loop(path)
        if path.parent in _DEVICE_FOLDERS or (path.exists() and not path.is_file()):
            # A rename would replace the device or pipe itself, or the log behind /dev/stdout.
            with path.open("ab") as stream:
                yield stream
        else:
            with _replace_when_done(path.resolve(), private, new) as stream:
                yield stream
                # Some files are read only while the results are being written.
                refuse_to_replace_an_input(path)


def refuse_link_loop(path: Path) -> None:
    """Raise OSError for a loop of symbolic links, which `Path.exists` takes for a missing file."""
    with suppress(FileNotFoundError):
        path.stat()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a message that `path` cannot be written."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CannotAuditError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _replace_when_done(path: Path, private: bool, new: bool) -> Iterator[BinaryIO]:
    """Open a temporary file beside `path`, and move it there when the block ends."""
    temporary = path.with_name(f".pdbaudit-{uuid.uuid4().hex}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(temporary, flags, 0o600 if private else 0o666)
        try:
            if path.exists() and not private:
                shutil.copymode(path, temporary)
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if new:
            # Unlike a rename, a link fails if the name is taken.
            path.hardlink_to(temporary)
        else:
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def destination(path: Path | None, *, new: bool = False) -> Iterator[TextIO]:
    """Open `path` for UTF-8 text with untouched line ends, or standard output if it is None."""
    if path is None:
        yield sys.stdout
        sys.stdout.flush()
        return
    with (
        atomic_file(path, new=new) as stream,
        TextIOWrapper(stream, "utf-8", "backslashreplace", newline="") as text,
    ):
        yield text
