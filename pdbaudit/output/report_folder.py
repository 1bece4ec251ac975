"""The folder of reports: one run at a time, and no file replaced until all are written."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pdbaudit.common.errors import CannotAuditError

LOCK = ".pdbaudit-lock"
STAGING = ".pdbaudit-staging"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._staged: dict[Path, Path] = {}

    def stage(self, name: str, write: Callable[[TextIO], object]) -> None:
        """Write a file to the disk, where nothing reads it until `publish`."""
        target = self.path / name
        staged = self.path / STAGING / target.name
        with _writing(target.parent):
            target.parent.mkdir(exist_ok=True)
        with _writing(target):
            if target.is_dir():
                raise CannotAuditError(f"Cannot write {target}: it is a directory.")
            with staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out:
                if target.exists():
                    shutil.copymode(target, staged)
                write(out)
                out.flush()
                os.fsync(out.fileno())
        self._staged[target] = staged

    def stage_copy(self, name: str, original: str) -> None:
        source = self._staged[self.path / original]

        def copy(stream: TextIO) -> None:
            shutil.copymode(source, stream.name)
            with source.open("rb") as content:
                shutil.copyfileobj(content, stream.buffer)

        self.stage(name, copy)

    def publish(self) -> None:
        """Put the files in place, in the order in which they were staged."""
        for target, staged in self._staged.items():
            with _writing(target):
                staged.replace(target)
        self._staged.clear()


@contextmanager
def locked_folder(path: Path) -> Iterator[Folder]:
    """The kernel holds the lock, so a run that is killed leaves none behind."""
    with _writing(path):
        if path.exists() and not path.is_dir():
            raise CannotAuditError(f"{path} is not a directory. Give --dir a directory.")
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / LOCK).open("a")
    with lock:
        with _writing(path):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotAuditError(
                    f"Another pdbaudit report is still running, and holds the lock on {path}. "
                    "This run did nothing."
                ) from None
            shutil.rmtree(path / STAGING, ignore_errors=True)
            (path / STAGING).mkdir()
        try:
            yield Folder(path)
        finally:
            shutil.rmtree(path / STAGING, ignore_errors=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotAuditError(f"Cannot write {path}: {error.strerror or error}.") from error
