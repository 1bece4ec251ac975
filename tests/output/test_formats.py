"""What holds for the output of every command: it is safe to show, short, and in a fixed order."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

PDBAUDIT = [sys.executable, "-m", "pdbaudit"]
HOSTILE = '=HYPERLINK("x") é\x1b[2J\x07\x9b\u202e\nsecond, line'


def on_a_terminal(*args, **environment):
    """Run pdbaudit with a pseudo-terminal as its standard output, and return what it shows."""
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "80", **environment}
    with subprocess.Popen([*PDBAUDIT, *args], stdout=theirs, env=environment):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen:
            shown = b""
            try:
                while chunk := screen.read(4096):
                    shown += chunk
            except OSError:
                pass
    return shown.decode()


@pytest.fixture
def hostile(fleet):
    """Return a fleet whose one export has a formula and control characters in title and text."""
    export = fleet.host("a", "staging").export(
        "Concat::Fragment", HOSTILE, target="/f", content=HOSTILE
    )
    receiver = fleet.host("b")
    receiver.concat("/f")
    receiver.collect([export])
    return fleet


@pytest.mark.parametrize("command", ["leaks", "audit", "exports", "flows"])
def test_titles_stay_text_in_every_format(hostile, command):
    assert hostile.rows(command)[0]["title"] == f"'{HOSTILE}"
    assert json.dumps(HOSTILE) in hostile.run(command, "--format", "json").stdout
    assert set("\x1b\x07\x9b\u202e").isdisjoint(hostile.run(command).stdout)


@pytest.mark.parametrize(
    "args", [["leaks", "--format", "csv"], ["blame", "b", "/f"], ["blame", "b", "/f", "--plain"]]
)
def test_control_characters_never_reach_a_terminal(hostile, args):
    shown = on_a_terminal(*args, "--from", hostile.archive(), NO_COLOR="1")
    assert "é" in shown
    assert set("\x1b\x07\x9b\u202e").isdisjoint(shown)


def test_colour_is_for_terminals_that_want_it():
    assert "\x1b[1;31merror" in on_a_terminal("leaks", "--demo")
    assert "\x1b" not in on_a_terminal("leaks", "--demo", NO_COLOR="1")
    assert "\x1b" not in pdbaudit("leaks", "--demo").stdout


@pytest.mark.parametrize("site", ["demo", "broken-exports", "duplicates", "healthy", "backups"])
@pytest.mark.parametrize("command", [["audit", "--info"], ["exports"], ["flows"]])
def test_all_but_code_fits_80_columns(site, command):
    source = "--from", SITES / site / "puppetdb.tgz", "--manifests", SITES / site / "site"
    lines = pdbaudit(*command, *source).stdout.split("\n")
    assert len(lines) > 3
    prose = [line for line in lines if not line.endswith(("|>>", "}'"))]
    assert [line for line in prose if len(line) > 80] == []


def test_a_long_collector_is_indented_less_to_fit():
    lines = pdbaudit("audit", "--demo").stdout.split("\n")
    assert max(map(len, lines)) <= 80
    query = """tag == 'shop' and tag == "env_${::environment}\""""
    assert f"    Concat::Fragment <<| {query} |>>" in lines


def test_a_finding_with_thousands_of_flows_stays_short(fleet):
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(50)])
    assert len(fleet.run("leaks").stdout.split("\n")) < 30
    assert len(fleet.rows("leaks")) == 50 * 49


def test_rows_come_in_the_same_order_whatever_the_sources_order(fleet):
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(4)])
    before = fleet.rows("audit"), fleet.rows("flows")
    fleet.hosts.reverse()
    for host in fleet.hosts:
        host.resources.reverse()
    assert (fleet.rows("audit"), fleet.rows("flows")) == before


def test_info_findings_are_counted_and_shown_on_request():
    quiet, asked = (pdbaudit("audit", "--demo", *flag).stdout for flag in ([], ["--info"]))
    assert "broad-collector" not in quiet
    assert "info (--info shows them)" in " ".join(quiet.split())
    assert "broad-collector" in asked


def test_one_row_for_each_finding(hosts):
    (row,) = csv_rows(hosts.run("leaks", "--format", "summary-csv").stdout)
    (finding,) = json.loads(hosts.run("leaks", "--format", "json").stdout)["findings"]
    assert (row["id"], row["fix"]) == (finding["id"], finding["fix"])
    assert (row["rows"], row["exporters"], row["receivers"]) == ("2", "a, b", "d")
    hosts.run("report", "--dir", hosts.folder / "reports")
    assert row in csv_rows((hosts.folder / "reports/summary.csv").read_text())


@pytest.mark.parametrize("arguments", [["audit"], ["leaks", "--format", "csv"], ["flows"]])
def test_audits_and_listings_do_not_load_pandas(arguments):
    program = (
        "import sys; from pdbaudit.cli.main import main; main(standalone_mode=False);"
        "assert 'pandas' not in sys.modules"
    )
    command = [sys.executable, "-c", program, *arguments, "--demo"]
    assert subprocess.run(command, capture_output=True, check=True).stdout
