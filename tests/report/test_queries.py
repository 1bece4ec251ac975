"""What `report` makes of the rows that queries return, with and without --compile."""

import json

import pytest

from tests.support.querying_site import QueryingSite
from tests.support.reports import text_of


@pytest.fixture
def site(fleet):
    return QueryingSite(fleet)


@pytest.fixture
def report(site, reports):
    """Runs `report`, and returns its exit code, its mail on one line, and latest.json."""

    def run(*args):
        result = site.run("report", "--dir", reports.folder, "--fail-on", "loss", *args)
        document = json.loads(reports.files()["latest.json"])
        return result.exit_code, " ".join(result.stdout.split()), document

    return run


def test_rows_are_gained_changed_and_lost_as_other_flows_are(site, report, reports):
    assert report("--compile")[2]["audited"]["flows"] == 2
    site.web[0].facts["role"] = "db"
    site.web[1].facts["dc"] = "moved"
    site.fleet.host("c", facts={"role": "web"})
    code, mail, document = report("--compile")
    (change,) = document["flow_changes"]
    moved = [change[f"{name}_from"] for name in ("gained", "changed", "lost")]
    assert (change["type"], change["via"], moved) == ("Node", "query", [["c"], ["b"], ["a"]])
    assert code == 1 and "lb lost some rows about other nodes, from the query at manifests/" in mail
    assert "From c (new)" in text_of(reports.files()["latest.html"].decode(), "flow-changes")
    assert "moved" not in str(reports.state())


def test_an_emptied_answer_is_a_collapse_though_a_run_without_compile_came_between(site, report):
    report("--compile")
    code, mail, document = report()
    assert (code, mail, "flow_changes" in document) == (0, "", False)
    assert "another kind of source" in document["flows_not_compared"]

    for host in site.web:
        host.facts["role"] = "frontend"
    code, mail, _ = report("--compile")
    assert code == 1 and "On lb, the query in Class[Taker] gets no rows about other nodes" in mail
    assert "the query at manifests/site.pp:1 no longer finds" in mail
    assert [report(*args)[:2] for args in ([], ["--compile"])] == [(0, "")] * 2


def test_a_collapse_is_over_once_the_query_gets_rows_again(site, report):
    report("--compile")
    for role in ("frontend", "web"):
        for host in site.web:
            host.facts["role"] = role
        mail = report("--compile")[1]
    assert "A query gets rows about other nodes again." in mail


def test_the_first_run_with_compile_gains_nothing_and_says_why(report):
    report()
    code, mail, document = report("--compile", "--all")
    assert (code, "flow_changes" in document) == (0, False)
    assert "only one of the two runs had --compile" in mail


@pytest.mark.parametrize("failing", [["lb"], ["lb", "a", "b"]])
def test_a_node_that_did_not_compile_for_once_neither_loses_nor_gains(site, report, failing):
    report("--compile")
    site.failing = failing
    # A run that could not check a node is kept only if it has a finding to tell.
    site.web[1].export("User", "app", password="hunter2")
    code, mail, document = report("--compile")
    assert code == 1 and "Loss" not in mail and "Collapsed" not in mail
    assert "a gem is missing" in mail and "flow_changes" not in document
    site.failing = []
    code, _, document = report("--compile")
    assert (code, "flow_changes" in document) == (0, False)


def test_a_finding_about_a_recorded_query_is_not_resolved_by_a_run_without_compile(report, reports):
    policy = reports.policy('[[restrict]]\ntype = "Node"\nfrom_facts = { dc = "a" }')
    assert report("--compile", *policy)[0] == 1
    mail = report("--all", *policy)[1]
    assert "Resolved" not in mail and "found with --compile" in mail
