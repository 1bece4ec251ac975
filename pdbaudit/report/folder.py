"""The folder of reports: one run at a time, and no file replaced until all are written."""

import fcntl
import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.files import refuse_to_replace_an_input, was_read
from pdbaudit.output.destination import refuse_link_loop, writing

HISTORY = "history"
LOCK = ".pdbaudit-lock"
STAGING = ".pdbaudit-staging"
_DATED = re.compile(r"pdbaudit-(\d{8}T\d{6}Z)(?:-(\d+))?\.(?:csv|json|html)")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._staged: dict[Path, Path] = {}

    def stage(self, name: str, write: Callable[[TextIO], object]) -> None:
        """Write a file to the disk, where nothing reads it until `publish`."""
        target = self.path / name
        staged = self._aside(target)
        with (
            writing(target),
            staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out,
        ):
            if target.exists():
                shutil.copymode(target, staged)
            write(out)
            out.flush()
            os.fsync(out.fileno())

    def stage_dated_copy(self, stem: str, original: str) -> None:
        """One that is the same as the last is a hard link to that, never to `original`."""
        source = self._staged[self.path / original]
        target = self.path / HISTORY / f"{stem}{source.suffix}"
        staged = self._aside(target)
        with writing(target):
            if _link_to_last_copy(source, staged, target.parent):
                return
            with source.open("rb") as content, staged.open("wb") as out:
                shutil.copymode(source, staged)
                shutil.copyfileobj(content, out)
                out.flush()
                os.fsync(out.fileno())

    def _aside(self, target: Path) -> Path:
        """Where to stage it: beside it, since a rename cannot cross to another filesystem."""
        refuse_to_replace_an_input(target)
        staging = target.parent / STAGING
        with writing(target.parent):
            refuse_link_loop(target.parent)
            staging.mkdir(parents=True, exist_ok=True)
        with writing(target):
            if target.is_dir():
                raise CannotAuditError(f"Cannot write {target}: it is a directory.")
        self._staged[target] = staging / target.name
        return self._staged[target]

    def publish(self) -> None:
        """Put the files in place, in the order in which they were staged."""
        for target, staged in self._staged.items():
            with writing(target):
                staged.replace(target)


@contextmanager
def locked_folder(path: Path) -> Iterator[Folder]:
    """The kernel holds the lock, so a run that is killed leaves none behind."""
    with writing(path):
        refuse_link_loop(path)
        if path.exists() and not path.is_dir():
            raise CannotAuditError(f"{path} is not a directory. Give --dir a directory.")
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / LOCK).open("a")
    with lock:
        with writing(path):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotAuditError(
                    f"Another pdbaudit report is still running, and holds the lock on {path}. "
                    "This run did nothing."
                ) from None
            _clear_staging(path)
            (path / STAGING).mkdir()
        try:
            yield Folder(path)
        finally:
            _clear_staging(path)


def _clear_staging(path: Path) -> None:
    for folder in (path, path / HISTORY):
        shutil.rmtree(folder / STAGING, ignore_errors=True)


def _link_to_last_copy(source: Path, link: Path, history: Path) -> bool:
    """False if the last dated copy of this kind differs, or the filesystem has no hard links."""
    runs = _runs(history)
    if not runs:
        return False
    last = runs[max(runs)][0].with_suffix(source.suffix)
    with suppress(OSError):
        if last.lstat().st_mode == source.stat().st_mode and filecmp.cmp(source, last, False):
            # Whatever clears away old files by their age must not take the newest report.
            os.utime(last)
            link.hardlink_to(last)
            return True
    return False


def next_stem(folder: Path, now: datetime) -> str:
    """The name of this run's dated copies. Later runs within one second are numbered from 2."""
    stamp = f"{now:%Y%m%dT%H%M%SZ}"
    last = max((number for second, number in _runs(folder) if second == stamp), default=0)
    return f"pdbaudit-{stamp}-{last + 1}" if last else f"pdbaudit-{stamp}"


def prune(folder: Path, keep: int, newest: str) -> None:
    """Keep the files of `keep` runs. `newest` is one of them even if the clock was set back."""
    runs = _runs(folder)
    order = sorted(runs, key=lambda run: (runs[run][0].stem == newest, run), reverse=True)
    for run in order[keep:]:
        for path in runs[run]:
            if not was_read(path):
                path.unlink()


def _runs(folder: Path) -> dict[tuple[str, int], list[Path]]:
    runs: dict[tuple[str, int], list[Path]] = {}
    for path in folder.glob("pdbaudit-*"):
        if (found := _DATED.fullmatch(path.name)) and path.is_file() and not path.is_symlink():
            runs.setdefault((found[1], int(found[2] or 1)), []).append(path)
    return runs
