from itertools import pairwise

import pytest

from pdbaudit import api
from tests.support.files import csv_rows
from tests.support.site_case import SITES, SiteCase


@pytest.mark.parametrize("site", ["silent-failures", "vanished-export", "daemon-correct"])
def test_the_tables_hold_what_the_csv_does(site):
    manifests = api.read_manifests([SITES / site / "site"])
    audit = api.run_audit(api.SavedFile(SITES / site / "puppetdb.tgz"), manifests=manifests)
    for command, table in (("audit", api.findings_table), ("flows", api.flows_table)):
        written = SiteCase(site).run(command, "--manifests", "site", "--format", "csv").stdout
        assert list(table(audit).columns) == written.split("\r\n")[0].split(",")
        rows = csv_rows(written)
        for earlier, row in pairwise(rows):
            if row.get("fix") == "":
                row |= {key: earlier[key] for key in ("evidence", "fix")}
        assert table(audit).to_dict("records") == rows


def test_exports_and_nodes_are_tables_too():
    audit = api.run_audit(api.demo_site(), selection=api.Selection(tags="daemon.conf"))
    assert api.exports_table(audit)["receivers"].sum() == 21
    assert api.nodes_table(audit)["environment"].value_counts()["staging"] == 1


def test_running_no_check_is_refused_rather_than_clean():
    with pytest.raises(api.UsageError):
        api.run_audit(api.demo_site(), checks=[])


def test_an_unknown_check_is_refused():
    with pytest.raises(api.UsageError, match="Did you mean 'host-local'"):
        api.run_audit(api.demo_site(), checks=["host_local"])
