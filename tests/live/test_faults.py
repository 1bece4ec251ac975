"""Faults between the queries of one read, made by a proxy in front of a real PuppetDB."""

import csv
import io
import os
import pty
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import pytest

from pdbaudit.output.terminal import SECONDS_BEFORE_PROGRESS
from tests.live.reading import proxied
from tests.sources.puppetdb.irregular import IrregularFleet, as_if_large, certname
from tests.support.catalog import Catalog, store
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def loaded(lab):
    lab.reset()
    store(lab, IrregularFleet(["define"], size=8).catalogs())
    lab.psql("analyze")
    return lab


@pytest.mark.parametrize("on_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(loaded, on_terminal):
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    with proxied(loaded) as proxy:
        proxy.before = lambda query: (
            query.startswith("nodes") and time.sleep(SECONDS_BEFORE_PROGRESS + 0.5)
        )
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
            catalog.add(mesh, "Sshkey", f"key{peer}.{generation}", {"key": "A"}, *origin)
        origin = (at, True) if node == generation % 4 else ()
        catalog.add(mesh, "Host", "service", {"ip": f"192.0.2.{generation}"}, *origin)
        # A node's own resource that takes the name of the last generation's export.
        catalog.add(mesh, "Sshkey", f"key0.{generation - 1}", {"key": "B"}, (at[0], 2))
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
            result = pdbaudit("audit", "--format", "csv", *proxy.source)
            if len(passed) <= position:
                break
            assert result.exit_code == 0, (passed[position], result.stdout, result.stderr)
            found = {row["check"] for row in csv.DictReader(io.StringIO(result.stdout))}
            assert found.isdisjoint({"ghost-copy", "duplicate-export"}), passed[position]
    assert position > 10
