"""Fixes that move the right flows, and that real Puppet would still take otherwise."""

import json

import pytest

from tests.support.patching import MAY_GO_UNCOLLECTED, apply_patch
from tests.support.site_case import SiteCase

CODE = ("--manifests", "site")
TAG = '"env_${::environment}"'


def leaks_by_class(site, *args):
    """Return the first leak of each exporting class on a reference site."""
    outcome = SiteCase(site).run("leaks", *args, "--format", "json")
    return {each["declared_in"]: each for each in json.loads(outcome.stdout)["findings"][::-1]}


def test_an_override_keeps_the_at_signs():
    found = leaks_by_class("proof-traps", *CODE)
    assert found["agent"]["remedy"]["kind"] == "narrow"
    assert "Remove @@" not in found["agent"]["fix"]


@pytest.mark.parametrize(
    ("site", "name", "why"),
    [
        ("proof-traps", "cache", "`* =>` hash"),
        ("proof-traps-split", "metrics", "a function declares it"),
        ("proof-traps-split", "relay", "names Host[a1.example.com] in require"),
        ("proof-variants", "chained", "in an arrow"),
        ("proof-variants", "computed", "resource default"),
        ("proof-variants", "inner", "names File[/etc/inner/a1.example.com] in subscribe"),
        ("proof-variants", "realized", "in realize()"),
        ("proof-variants", "retagged", "an override may set its tag"),
        ("proof-variants", "spelt", "in before"),
    ],
)
def test_a_trap_is_not_proven_and_says_why(site, name, why):
    boundary = ("--boundary", "location.dc") if site.endswith("split") else ()
    remedy = leaks_by_class(site, *CODE, *boundary)[name]["remedy"]
    assert (remedy["proven"], remedy["edits"]) == (False, [])
    assert why in remedy["not_proven_because"]


def test_a_new_tag_joins_those_of_a_default_or_an_array():
    found = leaks_by_class("proof-variants", *CODE)
    assert found["defaulted"]["remedy"]["edits"][0]["new"] == f"['one', 'two', {TAG}]"
    assert (
        f"'two', {TAG}, # the new name\n" in found["listed"]["remedy"]["edits"][0]["patch"]["new"]
    )


def test_a_comment_in_a_tag_does_not_swallow_the_advice():
    listed = leaks_by_class("proof-variants", *CODE)["listed"]
    assert f"tag => [ 'one', 'two', {TAG}, ],\n" in listed["fix"]


def test_without_the_code_nothing_is_proven():
    remedies = [each["remedy"] for each in leaks_by_class("proof-traps").values()]
    assert {remedy["proven"] for remedy in remedies} == {False}
    assert all("--manifests" in remedy["not_proven_because"] for remedy in remedies)


def pool(fleet, sink="Host <<| |>>", source="", tagged=""):
    """Add a balancer, a member and a canary in staging. `sink` and `source` are bits of code."""
    fleet.manifest("source", f"class source {{ @@host {{ $trusted['certname']: {source} }} }}")
    fleet.manifest("sink", f"class sink {{\n  {sink}\n}}")
    exports = []
    for name, environment in ("a", "production"), ("canary", "staging"):
        tags = {"tag": f"env_{environment}"} if name in tagged else {}
        exports.append(fleet.host(name, environment).export("Host", name, "source", line=1, **tags))
    fleet.host("lb").collect(exports, inside="sink")
    return fleet


def only_finding(fleet):
    leaks = fleet.json("leaks", "--boundary", "environment", policy=MAY_GO_UNCOLLECTED)
    (finding,) = leaks["findings"]
    return finding


def test_a_fix_that_leaves_an_export_uncollected_says_so(fleet):
    finding = only_finding(pool(fleet))
    assert "1 export of canary will reach nobody" in finding["fix"]
    assert [each["exporter"] for each in finding["remedy"]["reach_nobody"]] == ["canary"]
    assert leaks_by_class("five-keys", *CODE).popitem()[1]["remedy"]["reach_nobody"] == []


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("service { 's': require => Host['canary'] }", "stops"),
        ("service { 's': require => [Resource['host', 'a', 'canary']] }", "stops"),
        ("['canary'].each |$peer| { realize(Host[$peer]) }", "stops"),
        ("Host['canary'] { noop => true }", "stops"),
        ("$needed = Host['canary']", "may stop"),
        ("service { 's': require => Host[lookup('peer')] }", "may stop"),
        ("service { 's': require => Host['a'] }", None),
        ("service { 's': require => Host[\"db${lookup('n')}\"] }", None),
        ("if false { service { 's': require => Host['canary'] } }", None),
        ("$has_it = defined(Host['canary'])", None),
        ("$h = lookup('h') host { $h: } -> Host[$h]", None),
    ],
)
def test_a_receiver_that_names_a_lost_copy(fleet, code, outcome):
    pool(fleet, f"Host <<| |>>\n  {code}")
    change = "--replace", "sink/manifests/init.pp:2", "--with", "Host <<| title == 'a' |>>"
    result = fleet.run("simulate", *change, "--fail-on", "error", "--format", "json")
    stops = [row["change"] for row in json.loads(result.stdout)["rows"] if "stop" in row["change"]]
    assert (result.exit_code, stops) == ((1, [outcome]) if outcome else (0, []))
    assert only_finding(fleet)["remedy"]["proven"] is (outcome is None)


def test_a_kept_export_that_depends_on_a_lost_one(fleet):
    member, _, balancer = pool(fleet).hosts
    needy = member.export("File", "/f", inside="other", require="Host[canary]")
    balancer.collect([needy], inside="other_sink")
    assert "depends on Host[canary]" in only_finding(fleet)["remedy"]["not_proven_because"]


@pytest.mark.parametrize(("code", "lost"), [("realize(Host['a'])", []), ("", ["a"])])
def test_an_own_export_that_is_realized_is_not_lost(fleet, code, lost):
    fleet.manifest("sink", f"class sink {{\n  Host <<| |>>\n  {code}\n}}")
    host = fleet.host("a")
    host.collect([host.export("Host", "a"), fleet.host("b").export("Host", "b")], inside="sink")
    rows = fleet.rows("simulate", "--remove", "sink/manifests/init.pp:2")
    assert [row["title"] for row in rows if row["change"] == "loses"] == [*lost, "b"]


def test_a_rollout_is_not_begun_again(fleet):
    remedy = only_finding(pool(fleet, source=f"tag => {TAG}", tagged=["canary"]))["remedy"]
    assert [(edit["step"], edit["add"]) for edit in remedy["edits"]] == [(3, f"tag == {TAG}")], (
        remedy
    )


def test_a_filter_that_the_line_has_is_waited_for(fleet):
    pool(fleet, f"Host <<| tag == {TAG} |>>", f"tag => {TAG}", tagged=["a", "canary"])
    remedy = only_finding(fleet)["remedy"]
    assert (remedy["kind"], remedy["edits"]) == ("wait", [])


def test_a_patch_fits_a_collector_that_spans_lines_and_no_secret_is_printed(fleet):
    sink = "Host <<| title != 'x' # why\n  |>> { password => 'invented' }"
    finding = only_finding(pool(fleet, sink))
    file = fleet.code() / finding["remedy"]["edits"][-1]["file"]
    command = "fix", "--boundary", "environment", "--show-values"
    steps = [fleet.run(*command, "--step", step, policy=MAY_GO_UNCOLLECTED) for step in "13"]
    code = fleet.code()
    for step in steps:
        apply_patch(step.stdout_bytes, code)
    text = file.read_text()
    assert f"Host <<| title != 'x' and tag == {TAG} # why\n  |>> {{ password" in text
    assert "invented" not in json.dumps(finding)


@pytest.mark.parametrize(
    ("first", "second", "may_take_over"),
    [
        ("", "", True),
        ("{ target => '/etc/hosts.lb' }", "", False),
        ("~> Service['lb']", "", False),
        ("", "{ ensure => absent }", False),
    ],
)
def test_a_collector_with_other_overrides_or_arrows_cannot_take_over(
    fleet, first, second, may_take_over
):
    member, _, balancer = pool(fleet, f"Host <<| |>> {first}").hosts
    fleet.manifest("other", "class other { @@host { 'db': tag => 'db' } }")
    fleet.manifest("second", f"class second {{ Host <<| tag == 'db' |>> {second} }}")
    balancer.collect([member.export("Host", "db", "other", tag="db")], inside="sink")
    balancer.include("second")
    balancer.declare("Service", "lb", "sink")
    remedy = only_finding(fleet)["remedy"]
    addition = f"tag == {TAG}" if may_take_over else f"(tag != 'source' or tag == {TAG})"
    assert (remedy["proven"], remedy["edits"][-1]["add"]) == (True, addition)
