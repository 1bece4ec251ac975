"""Gzipped tar files, read as a stream within limits. Nothing is extracted to disk."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pdbaudit.common.errors import CannotAuditError

MIB = 1 << 20
LARGEST_MEMBER = 256 * MIB
LARGEST_HEADER = MIB
MOST_MEMBERS = 2_000_000
# Real archives shrink about 30-fold. The first GiB may shrink as much as it likes.
GREATEST_EXPANSION = 500
FREE_EXPANSION = 1024 * MIB
_LONGEST_PADDING = 16 * MIB
_DAMAGED = "is cut off or damaged. Copy it or make it again."


class Member(NamedTuple):
    path: PurePosixPath
    content: bytes


class _LimitError(Exception):
    pass


class _BoundedGzip(gzip.GzipFile):
    """tarfile reads an extended header whole, whatever size it claims."""

    allowance = LARGEST_HEADER

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= self.allowance:
            raise _LimitError(f"a header is larger than {LARGEST_HEADER // MIB} MiB")
        self.allowance -= size
        return super().read(size)


_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error, RecursionError)


def members(path: Path) -> Iterator[Member]:
    """The files in the archive. Only when this ends without error was the archive whole."""
    started = False
    try:
        with _BoundedGzip(path) as stream, tarfile.TarFile(fileobj=stream) as tar:
            started = True
            most_bytes = max(FREE_EXPANSION, GREATEST_EXPANSION * path.stat().st_size)
            for number, info in enumerate(iter(tar.next, None)):
                _check_limits(info, number, most_bytes)
                stream.allowance = info.size
                if info.isfile() and (file := tar.extractfile(info)):
                    yield Member(PurePosixPath(info.name), file.read())
                stream.allowance = LARGEST_HEADER
                tar.members.clear()  # type: ignore[attr-defined]
            # tarfile takes a damaged header for the end, and stops before gzip's checksum.
            stream.allowance = _LONGEST_PADDING + 1
            ending = stream.read(_LONGEST_PADDING)
            if not ending or ending.strip(b"\0") or stream.read(1):
                raise EOFError
    except _LimitError as error:
        raise CannotAuditError(f"{path} is past pdbaudit's limits: {error}.") from None
    except _DAMAGE as error:
        if started or isinstance(error, EOFError):
            raise CannotAuditError(f"{path} {_DAMAGED}") from error
        raise foreign(path) from error
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror or error}.") from error


def _check_limits(info: tarfile.TarInfo, number: int, most_bytes: int) -> None:
    if not 0 <= info.size <= LARGEST_MEMBER:
        raise _LimitError(f"{info.name[:200]} is larger than {LARGEST_MEMBER // MIB} MiB")
    if number >= MOST_MEMBERS:
        raise _LimitError(f"it has more than {MOST_MEMBERS:,} members")
    if info.offset_data + info.size > most_bytes:
        raise _LimitError(f"it unpacks to more than {GREATEST_EXPANSION} times its size")


def foreign(path: Path) -> CannotAuditError:
    return CannotAuditError(
        f"{path} is neither a pdbaudit snapshot nor a PuppetDB export archive "
        "(the .tgz that `puppet db export` writes)."
    )
