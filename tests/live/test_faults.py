"""Faults between the queries of one read, made by a proxy in front of a real PuppetDB."""

import csv
import io
import json
import os
import pty
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import pytest

from pdbaudit.common.bundled import QUERIES
from pdbaudit.output.progress import PATIENCE
from pdbaudit.puppet import pql
from tests.live.irregular import IrregularFleet, certname
from tests.live.reading import as_if_large, proxied, run
from tests.support.catalog import Catalog, store

pytestmark = pytest.mark.live


def _with_values(value):
    def damage(body):
        rows = json.loads(body) or [{"certname": None}]
        return json.dumps([dict.fromkeys(row, value) for row in rows]).encode()

    return damage


DAMAGE = {
    "cut short": lambda body: body[:-1],
    "empty": lambda body: b"",
    "other keys": lambda body: b'[{"error": "none"}]',
    "other types": _with_values(1.5),
}


@pytest.fixture(scope="module")
def loaded(lab):
    lab.reset()
    store(lab, IrregularFleet(["define"], size=8).catalogs())
    lab.psql("analyze")
    return lab


def test_any_damaged_answer_ends_in_exit_3(loaded, monkeypatch, tmp_path):
    as_if_large(monkeypatch)
    names, render = {}, pql.render

    def recording(name, /, **values):
        names[render(name, **values)] = name
        return render(name, **values)

    monkeypatch.setattr(pql, "render", recording)
    output = tmp_path / "output"
    commands = [("audit", "--boundary", "rack", "--output", output), ("snapshot", output)]
    tried = set()
    with proxied(loaded, remember=True) as proxy:
        for counting, command in zip((0, 10**6), commands, strict=True):
            monkeypatch.setattr("pdbaudit.sources.puppetdb.copies.WORTH_COUNTING", counting)
            proxy.change = lambda query, body: body
            assert run(*command, *proxy.source).exit_code in (0, 1)
            output.unlink()
            for name in sorted(set(names.values()) - tried):
                tried.add(name)
                for kind, damage in DAMAGE.items():
                    proxy.change = lambda query, body, name=name, damage=damage: (
                        damage(body) if names[query] == name else body
                    )
                    result = run(*command, *proxy.source)
                    assert (result.exit_code, result.stdout) == (3, ""), (name, kind)
                    assert "answer" in result.stderr, (name, kind)
                    assert list(tmp_path.iterdir()) == []
    # `pdbaudit status` asks the one that is left.
    assert {path.stem for path in QUERIES.glob("fleet-*")} - tried == {"fleet-catalog-count"}


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(loaded, on_terminal):
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    with proxied(loaded) as proxy:
        proxy.before = lambda query: query.startswith("nodes") and time.sleep(PATIENCE + 0.5)
        command = [sys.executable, "-m", "pdbaudit", "exports", *proxy.source]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=writer, check=True)
    os.close(writer)
    shown = b""
    # A terminal's end of file is an error.
    with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert b"Asking" not in result.stdout
    if on_terminal:
        assert shown.startswith(b"\rAsking PuppetDB: 1 s")
        assert shown.endswith(b" \r")
    else:
        assert shown == b""


def moved_service(generation):
    """Four nodes that swap keys. Each generation renames the keys, and moves a shared Host."""
    catalogs = []
    for node in range(4):
        catalog = Catalog(certname(node))
        mesh, at = catalog.include("Mesh"), ("mesh/manifests/init.pp", 1)
        for peer in range(4):
            origin = (at, True) if peer == node else ()
            catalog.add(mesh, "Sshkey", f"key {peer}.{generation}", {"key": "A"}, *origin)
        origin = (at, True) if node == generation % 4 else ()
        catalog.add(mesh, "Host", "service", {"ip": f"192.0.2.{generation}"}, *origin)
        # A node's own resource that takes the name of the last generation's export.
        catalog.add(mesh, "Sshkey", f"key 0.{generation - 1}", {"key": "B"}, (at[0], 2))
        catalogs.append(catalog)
    return catalogs


@pytest.mark.parametrize("large", [False, True])
def test_catalogs_replaced_before_any_query_fake_no_fault(lab, large, monkeypatch):
    if large:
        as_if_large(monkeypatch)
    lab.reset()
    store(lab, moved_service(1))
    with proxied(lab) as proxy:
        lock = threading.Lock()
        for position in count(1):
            passed = []

            def replace_once(query, position=position, passed=passed):
                with lock:
                    if len(passed) == position:
                        store(lab, moved_service(position + 1))
                    passed.append(query)

            proxy.before = replace_once
            result = run("audit", "--format", "csv", *proxy.source)
            if len(passed) <= position:
                break
            assert result.exit_code == 0, (passed[position], result.stdout, result.stderr)
            found = {row["check"] for row in csv.DictReader(io.StringIO(result.stdout))}
            assert found.isdisjoint({"ghost-copy", "duplicate-export"}), passed[position]
    assert position > 10
