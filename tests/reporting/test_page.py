"""The HTML report's content. tests/live/test_report_readers.py tries it in a browser."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from io import StringIO
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.audit.running import run_audit
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.compare.comparison import compare
from pdbaudit.compare.state import State
from pdbaudit.output.html import diagram
from pdbaudit.output.html.page import write_page
from pdbaudit.sources.files import SavedFile
from tests.reporting.helpers import Keys
from tests.support.machine import pdbaudit
from tests.support.site_case import SITE_NAMES, SITES

LEAK = SITES / "daemon-leak" / "puppetdb.tgz"


def test_routes_are_by_class_with_the_leaks_first():
    routes = diagram.routes_of(run_audit(SavedFile(LEAK), checks=LEAK_CHECKS))
    assert [(r.sender, r.collector, r.flows, r.leaking, r.checks) for r in routes] == [
        ("daemon::conf::b", "daemon::conf", 9, 9, ["host-local"]),
        ("daemon::conf::a", "daemon::conf", 12, 0, []),
    ]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("stuvwxyz")), max_size=40))
def test_boxes_never_overlap_or_leave_the_drawing(pairs):
    drawing = diagram.diagram_of([diagram.Route(a, "Host", "", b, 5) for a, b in pairs])
    for column in drawing.senders, drawing.collectors:
        half = diagram.ROW / 2
        heights = [diagram.TOP - half, *sorted(column.values()), drawing.height + half]
        assert all(lower - upper > diagram.ROW - 0.2 for upper, lower in pairwise(heights))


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


def test_the_page_is_bounded_and_says_what_it_left_out():
    audit = run_audit(SavedFile(LEAK), checks=LEAK_CHECKS)
    many = [replace(audit.findings[0], id=str(number)) for number in range(2_000)]
    page = StringIO()
    write_page(page, compare(replace(audit, findings=many), State(), datetime.now(UTC)))
    assert "And 1,500 more findings, in the CSV." in page.getvalue()
    assert len(page.getvalue()) < 1_500_000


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
