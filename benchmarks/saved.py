"""Writes a generated fleet as a snapshot, for sizes that would take a day to load into PuppetDB."""

import json
import subprocess
import sys
import tarfile

import numpy as np

from tests.support.catalog import write_archive
from tests.support.files import add_member, read_tar

FOLDER = "pdbaudit-snapshot"
INTEGERS_IN_A_PART = 1 << 21


class Snapshot:
    """A snapshot file that can be added to. Each table is stored as numbered parts."""

    def __init__(self, path):
        self._members = read_tar(path)
        self._header = json.loads(self._members.pop(f"{FOLDER}/header.json"))

    def table(self, name):
        rows = []
        for part in self._parts(name):
            rows += json.loads(self._members[part])
        return rows

    def add_rows(self, name, rows):
        """Append rows to a table, and return the number of the first."""
        first = self._header["rows"][name]
        self._add_part(name, "json", rows, len(rows))
        return first

    def add_integers(self, name, values):
        for start in range(0, len(values), INTEGERS_IN_A_PART):
            part = values[start : start + INTEGERS_IN_A_PART].astype("<i4")
            self._add_part(name, "int32", part.tobytes(), len(part))

    def write(self, path):
        with tarfile.open(path, "w:gz", compresslevel=3) as tar:
            add_member(tar, f"{FOLDER}/header.json", self._header)
            for name, content in self._members.items():
                add_member(tar, name, content)

    def _parts(self, name):
        return [member for member in self._members if member.startswith(f"{FOLDER}/{name}/")]

    def _add_part(self, name, suffix, content, rows):
        self._members[f"{FOLDER}/{name}/{len(self._parts(name))}.{suffix}"] = content
        self._header["rows"][name] += rows


def save(fleet, path):
    """Write the fleet's snapshot. The mesh's millions of copies are added to it as arrays."""
    archive = write_archive(path.with_suffix(".tgz"), fleet.catalogs(with_mesh_copies=False))
    command = [sys.executable, "-m", "pdbaudit", "snapshot", path, "--from", archive]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    archive.unlink()
    snapshot = Snapshot(path)
    _add_mesh_copies(snapshot, fleet.mesh_class)
    snapshot.write(path)


def _add_mesh_copies(snapshot, mesh_class):
    """Give each node of the mesh a copy of every other's export."""
    # The mesh is the first nodes, with one export each, so a node's number is also its export's.
    copies = []
    for export in snapshot.table("exports"):
        if export["containers"] == [mesh_class.lower()]:
            copy = {key: export[key] for key in ("type", "title", "parameters")}
            copies.append(copy | {"file": None, "line": None})
    receivers, senders = np.nonzero(~np.eye(len(copies), dtype=bool))

    # What a collected define expands to counts as declared by the receiver.
    if inner := _inner_resources(snapshot, copies):
        snapshot.add_integers("declared.node", receivers)
        snapshot.add_integers("declared.resource", np.array(inner)[senders])
    container = snapshot.add_rows("containers", [["Class", mesh_class]])
    snapshot.add_integers("copies.node", receivers)
    snapshot.add_integers("copies.resource", senders + snapshot.add_rows("resources", copies))
    snapshot.add_integers("copies.container", np.full_like(senders, container))


def _inner_resources(snapshot, copies):
    """Return the number of the resource inside each copy, or [] if the copies are no defines."""
    numbers = {}
    for number, resource in enumerate(snapshot.table("resources")):
        if resource["file"]:
            numbers[resource["type"], resource["title"]] = number
    inside = {}
    for outer, inner in snapshot.table("expansions"):
        inside[tuple(outer)] = numbers[tuple(inner[0])]
    return [inside[copy["type"], copy["title"]] for copy in copies] if inside else []
