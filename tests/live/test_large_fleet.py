"""The shortcuts for large fleets, forced on small ones, give what reading every row gives."""

import random
import re

import pytest

from benchmarks.fleet import Fleet
from pdbaudit.sources.puppetdb import edges
from tests.live.choosing import SITES_IN_CI, with_some_in_ci
from tests.live.reading import proxied
from tests.sources.puppetdb.irregular import (
    PEERS,
    QUIRKS,
    IrregularFleet,
    as_if_large,
    as_if_too_large_to_prove,
    certname,
)
from tests.support.catalog import store
from tests.support.machine import pdbaudit
from tests.support.site_case import SITE_NAMES, SITES

pytestmark = pytest.mark.live

CSV = ("--format", "csv")
LISTS = [("exports", *CSV), ("flows", *CSV), ("audit", *CSV)]
COUNTED = "group by resource, environment"
MIXTURES = [
    ("stale-receiver", "subset", "collect-only", "one-override", "duplicate"),
    ("per-environment", "roles", "class-by-node", "not-self-collected"),
    ("overrides", "define", "callers"),
    ("class-by-export", "receiver-titles"),
    ("class-by-cluster",),
    ("hiding-tag",),
    ("two-defines", "stale-receiver"),
    ("node-blocks", "subset"),
    ("no-edges",),
    *(tuple(random.Random(seed).sample(QUIRKS[:-1], 5)) for seed in range(2)),
]


def outputs(commands, *source):
    results = {command: pdbaudit(*command, *source) for command in commands}
    for result in results.values():
        assert result.exit_code in (0, 1), result.stderr
    return {command: result.stdout.splitlines() for command, result in results.items()}


def assert_same(found, expected):
    for command, lines in found.items():
        assert lines == expected[command], command


STORED_SITES = [name for name in SITE_NAMES if name != "no-catalogs"]


@pytest.mark.parametrize("name", with_some_in_ci(STORED_SITES, SITES_IN_CI))
def test_a_stored_site_reads_like_its_archive(lab, name, monkeypatch):
    archive = SITES / name / "puppetdb.tgz"
    lab.load(archive)
    as_if_large(monkeypatch)
    with proxied(lab, remember=True) as proxy:
        assert_same(outputs(LISTS, *proxy.source), outputs(LISTS, "--from", archive))


@pytest.mark.parametrize("quirks", with_some_in_ci(MIXTURES, MIXTURES[-1:]), ids="+".join)
def test_an_irregular_fleet_reads_like_its_archive(lab, quirks, monkeypatch, tmp_path):
    fleet = IrregularFleet(quirks, seed=MIXTURES.index(quirks))
    archive, snapshot = tmp_path / "export.tgz", tmp_path / "fleet.snapshot"
    lab.reset()
    store(lab, fleet.catalogs())
    lab.psql("analyze")
    lab.export(archive)
    commands = [
        *LISTS,
        ("leaks", "--target", PEERS, "--boundary", "rack", *CSV),
        ("blame", certname(fleet.odd), PEERS, *CSV),
    ]
    expected = outputs(commands, "--from", archive)
    assert len(expected["flows", *CSV]) > 500

    as_if_large(monkeypatch)
    # So few contexts would not be merged.
    monkeypatch.setattr(edges, "MOST_SAMPLES", 4)
    with proxied(lab, remember=True) as proxy:
        assert_same(outputs(commands, *proxy.source), expected)
        assert pdbaudit("snapshot", snapshot, *proxy.source).exit_code == 0
    assert any(COUNTED in query for query in proxy.queries)
    assert_same(outputs(commands, "--from", snapshot), expected)


def test_inactive_nodes_read_the_same_with_and_without_shortcuts(lab, monkeypatch):
    """PuppetDB cannot export such a fleet."""
    lab.reset()
    store(lab, IrregularFleet(["stale-receiver"]).catalogs())
    lab.psql("analyze")
    for node in (0, 11):
        lab.deactivate(certname(node))
    expected = outputs(LISTS, "--urls", lab.url)
    assert any(f"ghost-copy,warning,Sshkey,{certname(11)}" in row for row in expected[LISTS[2]])
    as_if_large(monkeypatch)
    assert_same(outputs(LISTS, "--urls", lab.url), expected)


def test_an_audit_is_a_good_guest(lab, monkeypatch):
    as_if_too_large_to_prove(monkeypatch, by_tags=20)
    asked = []
    for fleet in (Fleet(25, 15, files=1), Fleet(105, 62, files=1)):
        lab.reset()
        store(lab, fleet.catalogs())
        lab.psql("analyze")
        with proxied(lab) as proxy:
            rows = pdbaudit("audit", *CSV, *proxy.source).stdout
        assert {check: rows.count(f",{check},") for check in fleet.planted} == fleet.planted
        assert proxy.most_at_once <= 2
        edges = [query for query in proxy.queries if query.startswith("edges")]
        assert edges
        for query in edges:
            assert re.search(r"certname in \[(.*?)\]", query)[1].count(",") < 10
        asked.append(len(proxy.queries))
    assert asked[1] <= asked[0] < 30


@pytest.mark.parametrize("shortcuts", [as_if_large, as_if_too_large_to_prove])
def test_a_collector_that_no_sample_shows_is_simulated_as_in_the_archive(
    lab, monkeypatch, shortcuts
):
    site = SITES / "same-tags"
    lab.load(site / "puppetdb.tgz")
    shortcuts(monkeypatch)
    code = "--manifests", site / "site", *CSV
    commands = [("simulate", "--remove", f"manifests/site.pp:{line}", *code) for line in (5, 24)]
    commands.append(("leaks", "--boundary", "dc", *code))
    expected = outputs(commands, "--from", site / "puppetdb.tgz")
    assert sum("loses" in row.split(",") for row in expected[commands[0]]) >= 7
    assert_same(outputs(commands, "--urls", lab.url), expected)
