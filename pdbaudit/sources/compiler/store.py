"""The user's cache folder: one file for each record, named after a digest.

Whatever goes wrong with it is a miss, and never an error. A record is written whole under another
name and then renamed, so runs may share the folder without a lock.
"""

import hashlib
import os
import re
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pdbaudit.sources.puppetdb.connection.puppet_files import expand

_Record = TypeVar("_Record")

MOST_BYTES = 1 << 30
# In CI the folder is often inside the checkout, where a proposed change could commit records.
# git never gives a file this mode.
_MODE = 0o400
_OWN_NAME = re.compile(r"[0-9a-f]{32}(\.\w+)?")
_DIGEST_SIZE = 16


def cache_folder() -> Path:
    """Return the real path of the cache folder, which need not exist."""
    named = os.environ.get("XDG_CACHE_HOME", "")
    parent = Path(named) if named.startswith("/") else expand("~/.cache")
    return Path(os.path.realpath(parent), "pdbaudit")


def digest_of(*values: Any) -> bytes:
    """Return a digest of plain values, in which the order of a hash's keys does not count."""
    return _digest(msgspec.json.encode(values, order="sorted"))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_SIZE]


@cache
def _own_version() -> bytes:
    """Return a digest of pdbaudit's code, since any other version's records may mean otherwise."""
    package = Path(__file__).parents[2]
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".rb"))
    return _digest(b"".join(path.read_bytes() for path in files))


class Store:
    """The records in the cache folder, by key. Threads may share it."""

    def __init__(self) -> None:
        self.folder, self._is_usable, self._has_grown = cache_folder(), False, False
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            status = self.folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                self.folder.chmod(0o700)
                self._is_usable = True

    def _name(self, key: bytes) -> str:
        return _digest(_own_version() + key).hex()

    def get(self, key: bytes, type_: type[_Record]) -> _Record | None:
        """Return the record, or None if it is missing, damaged or someone else's."""
        if not self._is_usable:
            return None
        path = self.folder / self._name(key)
        with suppress(OSError, msgspec.DecodeError):
            status = path.lstat()
            if (status.st_mode, status.st_uid) != (stat.S_IFREG | _MODE, os.geteuid()):
                return None
            content = path.read_bytes()
            checksum, record = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if checksum == _digest(key + record):
                os.utime(path)
                return msgspec.msgpack.decode(record, type=type_)
        return None

    def put(self, key: bytes, value: object) -> None:
        if not self._is_usable:
            return
        name, record = self._name(key), msgspec.msgpack.encode(value)
        with suppress(OSError):
            descriptor, draft = tempfile.mkstemp(prefix=f"{name}.", dir=self.folder)
            self._has_grown = True
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key + record) + record)
                os.fchmod(descriptor, _MODE)
            Path(draft).replace(self.folder / name)

    def remove(self, key: bytes) -> None:
        with suppress(OSError):
            (self.folder / self._name(key)).unlink()

    def trim(self) -> None:
        """Remove the records that were used least lately, until the rest fit in MOST_BYTES."""
        if not self._has_grown:
            return
        files = []
        for path in self.folder.glob("*"):
            with suppress(OSError):
                if _OWN_NAME.fullmatch(path.name):
                    files.append((path, path.lstat()))
        size = 0
        for path, status in sorted(files, key=lambda file: -file[1].st_mtime_ns):
            size += max(status.st_size, status.st_blksize)
            if size > MOST_BYTES:
                with suppress(OSError):
                    path.unlink()
