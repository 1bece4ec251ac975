"""--compile, with a stand-in for Puppet's Ruby."""

import copy
import json
import sys
from pathlib import Path

import pytest

from tests.support.files import csv_rows

STAND_IN = Path(__file__).parents[2] / "support/stand_in_ruby.py"
HEADS = 'nodes[certname] { resources { type = "Class" and title = "Head" } }'


class Site:
    """`worker` asks for the nodes with the class head, by a wrapper that no manifest shows."""

    def __init__(self, fleet, head_class="head"):
        self.fleet = fleet
        head = fleet.host("head")
        head.include(head_class)
        head.export("Notify", "news")
        fleet.host("worker").include("taker")
        fleet.main_manifest("class taker { ask() }\nclass head {}")
        self.plans = {}
        for host in fleet.hosts:
            self.plans[host.name] = copy.deepcopy({"resources": host.resources, "edges": []})
        self.worker = self.plans["worker"]
        self.worker["queries"] = HEADS

    def run(self, *args):
        folder = self.fleet.folder
        (self.fleet.code() / "environments/production/plan.json").write_text(json.dumps(self.plans))
        ruby = folder / "ruby"
        ruby.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{STAND_IN}" "$@"\n')
        ruby.chmod(0o755)
        puppet = "--ruby", ruby, "--no-sandbox", "--setting", f"diary={folder / 'diary'}"
        return self.fleet.run(*args, "--compile", *puppet)

    def audit(self):
        result = self.run("audit", "--format=csv")
        rows = [row for row in csv_rows(result.stdout) if row["severity"] != "info"]
        return result.exit_code, [(row["check"], row["receiver"]) for row in rows]

    def why_untrusted(self):
        result = self.run("flows", "--via=all")
        assert self.run("audit").exit_code == 3
        return " ".join(result.stderr.split())


def test_a_recorded_query_is_a_flow_at_its_place(fleet):
    site = Site(fleet)
    (row,) = csv_rows(site.run("flows", "--via=query", "--format=csv").stdout)
    assert (row["exporter"], row["receiver"]) == ("head", "worker")
    assert row["collector_at"] == "environments/production/manifests/site.pp:1"
    assert site.audit() == (0, [])


def test_a_compile_that_needs_a_row_fails_on_an_empty_answer(fleet):
    site = Site(fleet, head_class="other")
    assert site.audit() == (0, [])
    site.worker["needs_a_row"] = True
    assert site.audit() == (1, [("failing-compile", "worker")])


def test_a_failure_that_a_row_does_not_mend_is_not_checked(fleet):
    site = Site(fleet, head_class="other")
    site.worker["then_fails"] = "no such key in Hiera"
    assert "no such key in Hiera" in site.why_untrusted()


def test_a_compile_fails_on_what_it_collects(fleet):
    site = Site(fleet)
    site.worker |= {"collects": "Notify", "refuses": "news"}
    assert site.audit() == (1, [("failing-compile", "worker")])


def test_a_failure_on_a_copy_that_the_server_compiled_is_not_checked(fleet):
    site = Site(fleet)
    fleet.hosts[1].collect([fleet.hosts[0].find("Notify", "news")])
    site.worker |= {"collects": "Notify", "refuses": "news"}
    assert "news has no such parameter" in site.why_untrusted()


def test_a_query_that_cannot_be_answered_is_shown_with_the_reason(fleet):
    site = Site(fleet)
    site.worker["queries"] = 'reports { status = "failed" }'
    assert 'which are not read: reports { status = "failed" }' in site.why_untrusted()


def test_a_compile_without_the_stored_classes_is_not_checked(fleet):
    site = Site(fleet)
    site.worker["resources"].pop()
    assert "taker (see --enc)" in site.why_untrusted()


def test_retiring_the_node_that_a_query_needs_stops_a_compile(fleet):
    site = Site(fleet)
    site.worker["needs_a_row"] = True
    rows = csv_rows(site.run("simulate", "--retire=head", "--format=csv").stdout)
    assert ("worker", "stops") in [(row["node"], row["change"]) for row in rows]


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["audit", "--compile"], "--manifests"),
        (["audit", "--jobs=2"], "--compile"),
        (["simulate", "--compile", "--manifests=.", "--make-local=a"], "--retire"),
    ],
)
def test_options_that_do_not_go_together_are_refused(fleet, args, says):
    fleet.host("a")
    result = fleet.run(*args)
    assert (result.exit_code, says in result.stderr) == (2, True)


def test_nothing_is_unseen_on_compiled_nodes(fleet):
    site = Site(fleet)
    fleet.main_manifest("class taker { query_resources($a, $b) }\nclass head {}")
    assert fleet.json("audit")["findings"] == []
    answer = json.loads(site.run("audit", "--format=json").stdout)
    assert [finding["check"] for finding in answer["findings"]] == ["uncollected-export"]
    assert not any("--compile" in item["reason"] for item in answer["not_checked"])


def test_a_broken_query_behind_a_wrapper_is_shown_where_its_value_is_written(fleet):
    site = Site(fleet)
    fleet.main_manifest("class taker { ask(\n  'Class[haed]') }\nclass head {}\nclass sender {}")
    site.worker["queries"] = HEADS.replace("Head", "Haed")
    findings = json.loads(site.run("audit", "--format=json").stdout)["findings"]
    fixes = {finding["check"]: finding["fix"] for finding in findings}
    assert fixes["broken-query"].startswith("At manifests/site.pp:2, name a class")


@pytest.mark.parametrize("is_host_local", [True, False])
def test_no_edit_is_proven_where_the_collector_is_outside_the_manifests(fleet, is_host_local):
    site = Site(fleet)
    head, worker = fleet.hosts
    head.facts["dc"], worker.facts["dc"] = "north", "south"
    worker.collect([head.find("Notify", "news")], inside="taker")
    site.worker["collects"] = "Notify"
    intent = ("--local", "sender") if is_host_local else ("--boundary", "dc")

    findings = json.loads(site.run("leaks", *intent, "--format=json").stdout)["findings"]

    collected, *queried = sorted(findings, key=lambda finding: finding["remedy"] is None)
    assert (collected["remedy"]["proven"], collected["remedy"]["edits"]) == (False, [])
    assert collected["remedy"]["not_proven_because"] == "--manifests lacks the collector's code"
    assert [each["fix"][:16] for each in queried] == ([] if is_host_local else ["Narrow the query"])
