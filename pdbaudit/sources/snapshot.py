"""Snapshots: what audits need, as JSON and arrays of integers in a gzipped tar."""

import gzip
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.model.catalogs import Catalogs, Holdings, Node
from pdbaudit.model.codes import NONE, Codes
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.records import (
    Record,
    ShapeError,
    export_from,
    moment,
    optional,
    required,
    resource_from,
    shallow,
)
from pdbaudit.sources.tarball import MIB, Member

FORMAT_VERSION = 1
FOLDER = "pdbaudit-snapshot"
_PART_SIZE = 8 * MIB
_INTEGER = "<i4"


def write_snapshot(catalogs: Catalogs, stream: BinaryIO) -> None:
    with (
        gzip.GzipFile("", "wb", 3, stream, mtime=0) as packed,
        tarfile.TarFile(mode="w", fileobj=packed) as tar,
    ):
        for name, content in _parts(catalogs):
            info = tarfile.TarInfo(f"{FOLDER}/{name}")
            info.size, info.mode, info.mtime = len(content), 0o600, catalogs.clock.timestamp()
            tar.addfile(info, BytesIO(content))


def _parts(catalogs: Catalogs) -> Iterator[tuple[str, bytes]]:
    tables: dict[str, list[Any]] = {
        "nodes": [_node_record(node) for node in catalogs.nodes],
        "exports": [
            _resource_record(each)
            | {"node": each.node, "tags": sorted(each.tags)}
            | {"containers": each.containers, "expanded": each.expanded}
            for each in catalogs.exports
        ],
        "resources": [_resource_record(each) for each in catalogs.resources],
        "containers": list(catalogs.containers),
        "expansions": [[outer, sorted(inner)] for outer, inner in catalogs.expansions.items()],
    }
    arrays = {
        "copies.node": catalogs.copies.node,
        "copies.resource": catalogs.copies.resource,
        "copies.container": catalogs.copies.container,
        "declared.node": catalogs.declared.node,
        "declared.resource": catalogs.declared.resource,
    }
    header = {
        "format_version": FORMAT_VERSION,
        "clock": catalogs.clock.isoformat(),
        "rows": {name: len(rows) for name, rows in (tables | arrays).items()},
        "code_names": sorted(catalogs.code_names),
        "fact_names": sorted(catalogs.fact_names),
        "has_edges": catalogs.has_edges,
        "has_node_states": catalogs.has_node_states,
        "unsettled": sorted(catalogs.unsettled),
        "doubt": catalogs.doubt,
    }
    yield "header.json", json.dumps(header).encode()
    for name, rows in tables.items():
        for number, batch in enumerate(_json_batches(rows)):
            yield f"{name}/{number}.json", batch
    step = _PART_SIZE // 4
    for name, array in arrays.items():
        for number, start in enumerate(range(0, len(array), step)):
            yield f"{name}/{number}.int32", array[start : start + step].astype(_INTEGER).tobytes()


def _json_batches(rows: list[Any]) -> Iterator[bytes]:
    batch, size = [], 0
    for position, row in enumerate(rows, 1):
        batch.append(json.dumps(row))
        size += len(batch[-1])
        if size >= _PART_SIZE or position == len(rows):
            yield f"[{','.join(batch)}]".encode()
            batch, size = [], 0


def _node_record(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "environment": node.environment,
        "active": node.active,
        "compiled": node.compiled and node.compiled.isoformat(),
        "facts": node.facts,
    }


def _resource_record(resource: Resource) -> dict[str, Any]:
    return {key: getattr(resource, key) for key in ("type", "title", "parameters", "file", "line")}


def read_snapshot(path: Path, header: Record, members: Iterable[Member]) -> Catalogs:
    version = required(header, "format_version", int)
    if version != FORMAT_VERSION:
        raise CannotAuditError(
            f"{path} is a snapshot of format {version}, and this pdbaudit reads format "
            f"{FORMAT_VERSION}. Upgrade pdbaudit."
        )
    tables: dict[str, list[Any]] = defaultdict(list)
    arrays: dict[str, bytearray] = defaultdict(bytearray)
    for member in members:
        if member.path.suffix == ".json":
            tables[member.path.parent.name] += member.json()
        else:
            arrays[member.path.parent.name] += member.read()
    for name, rows in required(header, "rows", dict).items():
        if len(tables[name]) + len(arrays[name]) // 4 != rows:
            raise ShapeError(f"part of '{name}' is missing")

    def column(name: str, table: str, lowest: int = 0) -> Codes:
        values = np.frombuffer(arrays[name], _INTEGER).astype(np.int32, copy=False)
        if len(values) != len(arrays[f"{name.split('.')[0]}.node"]) // 4 or (
            len(values) and not lowest <= values.min() <= values.max() < len(tables[table])
        ):
            raise ShapeError(f"'{name}' does not fit '{table}'")
        return values

    catalogs = Catalogs(
        str(path),
        moment(header, "clock"),
        [_node_from(record) for record in tables["nodes"]],
        resources=[resource_from(record) for record in tables["resources"]],
        containers=[_ref_from(each) for each in tables["containers"]],
        copies=Holdings(
            column("copies.node", "nodes"),
            column("copies.resource", "resources"),
            column("copies.container", "containers", NONE),
        ),
        declared=Holdings(
            column("declared.node", "nodes"), column("declared.resource", "resources")
        ),
        expansions={_ref_from(o): set(map(_ref_from, inner)) for o, inner in tables["expansions"]},
        code_names=set(map(str, header["code_names"])),
        fact_names=set(map(str, header["fact_names"])),
        has_edges=required(header, "has_edges", bool),
        has_node_states=required(header, "has_node_states", bool),
        unsettled=set(header["unsettled"]) & set(range(len(tables["nodes"]))),
        doubt=required(header, "doubt", str),
    )
    for record in tables["exports"]:
        export = export_from(record, range(len(catalogs.nodes)).index(record["node"]))
        export.containers = tuple(map(str, record["containers"]))
        export.expanded = required(record, "expanded", bool)
        catalogs.exports.append(export)
    return catalogs


def _ref_from(pair: list[Any]) -> Ref:
    return Ref(*map(str, pair))


def _node_from(record: Record) -> Node:
    return Node(
        required(record, "name", str),
        optional(record, "environment", str),
        required(record, "active", bool),
        moment(record, "compiled") if record["compiled"] else None,
        shallow(optional(record, "facts", dict)),
    )
