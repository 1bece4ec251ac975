"""`preview --base` in the sandbox. It needs Debian's Puppet, and no lab."""

import shutil

import pytest

from pdbaudit.common.files import SAMPLE_DATA
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.repository import Repository

pytestmark = pytest.mark.live


def test_the_old_side_compiles_with_the_checkouts_ignored_modules(tmp_path, monkeypatch):
    code = shutil.copytree(SAMPLE_DATA / "site", tmp_path / "code")
    repository = Repository(code, {".gitignore": "/modules/host_keys\n"})
    member = code / "modules/pool/manifests/member.pp"
    member.write_text(member.read_text().replace("8080", "8081"))
    snapshot = tmp_path / "fleet.snapshot"
    pdbaudit("snapshot", "--demo", "--mask-secrets", snapshot)
    monkeypatch.chdir(code / "modules")
    options = "--base=production", "--from", snapshot, "--jobs=1", "--format=csv"
    result = pdbaudit("preview", *options)
    assert result.exit_code == 0, result.stderr
    moves = {(row["change"], row["type"], row["reason"]) for row in csv_rows(result.stdout)}
    assert moves == {("changes", "Concat::Fragment", "content")}
    assert repository.git("status", "--porcelain") == " M modules/pool/manifests/member.pp\n"
