"""The HTML report's content. tests/live/test_report_readers.py tries it in a browser."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit
from tests.support.reports import Keys, Reports
from tests.support.site_case import SITE_NAMES, SITES

LEAK = SITES / "daemon-leak" / "puppetdb.tgz"
HEADING, BOX = 16, 32  # their heights in the drawing


def page_of(reports, source, *args):
    assert reports.run(source, *args).exit_code in (0, 1)
    return reports.files()["latest.html"].decode()


def test_routes_are_by_class_with_the_leaks_first(reports):
    page = page_of(reports, LEAK)
    what = "sends Concat::Fragment /etc/daemon/config to daemon::conf"
    assert re.findall(r"<title>(.* sends .*)</title>", page) == [
        f"daemon::conf::b {what}: 9 flows; leak: host-local",
        f"daemon::conf::a {what}: 12 flows",
    ]
    assert " of 9 flows" not in page, "all 9 leak"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("stuvwxyz")), min_size=1, max_size=40
    )
)
def test_boxes_never_overlap_or_leave_the_drawing(tmp_path_factory, pairs):
    fleet = FleetBuilder(tmp_path_factory.mktemp("drawing"))
    sender, taker = fleet.host("sender"), fleet.host("taker")
    for number, (exporting, collecting) in enumerate(pairs):
        export = sender.export("Host", f"h{number}", inside=exporting, line=number + 1)
        taker.collect([export], inside=collecting)
    page = page_of(Reports(fleet.folder), fleet.archive())
    height = float(re.search(r'<svg viewBox="0 0 \d+ ([\d.]+)"', page)[1])
    columns = {}
    for x, y in re.findall(r'class="code" transform="translate\((\S+) (\S+)\)"', page):
        columns.setdefault(x, []).append(float(y))
    assert len(columns) == 2
    for centres in columns.values():
        heights = [HEADING - BOX / 2, *sorted(centres), height + BOX / 2]
        assert all(lower - upper > BOX for upper, lower in pairwise(heights))


def test_values_are_written_only_on_request(reports):
    result = reports.run(LEAK)
    assert not any(b"rack RA" in each for each in (result.stdout_bytes, *reports.files().values()))
    reports.run(LEAK, "--show-values")
    assert b"rack RA" in reports.files()["latest.html"]
    assert b"rack RA" not in reports.files()["state.json"]


def test_markup_and_broken_text_stay_text(reports):
    reports.run(Keys(staging=(0,), titles={0: "<script>alert(1)</script>\x1b\ud800"}))
    page = reports.files()["latest.html"].decode()
    assert r"&lt;script&gt;alert(1)&lt;/script&gt;\x1b\ud800" in page
    assert page.count("<script") == 1


def test_a_page_with_blind_spots_does_not_say_clean(reports):
    reports.run(Keys(no_facts=(0,)))
    assert b"<h1>No errors or warnings in what was checked</h1>" in reports.files()["latest.html"]


def test_the_page_is_bounded_and_says_what_it_left_out(reports, fleet):
    sender, taker = fleet.host("sender"), fleet.host("taker")
    for number in range(2_000):
        taker.collect([sender.export("User", f"u{number}", f"c{number}", password="hunter2")])
    page = page_of(reports, fleet.archive(), "--check", "exposed-secret")
    assert "And 1,500 more findings, in the CSV." in page
    assert len(page) < 1_500_000


@pytest.mark.parametrize("name", [n for n in SITE_NAMES if (SITES / n / "site").is_dir()])
def test_every_site_has_each_finding_on_its_page_and_then_is_silent(reports, name):
    site = SITES / name
    args = "report", "--dir", reports.folder, "--from", site / "puppetdb.tgz"
    args += "--manifests", site / "site"
    assert pdbaudit(*args).exit_code in (0, 1)
    files = reports.files()
    for finding in json.loads(files["latest.json"])["findings"]:
        assert f'id="finding-{finding["id"]}"'.encode() in files["latest.html"]
    again = pdbaudit(*args, "--info")
    assert (again.exit_code, again.output) == (0, "")
