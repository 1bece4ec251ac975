"""Export archives and snapshots: the same results when whole, and a refusal when not."""

import gzip
import json
import pickle
import resource
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pdbaudit.api import SavedFile
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.files import LARGEST_MEMBER
from tests.support.files import csv_rows, read_tar, write_tar
from tests.support.machine import pdbaudit
from tests.support.site_case import SITE_NAMES, SITES, SiteCase

ARCHIVE = SITES / "daemon-leak/puppetdb.tgz"
RELEASED = Path(__file__).parents[1] / "released/ae09e6b"
HEADER = "pdbaudit-snapshot/header.json"


@pytest.fixture
def snapshot(tmp_path):
    assert pdbaudit("snapshot", tmp_path / "saved", "--from", ARCHIVE).exit_code == 0
    return tmp_path / "saved"


def refusal(path):
    result = pdbaudit("audit", "--from", path, "--format", "csv")
    assert (result.exit_code, result.stdout) == (3, "")
    return result.stderr


@pytest.mark.parametrize("name", sorted(set(SITE_NAMES) - {"no-catalogs"}))
def test_a_snapshot_gives_what_its_source_gave(tmp_path, name):
    original = SiteCase(name)
    assert original.run("snapshot", str(tmp_path / "saved")).exit_code == 0
    saved = SiteCase(name, ("--from", str(tmp_path / "saved")))
    commands = [(each, "--manifests", "site") for each in ("audit", "flows", "exports")]
    commands += [("blame", *place) for place in list(original.true_files())[:2]]
    for command in commands:
        assert saved.run(*command, "--format", "csv") == original.run(*command, "--format", "csv")


def test_a_snapshot_of_format_1_still_opens():
    stored = RELEASED / "retired-node.snapshot"
    rows = csv_rows(pdbaudit("audit", "--from", stored, "--format", "csv").stdout)
    assert [(row["check"], row["exporter"]) for row in rows] == [
        ("ghost-copy", "retired.example.com")
    ]
    blamed = pdbaudit("blame", "lb", "/etc/pool", "--plain", "--from", stored)
    assert blamed.stdout == "server retired.example.com\nserver web1.example.com\n"


@pytest.mark.parametrize(
    ("source", "producer"), [(ARCHIVE, "client"), (RELEASED / "fleet.snapshot", None)]
)
def test_a_snapshot_keeps_the_producer_if_its_source_has_one(tmp_path, source, producer):
    assert pdbaudit("snapshot", tmp_path / "saved", "--from", source).exit_code == 0
    members = read_tar(tmp_path / "saved")
    nodes = json.loads(members["pdbaudit-snapshot/nodes/0.json"])
    assert json.loads(members[HEADER])["format_version"] == 3
    assert {node["producer"] for node in nodes} == {producer}


def with_fact(path, text, start=b""):
    """The archive, with this JSON as the fact `odd` of every node."""
    members = read_tar(ARCHIVE)
    for name, content in members.items():
        odd = content.replace(b'"values" : {', b'"values" : {"odd" : ' + text + b",")
        members[name] = start + odd
    return write_tar(path, members)


def first_nodes_fact(path):
    return SavedFile(path).read(Needs(everything=True)).nodes[0].fact("odd")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (rb'{"\ud800": "\udfff"}', {"\ud800": "\udfff"}),
        (b"[NaN, -Infinity, 1e999]", [float("nan"), float("-inf"), float("inf")]),
        (b"[18446744073709551616, -9223372036854775809, 1.0]", [2**64, -(2**63) - 1, 1.0]),
        (b'1, "odd": 2', 2),
        pytest.param(b"9" * 5000, "9" * 5000, id="too many digits"),
        pytest.param(b"[" * 199 + b"]" * 199, json.loads("[" * 199 + "]" * 199), id="deep"),
    ],
)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"], ids=["plain", "byte-order mark"])
def test_odd_json_opens_and_survives_a_snapshot(tmp_path, text, value, start):
    archive = with_fact(tmp_path / "odd", text, start)
    assert pdbaudit("snapshot", tmp_path / "saved", "--from", archive).exit_code == 0
    assert repr(first_nodes_fact(archive)) == repr(value)
    assert repr(first_nodes_fact(tmp_path / "saved")) == repr(value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"line": "hunter2"}, "got `str` - at `$.resources[0].line`"),
        ({"parameters": ["hunter2"]}, "at `$.resources[0].parameters`"),
        ({"exported": True, "tags": None}, "an export has no 'tags'"),
    ],
)
def test_a_wrong_field_of_a_catalog_is_named_and_not_quoted(tmp_path, changes, cause):
    members = read_tar(ARCHIVE)
    name = next(name for name in members if "/catalogs/" in name)
    members[name] = json.loads(members[name])
    members[name]["resources"][0] |= changes
    message = refusal(write_tar(tmp_path / "odd", members))
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("table", "changes", "cause"),
    [
        ("nodes", {"compiled": "hunter2"}, "at `$[0].compiled`"),
        ("nodes", {"compiled": "2026-01-01T00:00:00"}, "no time zone"),
        ("exports", {"node": 99}, "does not fit 'nodes'"),
        ("exports", {"node": -1}, "does not fit 'nodes'"),
    ],
)
def test_a_wrong_field_of_a_snapshot_is_named_and_not_quoted(snapshot, table, changes, cause):
    members, name = read_tar(snapshot), f"pdbaudit-snapshot/{table}/0.json"
    members[name] = json.loads(members[name])
    members[name][0] |= changes
    message = refusal(write_tar(snapshot, members))
    assert cause in message
    assert "hunter2" not in message


def test_a_snapshot_is_for_its_owner_alone(snapshot):
    snapshot.chmod(0o644)
    pdbaudit("snapshot", snapshot, "--demo")
    assert snapshot.stat().st_mode & 0o777 == 0o600


def test_a_failed_snapshot_leaves_the_old_one(snapshot):
    before = snapshot.read_bytes()
    assert (
        pdbaudit("snapshot", snapshot, "--from", SITES / "no-catalogs/puppetdb.tgz").exit_code == 3
    )
    assert (snapshot.read_bytes(), list(snapshot.parent.iterdir())) == (before, [snapshot])


def test_a_newer_snapshot_asks_for_an_upgrade(snapshot):
    members = read_tar(snapshot)
    members[HEADER] = json.loads(members[HEADER]) | {"format_version": 4}
    assert "Upgrade pdbaudit" in refusal(write_tar(snapshot, members))


def test_a_snapshot_with_a_part_missing_is_refused(snapshot):
    members = read_tar(snapshot)
    for name in members:
        refusal(write_tar(snapshot, {k: v for k, v in members.items() if k != name}))


@pytest.mark.parametrize("share", [0.01, 0.3, 0.7, 0.999])
def test_a_cut_off_file_is_refused(snapshot, tmp_path, share):
    for whole in (snapshot.read_bytes(), ARCHIVE.read_bytes()):
        (tmp_path / "cut").write_bytes(whole[: int(len(whole) * share)])
        assert "cut off" in refusal(tmp_path / "cut")


def test_a_tar_that_was_cut_between_members_and_then_packed_is_refused(tmp_path):
    with tarfile.open(ARCHIVE) as tar:
        last = tar.getmembers()[-1].offset
    (tmp_path / "cut").write_bytes(gzip.compress(gzip.decompress(ARCHIVE.read_bytes())[:last]))
    assert "cut off" in refusal(tmp_path / "cut")


@pytest.mark.parametrize("content", [b"", b"[]", gzip.compress(b"{}" * 999), pickle.dumps({})])
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "foreign").write_bytes(content)
    assert "neither a pdbaudit snapshot nor" in refusal(tmp_path / "foreign")


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent")
    assert "directory" in refusal(tmp_path)


def test_a_repacked_archive_gives_the_same(tmp_path):
    members = {f"./{name}": content for name, content in reversed(read_tar(ARCHIVE).items())}
    members |= {"./puppetdb-bak/catalogs/._a.json": b"\0", "./puppetdb-bak/reports/a.json": b"x"}
    repacked = write_tar(tmp_path / "repacked", members)
    results = (pdbaudit("audit", "--format", "csv", "--from", each) for each in (ARCHIVE, repacked))
    assert len({result.stdout for result in results}) == 1


def test_an_archive_that_ends_before_its_facts_is_never_clean(tmp_path):
    members = read_tar(SITES / "daemon-correct/puppetdb.tgz")
    kept = {name: content for name, content in members.items() if "/facts/" not in name}
    assert "failed midway" in refusal(write_tar(tmp_path / "partial", kept))


JUNK = st.sampled_from([None, True, 7, 1.5, "", "text", [], [None], [[]], {}, {"a": None}])


@settings(derandomize=True, max_examples=120, deadline=None, suppress_health_check=[*HealthCheck])
@given(data=st.data())
def test_no_record_of_the_wrong_shape_gives_a_traceback(snapshot, tmp_path, data):
    members = read_tar(data.draw(st.sampled_from([ARCHIVE, snapshot])))
    name = data.draw(st.sampled_from(sorted(n for n in members if n.endswith(".json"))))
    outer, key = members, name
    members[name] = json.loads(members[name])
    for _ in range(data.draw(st.integers(0, 4))):
        if outer[key] and isinstance(outer[key], dict | list):
            outer = outer[key]
            key = data.draw(
                st.sampled_from(list(outer if isinstance(outer, dict) else range(len(outer))))
            )
    outer[key] = data.draw(JUNK)
    result = pdbaudit("audit", "--from", write_tar(tmp_path / "odd", members))
    assert result.exit_code in (1, 3)


def header_only(path, kind):
    info = tarfile.TarInfo("puppetdb-bak/catalogs/a.json")
    info.size, info.type = LARGEST_MEMBER * 20, kind
    path.write_bytes(gzip.compress(info.tobuf(tarfile.USTAR_FORMAT) + bytes(1 << 20)))
    return path


def nested(path, depth):
    members = read_tar(ARCHIVE)
    name = next(name for name in members if "/catalogs/" in name)
    deep = b'"content" : ' + b"[" * depth + b"]" * depth + b', "other" :'
    return write_tar(path, members | {name: members[name].replace(b'"content" :', deep)})


@pytest.mark.parametrize(
    ("make", "argument", "message"),
    [
        (header_only, tarfile.REGTYPE, "larger than 256 MiB"),
        (header_only, tarfile.XHDTYPE, "header is larger than 1 MiB"),
        (nested, 500, "nested more than 200 deep"),
        (nested, 500_000, "nested more than 200 deep"),
    ],
)
def test_a_file_past_the_limits_is_refused_in_little_memory(tmp_path, make, argument, message):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))

    command = [sys.executable, "-m", "pdbaudit", "audit", "--from", make(tmp_path / "f", argument)]
    environment = {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=cap_memory, env=environment
    )
    assert done.returncode == 3
    assert message in done.stderr
