"""Writes and reads snapshots: the `Catalogs` of a fleet, saved as a gzipped tar.

The tar begins with header.json. Each table (nodes, exports, resources...) follows as numbered parts
of JSON, and each column of integers (which node holds which resource) as parts of raw 32-bit
numbers. A table's rows have the fields of their dataclass, so a change to those needs a new format.
"""

import gzip
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import fields
from datetime import datetime
from io import BytesIO
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from msgspec import Struct, convert
from msgspec.structs import asdict

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, Node, NodeResources, StoredExport
from pdbaudit.fleet.codes import NONE, Codes
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.records import ShapeError, decode, parse_time, require_shallow

# Format 2 added `inferred` to the header, and format 3 `masked_with`, and `producer` to the nodes.
FORMAT_VERSION = 3
HEADER_PATH = PurePosixPath("pdbaudit-snapshot/header.json")
MIB = 1 << 20
_PART_SIZE = 8 * MIB
_INTEGER = np.dtype("<i4")
_TABLES: dict[str, Any] = {
    "nodes": list[Node],
    "exports": list[StoredExport],
    "resources": list[Resource],
    "containers": list[Ref],
    "expansions": list[tuple[Ref, set[Ref]]],
}
_ARRAYS = "copies.node", "copies.resource", "copies.container", "declared.node", "declared.resource"


class TarMember(NamedTuple):
    """One file in a tar archive."""

    path: PurePosixPath
    content: bytes


class _FormatVersion(Struct):
    """The only field that the header of a later format is sure to have."""

    format_version: int


class _Layout(_FormatVersion):
    """The fields of the header that describe the file."""

    clock: str  # when the data was read from PuppetDB
    rows: dict[str, int]  # the length of each table and array


class _Summary(Struct):
    """The rest of the header, which holds some fields of `Catalogs`, as they are."""

    code_names: frozenset[str]
    fact_names: frozenset[str]
    has_edges: bool
    has_node_states: bool
    unsettled: frozenset[int]
    doubt: str
    inferred: frozenset[CopyGroup] = frozenset()
    masked_with: str = ""


def write_snapshot(catalogs: Catalogs, stream: BinaryIO) -> None:
    with (
        gzip.GzipFile("", "wb", 3, stream, mtime=0) as packed,
        tarfile.TarFile(mode="w", fileobj=packed) as tar,
    ):
        for name, content in _parts(catalogs):
            info = tarfile.TarInfo(f"{HEADER_PATH.parent}/{name}")
            info.size, info.mode, info.mtime = len(content), 0o600, catalogs.clock.timestamp()
            tar.addfile(info, BytesIO(content))


def _parts(catalogs: Catalogs) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file in the snapshot, the header first."""
    tables = {name: getattr(catalogs, name) for name in _TABLES}
    tables["expansions"] = list(catalogs.expansions.items())
    arrays = {name: attrgetter(name)(catalogs) for name in _ARRAYS}
    sizes = {name: len(rows) for name, rows in (tables | arrays).items()}
    layout = _Layout(FORMAT_VERSION, catalogs.clock.isoformat(), sizes)
    summary = asdict(convert(catalogs, _Summary, from_attributes=True))
    yield HEADER_PATH.name, _to_json(asdict(layout) | summary).encode()
    for name, rows in tables.items():
        for number, batch in enumerate(_json_batches(rows)):
            yield f"{name}/{number}.json", batch
    step = _PART_SIZE // _INTEGER.itemsize
    for name, array in arrays.items():
        for number, start in enumerate(range(0, len(array), step)):
            yield f"{name}/{number}.int32", array[start : start + step].astype(_INTEGER).tobytes()


def _json_batches(rows: Sequence[Any]) -> Iterator[bytes]:
    """Yield the rows as JSON arrays of about `_PART_SIZE` bytes each."""
    batch, size = [], 0
    for position, row in enumerate(rows, 1):
        batch.append(_to_json(row))
        size += len(batch[-1])
        if size >= _PART_SIZE or position == len(rows):
            yield f"[{','.join(batch)}]".encode()
            batch, size = [], 0


def _as_json_value(value: Any) -> Any:
    """Return a set, a time or a dataclass in a form that JSON has."""
    if isinstance(value, Set):
        return sorted(value)
    if isinstance(value, datetime):
        return value.isoformat()
    return {field.name: getattr(value, field.name) for field in fields(value)}


# Not msgspec's encoder, which refuses lone surrogates and turns NaN into null.
_to_json = json.JSONEncoder(default=_as_json_value).encode


def read_snapshot(path: Path, header: TarMember, members: Iterable[TarMember]) -> Catalogs:
    """Return the catalogs in a snapshot, given the first file of its tar and then the others."""
    version = decode(header.content, _FormatVersion, header.path).format_version
    if not 1 <= version <= FORMAT_VERSION:
        raise CannotAuditError(
            f"{path} is a snapshot of format {version}, and this pdbaudit reads up to format "
            f"{FORMAT_VERSION}. Upgrade pdbaudit."
        )
    layout = decode(header.content, _Layout, header.path)
    tables: dict[str, list[Any]] = defaultdict(list)
    arrays: dict[str, bytearray] = defaultdict(bytearray)
    for name, content in members:
        if name.suffix == ".json":
            tables[name.parent.name] += decode(content, _TABLES.get(name.parent.name, list), name)
        else:
            arrays[name.parent.name] += content
    for table, rows in layout.rows.items():
        if len(tables[table]) + len(arrays[table]) // _INTEGER.itemsize != rows:
            raise ShapeError(f"part of '{table}' is missing")

    def column(group: str, name: str, lowest: int = 0) -> Codes:
        """Return an array, such as copies.node, whose values must be positions in its table."""
        content = arrays[f"{group}.{name}"]
        values = np.frombuffer(content, _INTEGER).astype(np.int32, copy=False)
        table_size = len(tables[f"{name}s"])
        in_range = not content or (values.min() >= lowest and values.max() < table_size)
        if not in_range or len(content) != len(arrays[f"{group}.node"]):
            raise ShapeError(f"'{group}.{name}' does not fit '{name}s'")
        return values

    collected_in = column("copies", "container", lowest=NONE)
    catalogs = Catalogs(
        str(path),
        parse_time(layout.clock, "clock"),
        tables["nodes"],
        tables["exports"],
        tables["resources"],
        tables["containers"],
        copies=NodeResources(column("copies", "node"), column("copies", "resource"), collected_in),
        declared=NodeResources(column("declared", "node"), column("declared", "resource")),
        expansions=dict(tables["expansions"]),
        **asdict(decode(header.content, _Summary, header.path)),
    )
    _check_values(catalogs)
    return catalogs


def _check_values(catalogs: Catalogs) -> None:
    """Raise ShapeError for a value that has the right type, but that an audit could not use."""
    for node in catalogs.nodes:
        require_shallow((node.facts or {}).values())
        if node.compiled and not node.compiled.tzinfo:
            raise ShapeError("'compiled' has no time zone")
    for resource in (*catalogs.exports, *catalogs.resources):
        require_shallow(resource.parameters.values())
    for code in {export.node for export in catalogs.exports} | catalogs.unsettled:
        if not 0 <= code < len(catalogs.nodes):
            raise ShapeError("'exports' or 'unsettled' does not fit 'nodes'")
