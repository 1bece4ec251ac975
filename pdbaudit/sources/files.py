"""Reads catalogs from a saved file: the source behind --from and --demo.

The file is a gzipped tar: either a pdbaudit snapshot (see snapshot.py), or the archive that
`puppet db export` writes. It is read as a stream, within limits, and nothing is extracted to disk.
"""

import gzip
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

from msgspec import Struct

from pdbaudit.common.arguments import as_instance, as_path
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.files import SAMPLE_DATA, note_read
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.selection import Needs, Relationship
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.records import decode, parse_time, reporting_bad_records
from pdbaudit.sources.snapshot import HEADER_PATH, MIB, TarMember, read_snapshot
from pdbaudit.sources.whole_catalogs import (
    CatalogsBuilder,
    WireCatalog,
    WireFacts,
    find_relationships,
)

LARGEST_MEMBER = 256 * MIB
LARGEST_HEADER = MIB
MOST_MEMBERS = 2_000_000
# Real archives shrink about 30-fold. The first GiB may shrink as much as it likes.
GREATEST_EXPANSION = 500
FREE_EXPANSION = 1024 * MIB
_LONGEST_PADDING = 16 * MIB

_NO_CATALOGS = (
    "holds no catalogs. PuppetDB writes such an archive, without an error, once any node is "
    "deactivated. Use `pdbaudit snapshot` against the server instead."
)
_NO_FACTS = (
    "the archive ends before its facts, as an export that failed midway does, so catalogs may "
    "be missing too. Use `pdbaudit snapshot` against the server instead"
)
_ANONYMIZED = (
    "is anonymized: the values that an audit compares are scrambled. Export it again without "
    "anonymization, or use `pdbaudit snapshot`."
)
_DAMAGED = "is cut off or damaged. Copy it or make it again."
_UNKNOWN_FORMAT = (
    "is neither a pdbaudit snapshot nor a PuppetDB export archive "
    "(the .tgz that `puppet db export` writes)."
)


@dataclass(frozen=True)
class SavedFile:
    """A snapshot, or an archive that PuppetDB exported, as a source of catalogs."""

    path: Path | str
    label: str = ""  # what reports call it, if not by its path

    def __post_init__(self) -> None:
        as_path(self.path, "SavedFile")
        as_instance(self.label or "", str, "label", "a string")

    def read(self, needs: Needs) -> Catalogs:
        path = Path(self.path)
        note_read(path)
        with reporting_bad_records(str(path)):
            members = _read_tar(path)
            first = next(members, None)
            if first is None:
                raise CannotAuditError(f"{path} {_UNKNOWN_FORMAT}")
            if first.path == HEADER_PATH:
                catalogs = read_snapshot(path, first, members)
            else:
                catalogs = _read_export_archive(path, chain([first], members), needs)
        return replace(catalogs, origin=self.label or catalogs.origin)

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship] | None:
        """Read the file once more, for its edges. Return None for a snapshot, or for a pipe."""
        path = Path(self.path)
        if not path.is_file():
            return None
        with reporting_bad_records(str(path)):
            members = _read_tar(path)
            first = next(members)
            if first.path == HEADER_PATH:
                return None
            return find_relationships(_read_edges(chain([first], members)), wanted)


def demo_site() -> SavedFile:
    """Return the archive that comes with pdbaudit, which --demo reads."""
    return SavedFile(SAMPLE_DATA / "puppetdb.tgz", "the demo site")


class _ExportMetadata(Struct):
    timestamp: str


def _read_export_archive(path: Path, members: Iterable[TarMember], needs: Needs) -> Catalogs:
    builder = CatalogsBuilder(needs)
    exported_at = None
    for name, content in filter(_is_json, members):
        if name.name == "export-metadata.json":
            exported_at = parse_time(decode(content, _ExportMetadata, name).timestamp, "timestamp")
        elif name.parent.name == "catalogs":
            catalog = decode(content, WireCatalog, name)
            if not builder.catalogs and _is_anonymized(catalog):
                raise CannotAuditError(f"{path} {_ANONYMIZED}")
            builder.add_catalog(catalog)
        elif name.parent.name == "facts":
            builder.add_facts(decode(content, WireFacts, name))
    if exported_at is None:
        raise CannotAuditError(f"{path} {_UNKNOWN_FORMAT}")
    if not builder.catalogs:
        raise CannotAuditError(f"{path} {_NO_CATALOGS}")
    return builder.build(str(path), exported_at, doubt="" if builder.facts else _NO_FACTS)


def _read_edges(members: Iterable[TarMember]) -> Iterator[tuple[str, Ref, str, Ref]]:
    for name, content in filter(_is_json, members):
        if name.parent.name == "catalogs":
            catalog = decode(content, WireCatalog, name)
            for edge in catalog.edges or ():
                yield catalog.certname, edge.source.ref, edge.relationship, edge.target.ref


def _is_json(member: TarMember) -> bool:
    # macOS's tar adds a `._` file beside each real one.
    return member.path.suffix == ".json" and not member.path.name.startswith("._")


def _is_anonymized(catalog: WireCatalog) -> bool:
    """Return whether the export scrambled this catalog's values. The archive does not say."""
    # Every catalog has a Stage whose name and alias are "main".
    for resource in catalog.resources:
        if (resource.type, resource.title) == ("Stage", "main"):
            return bool(resource.parameters.get("name", "main") != "main")
    # The profile `full` scrambles types and parameter names too, all but `alias`.
    if any(resource.type == "Class" for resource in catalog.resources):
        return False
    return any(stage.parameters.get("alias") == [stage.title] for stage in catalog.resources)


class _LimitError(Exception):
    """The archive is larger than a real one could be. The message says in what way."""


class _BoundedGzip(gzip.GzipFile):
    """Refuses to read more than `allowance` bytes, since tarfile trusts a header's stated size."""

    allowance = LARGEST_HEADER

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= self.allowance:
            raise _LimitError(f"a header is larger than {LARGEST_HEADER // MIB} MiB")
        self.allowance -= size
        return super().read(size)


def _read_tar(path: Path) -> Iterator[TarMember]:
    """Yield the files in the archive. The archive was whole only if this ends without an error."""
    is_tar = False
    try:
        with _BoundedGzip(path) as stream, tarfile.TarFile(fileobj=stream) as tar:
            is_tar = True
            most_bytes = max(FREE_EXPANSION, GREATEST_EXPANSION * path.stat().st_size)
            for number, info in enumerate(iter(tar.next, None)):
                _check_limits(info, number, most_bytes)
                stream.allowance = info.size
                if info.isfile() and (file := tar.extractfile(info)):
                    yield TarMember(PurePosixPath(info.name), file.read())
                stream.allowance = LARGEST_HEADER
                tar.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
            # tarfile takes a damaged header for the end, and stops before gzip's checksum.
            stream.allowance = _LONGEST_PADDING + 1
            padding = stream.read(_LONGEST_PADDING)
            if not padding or padding.strip(b"\0") or stream.read(1):
                raise EOFError
    except _LimitError as error:
        raise CannotAuditError(f"{path} is past pdbaudit's limits: {error}.") from None
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error, RecursionError) as error:
        problem = _DAMAGED if is_tar or isinstance(error, EOFError) else _UNKNOWN_FORMAT
        raise CannotAuditError(f"{path} {problem}") from error
    except OSError as error:
        raise CannotAuditError(f"Cannot read {path}: {error.strerror or error}.") from error


def _check_limits(info: tarfile.TarInfo, number: int, most_bytes: int) -> None:
    if not 0 <= info.size <= LARGEST_MEMBER:
        raise _LimitError(f"{info.name[:200]} is larger than {LARGEST_MEMBER // MIB} MiB")
    if number >= MOST_MEMBERS:
        raise _LimitError(f"it has more than {MOST_MEMBERS:,} members")
    if info.offset_data + info.size > most_bytes:
        raise _LimitError(f"it unpacks to more than {GREATEST_EXPANSION} times its size")
