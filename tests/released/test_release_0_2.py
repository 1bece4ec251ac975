"""The files that 22c0fc3 wrote still open. Never write them anew.

fleet.snapshot is of the site broken-exports, and inferred.snapshot, in format 2, of same-tags. Each
folder is that of a `report`: of fleet.snapshot with policy.toml, of `Keys`, or of daemon-leak.
"""

import json
import shutil
from pathlib import Path

import pytest

from pdbaudit import api
from tests.released.test_released import first_seen, rows_of
from tests.support.machine import pdbaudit
from tests.support.reports import SILENT, Keys, headline
from tests.support.site_case import SITES

STORED = Path(__file__).parent / "22c0fc3"
AS_THEN = (
    *("--from", STORED / "fleet.snapshot", "--policy", STORED / "policy.toml"),
    *("--manifests", SITES / "broken-exports/site"),
)


def test_the_snapshot_and_the_policy_give_the_same_rows():
    then = json.loads((STORED / "audit.json").read_text())
    now = json.loads(pdbaudit("audit", *AS_THEN, "--format", "json").stdout)
    assert rows_of(now) == rows_of(then)
    assert (now["audited"], now["notices"]) == (then["audited"], then["notices"])


def test_a_snapshot_with_inferred_containers_gives_the_same_flows():
    flows = pdbaudit("flows", "--from", STORED / "inferred.snapshot", "--format", "csv")
    assert flows.stdout_bytes == (STORED / "inferred.flows.csv").read_bytes()


def test_the_starting_policy_still_says_nothing():
    assert api.load_policy(STORED / "starter.toml") == api.Policy()


def test_the_state_makes_nothing_new_and_resolves_nothing(reports):
    shutil.copytree(STORED / "broken-exports", reports.folder)
    then = reports.state()
    for _ in range(2):
        result = pdbaudit("report", "--dir", reports.folder, "--info", *AS_THEN)
        assert (result.exit_code, result.output) == (0, "")
    assert (then["version"], reports.state()["version"]) == (2, 3)
    assert first_seen(reports.state()).items() >= first_seen(then).items()


@pytest.mark.parametrize(
    ("change", "said"),
    [({}, SILENT), ({"module": "ssh"}, SILENT), ({"collecting": 0}, (1, "1 collapsed"))],
    ids=str,
)
def test_a_collapse_across_the_upgrade_is_seen(reports, change, said):
    shutil.copytree(STORED / "sharing", reports.folder)
    assert headline(reports.run(Keys(type="Sshkey", **change))) == said


def test_an_open_collapse_stays_open_until_it_recovers(reports):
    shutil.copytree(STORED / "collapsed", reports.folder)
    for _ in range(2):
        digest = reports.run(Keys(type="Sshkey", collecting=0), "--all")
        assert headline(digest) == (0, "1 collapsed")
        assert "first seen    2026-12-31" in digest.stdout
    assert headline(reports.run(Keys(type="Sshkey"))) == (0, "1 recovered")


def test_a_leak_that_was_accepted_and_is_fixed_across_the_upgrade_is_no_collapse(reports):
    shutil.copytree(STORED / "accepted-leak", reports.folder)
    assert headline(reports.run(SITES / "daemon-correct/puppetdb.tgz")) == SILENT
