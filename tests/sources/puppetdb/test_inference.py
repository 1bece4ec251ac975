"""Containers that a sample gets wrong are corrected where it matters, and marked elsewhere."""

import json

import pytest

from pdbaudit.api import ConnectionOptions, Policy, Server, flows_table, run_audit
from pdbaudit.sources.puppetdb import counting
from tests.sources.puppetdb.irregular import as_if_large, as_if_too_large_to_prove
from tests.sources.puppetdb.replay import IRREGULAR, URL
from tests.support.files import csv_rows, read_tar
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

CSV = ("--format", "csv")
CODE = ("--manifests", SITES / "same-tags" / "site")
ACROSS = ("leaks", "--type", "sshkey", "--boundary", "dc")
IN_DEPLOY = "production/manifests/site.pp:5"
ODD = "n4.example.com", "n5.example.com"
SAID = "is inferred from a sample"


@pytest.fixture
def site(replay):
    return replay("same-tags")


def rows(*args):
    result = pdbaudit(*args, *CSV)
    assert result.exit_code in (0, 1), result.stderr
    return csv_rows(result.stdout)


def unmarked(listed):
    return [row | {"containment": ""} for row in listed]


def text(result):
    return " ".join(f"{result.stdout} {result.stderr}".split())


def test_containers_on_few_nodes_are_proven_unasked(site, monkeypatch):
    as_if_large(monkeypatch)
    assert rows("flows", *site.source) == rows("flows", "--from", site.archive)
    assert SAID not in text(pdbaudit("flows", *site.source))


def test_nodes_whose_classes_stand_out_are_proven_unasked(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch, unusual=200)
    found = rows("flows", *site.source)
    assert unmarked(found) == rows("flows", "--from", site.archive)
    keys = [row for row in found if row["type"] == "Sshkey"]
    assert {row["receiver"] for row in keys if not row["containment"]} == {ODD[0]}


@pytest.mark.parametrize("name", ["same-tags", *IRREGULAR])
def test_what_tags_prove_is_what_the_edges_say(replay, monkeypatch, name):
    fleet = replay(name)
    as_if_too_large_to_prove(monkeypatch, by_tags=20)
    true = rows("flows", "--from", fleet.archive)
    for found, expected in zip(rows("flows", *fleet.source), true, strict=True):
        assert found["containment"] == "inferred" or found == expected


def test_a_class_that_alone_has_its_tag_is_proven_without_edges(replay, monkeypatch):
    fleet = replay("exceptions")
    as_if_too_large_to_prove(monkeypatch)
    keys = "flows", "--type", "sshkey", *fleet.source
    assert {row["containment"] for row in rows(*keys)} == {"inferred"}
    as_if_too_large_to_prove(monkeypatch, by_tags=20)
    monkeypatch.setattr(counting, "WORTH_COUNTING", 10**6)
    assert {row["containment"] for row in rows(*keys)} == {""}
    assert not any("target_type, count()" in query for query in fleet.queries)


def test_tags_prove_nothing_where_two_classes_hand_on_the_same(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch, by_tags=20)
    keys = rows("flows", "--type", "sshkey", *site.source)
    assert {row["containment"] for row in keys if row["receiver"] == ODD[0]} == {"inferred"}


def test_every_wrong_inference_is_marked(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch)
    true = rows("flows", "--from", site.archive)
    found = rows("flows", *site.source)
    wrong = [a for a, b in zip(found, true, strict=True) if a["collected_in"] != b["collected_in"]]
    assert ODD[0] in {row["receiver"] for row in wrong}
    assert {row["containment"] for row in wrong} == {"inferred"}
    assert json.loads(pdbaudit("flows", *site.source, "--format", "json").stdout) == found
    assert SAID in " ".join(pdbaudit("flows", *site.source).stdout.split())
    table = flows_table(run_audit(Server(ConnectionOptions(URL)), policy=Policy()))
    assert list(table["containment"]) == [row["containment"] for row in found]


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_flows_as_data_say_on_standard_error_what_is_inferred(site, monkeypatch, output_format):
    as_if_too_large_to_prove(monkeypatch)
    flows = ("flows", "--format", output_format)
    assert pdbaudit(*flows, *site.source).stderr.count(SAID) == 1
    assert SAID not in pdbaudit(*flows, "--from", site.archive).stderr


def test_only_what_the_manifests_dispute_is_read(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch)
    found = rows("flows", *CODE, *site.source)
    copies_asked = [query for query in site.queries if "group by resource, environment" in query]
    assert len(copies_asked) == len(set(copies_asked))
    assert unmarked(found) == rows("flows", *CODE, "--from", site.archive)
    read = {(row["type"], row["receiver"]) for row in found if not row["containment"]}
    assert {("Sshkey", ODD[0]), ("Host", ODD[1])} <= read
    assert ("Sshkey", ODD[1]) not in read
    assert "manifests" not in pdbaudit("flows", *CODE, *site.source).stderr


def test_a_simulation_is_the_archives(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch)
    command = "simulate", "--remove", IN_DEPLOY, *CODE
    found = rows(*command, *site.source)
    assert found == rows(*command, "--from", site.archive)
    assert {row["node"] for row in found if row["change"] == "loses"} == {ODD[0]}


def test_a_simulation_without_manifests_reads_the_edges_of_its_type(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch)
    result = pdbaudit("simulate", "--add", "Host <<| |>>", "--node", "n1*", *site.source)
    assert result.exit_code == 0 and SAID not in text(result)
    (counted,) = (query for query in site.queries if "target_type, count()" in query)
    assert '"Host"' in counted and '"Sshkey"' not in counted


@pytest.mark.parametrize(("code", "affordable"), [((), 8), (CODE, 0)], ids=["few nodes", "a fix"])
def test_a_findings_rows_are_read(site, monkeypatch, code, affordable):
    as_if_too_large_to_prove(monkeypatch, for_findings=affordable)
    found = rows(*ACROSS, *code, *site.source)
    assert found == rows(*ACROSS, *code, "--from", site.archive)
    assert {row["collected_in"] for row in found} == {"Class[Deploy]", "Class[Tunnel]"}
    assert SAID not in text(pdbaudit(*ACROSS, *code, *site.source))


def test_a_finding_on_too_many_nodes_says_that_it_is_inferred(site, monkeypatch):
    as_if_too_large_to_prove(monkeypatch, for_findings=7)
    assert {row["containment"] for row in rows(*ACROSS, *site.source)} == {"inferred"}
    assert SAID in text(pdbaudit(*ACROSS, *site.source))
    report = json.loads(pdbaudit(*ACROSS, *site.source, "--format", "json").stdout)
    assert {row["containment"] for row in report["findings"][0]["rows"]} == {"inferred"}
    assert [SAID in notice for notice in report["notices"]] == [True]


def test_a_snapshot_keeps_the_marks_and_does_not_blame_the_manifests(site, monkeypatch, tmp_path):
    as_if_too_large_to_prove(monkeypatch)
    saved = "--from", tmp_path / "saved"
    assert pdbaudit("snapshot", saved[1], *site.source).exit_code == 0
    header = json.loads(read_tar(saved[1])["pdbaudit-snapshot/header.json"])
    assert header["inferred"]
    assert rows("flows", *saved) == rows("flows", *site.source)
    assert {row["severity"] for row in rows("audit", *CODE, *saved)} <= {"info"}
    for command in (["audit"], ["flows"], ["simulate", "--remove", IN_DEPLOY]):
        said = text(pdbaudit(*command, *CODE, *saved))
        assert SAID in said and "The manifests" not in said, command


def test_manifests_that_differ_are_named_once_the_edges_are_read(site, monkeypatch, tmp_path):
    as_if_too_large_to_prove(monkeypatch)
    path = "environments/production/manifests/site.pp"
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text((CODE[1] / path).read_text().replace("== 'key'", "== 'other'"))
    said = text(pdbaudit("flows", "--manifests", tmp_path, *site.source))
    assert "no collector in deploy, tunnel takes what it holds" in said
