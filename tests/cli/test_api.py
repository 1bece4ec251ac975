"""pdbaudit.api gives what the commands give, and refuses wrong arguments clearly."""

import io
from datetime import timedelta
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


class OtherPath:
    def __init__(self, path):
        self._path = path

    def __fspath__(self):
        return str(self._path)


@pytest.mark.parametrize("kind", [str, OtherPath])
def test_a_path_is_taken_wherever_the_command_takes_one(tmp_path, kind):
    site = SITES / "daemon-leak"
    (policy := tmp_path / "policy.toml").write_text('local = ["daemon::conf::a"]')
    audit = api.run_audit(
        kind(site / "puppetdb.tgz"), policy=kind(policy), manifests=kind(site / "site")
    )
    assert audit.fails("error") and audit.fleet.has_manifests
    assert audit.policy.local == ("daemon::conf::a",)
    assert api.ConnectionOptions(cacert=kind(policy)).cacert == str(policy)


def test_one_string_is_one_name_and_a_duration_may_be_text():
    given = api.Policy(repeatable_sections="AB", boundaries=["hostgroup"], stale_after="12h")
    assert (given.repeatable_sections, given.boundaries) == (("AB",), ("hostgroup",))
    assert given.stale_after == timedelta(hours=12)
    assert api.run_audit(api.demo_site(), checks="host-local", policy=given).fails("error")


def audit_with(**arguments):
    return api.run_audit(api.demo_site(), **arguments)


TAKES_NO_NONE = [
    (api.run_audit, "source"),
    (api.load_policy, "path"),
    (api.read_manifests, "folders"),
    (api.SavedFile, "path"),
    (api.Server, "connection"),
    (api.Server, "progress"),
    *((getattr(api, name), "audit") for name in api.__all__ if name.endswith("_table")),
    *((api.Selection, name) for name in vars(api.Selection())),
    *((api.Policy, name) for name in vars(api.Policy())),
]
OPTIONAL = [
    *((audit_with, name) for name in ("checks", "selection", "policy", "manifests")),
    *((api.ConnectionOptions, name) for name in ("urls", "cacert", "cert", "key", "token")),
]


@pytest.mark.parametrize(("function", "name"), TAKES_NO_NONE + OPTIONAL)
def test_an_argument_of_the_wrong_kind_is_a_usage_error(function, name):
    mistakes = [7, {"a": "b"}, b"a", object(), [7], [None], [[7]]]
    for mistake in mistakes + [None] * ((function, name) in TAKES_NO_NONE):
        with pytest.raises(api.UsageError):
            function(**{name: mistake})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: api.Policy(stale_after="soon"),
        lambda: api.Policy(stale_after=timedelta(days=-1)),
        lambda: api.Policy(same_environment=["production", "staging"]),
        lambda: api.run_audit("https://me:hunter2@localhost"),
        lambda: api.run_audit(io.BytesIO()),
        lambda: api.run_audit(api.Server),
        lambda: api.read_manifests(""),
        lambda: api.load_policy("a\0"),
        lambda: audit_with(checks="host-local").fails(["error"]),
        lambda: audit_with(selection="daemon.conf"),
        lambda: api.exports_table(audit_with(checks="host-local"), show_values="no"),
    ],
)
def test_a_value_that_would_be_misread_is_a_usage_error(mistake):
    with pytest.raises(api.UsageError):
        mistake()
