"""What a collector matches on a node: its own exports, and queries on facts that are absent."""

from dataclasses import replace

import pytest

from pdbaudit.audit.run import audit_fleet
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fixes.search import add_fixes
from pdbaudit.fleet.catalogs import Question, Recording
from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.manifests import read_manifests
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.files import SavedFile

COLLECTING_CLASS = "class taker { Host <<| tag == \"zone_${facts['%s']}\" |>> }"


@pytest.mark.parametrize(
    ("query", "self_collected"),
    [
        ("comment == 'RACK'", "certain"),
        ("host_aliases == 'www'", "certain"),
        ("tag == 'WEB' and title == 'a'", "certain"),
        ("title != 'b'", "certain"),
        ("comment == lookup('x')", "presumed"),
        ("comment == 'other'", "no"),
    ],
)
@pytest.mark.parametrize("others", [0, 10])  # with many, they are looked up in an index
def test_a_node_matches_its_own_export_as_the_compiler_does(fleet, others, query, self_collected):
    host = fleet.host("a")
    host.export("Host", "a", comment="Rack", host_aliases=["www", "ftp"], tag="web")
    host.include("taker")
    collectors = [f"Host <<| tag == 'unused{number}' |>>" for number in range(others)]
    fleet.manifest("taker", f"class taker {{ {' '.join(collectors)} Host <<| {query} |>> }}")
    assert [row["self_collected"] for row in fleet.rows("exports")] == [self_collected]


def export_to_red_zone(fleet, facts, collected):
    """Make hosts a and b export with the tag zone_red, and c run the collecting class."""
    exports = [fleet.host(name, facts=facts).export("Host", name, tag="zone_red") for name in "ab"]
    fleet.host("c").collect(exports if collected else [])


def test_a_blocked_fact_does_not_make_the_manifests_wrong(fleet):
    """A fact that PuppetDB holds for no node may be on its blocklist."""
    export_to_red_zone(fleet, {}, collected=True)
    fleet.manifest("taker", COLLECTING_CLASS % "zone")
    assert "cannot be the ones" not in " ".join(fleet.run("audit").stdout.split())
    assert {row["collector_at"][-9:] for row in fleet.rows("flows")} == {"init.pp:1"}
    assert fleet.alarms() == []


@pytest.mark.parametrize("fact", ["zone", "zoen"])
def test_a_collector_that_lacks_its_fact_is_still_found_empty(fleet, fact):
    export_to_red_zone(fleet, {"zone": "red"}, collected=False)
    fleet.manifest("taker", COLLECTING_CLASS % fact)
    assert ("empty-collector", "", "", "c") in fleet.alarms()


def audit_with_recorded_collector(fleet, condition):
    """Return the findings, with advice, if `lb` ran a collector that the manifests lack."""
    exports = [
        fleet.host(name, environment=name).export("Host", name, tag="web")
        for name in ("production", "staging")
    ]
    fleet.host("lb").collect(exports)
    fleet.manifest("other", "class other {}")
    place = "/usr/share/puppet/modules/taker/manifests/init.pp", 1
    question = Question("collector", f'["Host", {condition}]', Ref("Class", "Taker"), place, "")
    source = SavedFile(fleet.archive())
    catalogs = replace(
        source.read(Needs(everything=True)), recordings={"lb": Recording((question,))}
    )
    next_run = NextRun.of(build_fleet(catalogs, read_manifests(fleet.code())))
    return add_fixes(audit_fleet(next_run, Policy(boundaries=("environment",))), source).findings


@pytest.mark.parametrize("condition", ['["tag", "==", "web"]', '["comment", "!=", {"a": 1}]'])
def test_a_recorded_collector_outside_the_manifests_gets_no_proven_fix(fleet, condition):
    findings = audit_with_recorded_collector(fleet, condition)
    [leak] = [finding for finding in findings if finding.check == "cross-environment"]
    assert leak.advice.remedy["proven"] is False
    assert "lacks the collector's code" in leak.fix
