"""A fix is not proven if it fails by the rule that judges every change."""

from dataclasses import replace

import pytest

from pdbaudit.audit.run import run_audit
from pdbaudit.changes.fleets import compare_fleets
from pdbaudit.changes.losses import OWN, Loss, Route
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.fixes.patch import choose_fixes
from pdbaudit.fixes.verify import find_objections
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests import read_manifests
from pdbaudit.sources.files import SavedFile
from tests.support.catalog import FRAGMENT
from tests.support.fleet_builder import FleetBuilder
from tests.support.patching import MAY_GO_UNCOLLECTED

HALL = "--boundary", "hall"
CONCAT_FILE_AT = "concat/manifests/init.pp", 122


def roster(fleet, name="roster", shares_fragments=True):
    """Each host exports a concat, and may export a fragment for it. Every host takes them all."""
    lines = ["@@concat { $sheet: }", "@@concat::fragment { $card: }"]
    lines += [f"Concat <<| tag == '{name}' |>>", f"Concat::Fragment <<| tag == '{name}' |>>"]
    fleet.manifest(name, f"class {name} {{ " + "\n".join(lines) + "\n}")
    hosts = fleet.hosts or [
        fleet.host(certname, facts={"hall": certname[0]}) for certname in ("n1", "n2", "s1", "s2")
    ]
    exports = []
    for host in hosts:
        path = f"/etc/{name}.d/{host.name}"
        exports.append(host.export("Concat", path, name, line=1))
        if shares_fragments:
            card = {"target": path, "content": f"{host.name}\n"}
            exports.append(host.export(FRAGMENT, f"{name} {host.name}", name, line=2, **card))
    for host in hosts:
        host.collect(exports, inside=name)
        for title in (export["title"] for export in exports if export["type"] == "Concat"):
            host.add(host.find("Concat", title), "Concat_file", title, {}, CONCAT_FILE_AT)


def concat_remedies(fleet):
    findings = fleet.json("leaks", *HALL)["findings"]
    return {each["declared_in"]: each["remedy"] for each in findings if each["type"] == "Concat"}


def test_no_fix_takes_a_concat_away_and_leaves_its_fragments(fleet):
    """The two fixes are tried together, and only one is to blame."""
    roster(fleet, "roster")
    roster(fleet, "bare", shares_fragments=False)

    remedies = concat_remedies(fleet)

    assert (remedies["roster"]["proven"], remedies["bare"]["proven"]) == (False, True)
    assert "begin the error orphan-fragment" in remedies["roster"]["not_proven_because"]
    patch = fleet.run("fix", *HALL, "--step", "3").stdout
    assert "+Concat <<| tag == 'bare' and" in patch
    assert "+Concat <<| tag == 'roster'" not in patch


def test_simulate_sees_the_fragments_of_a_lost_concat(fleet):
    roster(fleet)
    result = fleet.run("simulate", "--remove", "roster/manifests/init.pp:3", "--fail-on", "error")
    assert result.exit_code == 1
    assert "orphan-fragment" in result.stdout


def pool(fleet, taken, tagged=False):
    """A balancer that takes some of two members, and of a canary in staging."""
    fleet.manifest("source", "class source { @@host { $trusted['certname']: } }")
    fleet.manifest("sink", "class sink { Host <<| |>> }")
    exports = {}
    for name, environment in ("a", "production"), ("b", "production"), ("canary", "staging"):
        tag = {"tag": f"env_{environment}"} if tagged else {}
        exports[name] = fleet.host(name, environment).export("Host", name, "source", line=1, **tag)
    fleet.host("lb").collect([exports[name] for name in taken], inside="sink")
    return fleet


@pytest.mark.parametrize("is_a_warning", [True, False])
def test_the_flows_of_what_is_only_info_are_wanted(fleet, is_a_warning):
    boundary = ("--boundary", "environment") * is_a_warning
    pool(fleet, ["a", "b", "canary"])
    (finding,) = fleet.json("leaks", *boundary, policy=MAY_GO_UNCOLLECTED)["findings"]

    result = fleet.run("fix", finding["id"], *boundary, policy=MAY_GO_UNCOLLECTED)

    assert finding["remedy"]["proven"] is bool(result.stdout) is is_a_warning
    assert ("no error or warning calls a leak" in result.stderr) is not is_a_warning


@pytest.mark.parametrize("has_siblings", [True, False])
@pytest.mark.parametrize(
    ("type_", "is_proven"), [("Haproxy::Balancermember", True), ("Ssh_authorized_key", False)]
)
def test_only_a_member_of_a_pool_may_be_left_with_no_receiver(
    fleet, type_, is_proven, has_siblings
):
    """The key is how the staging host reaches the only backup server."""
    fleet.manifest("haproxy::balancermember", "define haproxy::balancermember {}")
    fleet.manifest("source", f"class source {{ @@{type_.lower()} {{ $trusted['certname']: }} }}")
    fleet.manifest("sink", f"class sink {{ {type_} <<| |>> }}")
    hosts = [fleet.host("trial", "staging"), *([fleet.host("live")] if has_siblings else [])]
    exports = [host.export(type_, host.name, "source") for host in hosts]
    fleet.host("server").collect(exports, inside="sink")

    result = fleet.run("fix")

    assert bool(result.stdout) is is_proven
    assert ("uncollected-export on trial" in result.stderr) is not is_proven
    assert fleet.run("fix", policy=MAY_GO_UNCOLLECTED).stdout
    change = "--replace", "sink/manifests/init.pp:1", "--with", f"{type_} <<| title == 'live' |>>"
    assert fleet.run("simulate", *change).exit_code == (has_siblings and not is_proven)


def test_no_fix_breaks_a_requirement_of_the_policy(fleet):
    pool(fleet, ["a", "b", "canary"])
    policy = '[[require]]\ntype = "Host"\nto_class = "sink"\n'
    (finding,) = fleet.json("leaks", "--boundary", "environment", policy=policy)["findings"]
    assert "missing-flow" in finding["remedy"]["not_proven_because"]


def audited(folder, taken, tagged=False):
    folder.mkdir()
    fleet = pool(FleetBuilder(folder), taken, tagged)
    canary = fleet.hosts[2].find("Host", "canary")
    fleet.host("staging-lb", "staging").collect([canary], inside="sink")
    source, manifests = SavedFile(fleet.archive()), read_manifests([fleet.code()])
    return source, run_audit(source, CHECKS, Selection(), Policy(("environment",)), manifests)


@pytest.mark.parametrize(
    ("step", "taken", "objection"),
    [
        (1, ["a", "b", "canary"], None),
        (3, ["a", "b"], None),
        (3, ["a", "b", "canary"], "still leak Host[canary] on lb"),
        (3, ["a"], "no error or warning calls a leak (Host[b] on lb)"),
        (3, ["a"], "begin the warning uncollected-export on b "),
        (3, [], "leave lb with nothing"),
    ],
)
def test_verify_lets_only_the_leak_end(tmp_path, step, taken, objection):
    source, before = audited(tmp_path / "before", ["a", "b", "canary"])
    _, after = audited(tmp_path / "after", taken, tagged=True)

    difference = compare_fleets("", before, after, with_diffs=False)
    found = find_objections(difference, choose_fixes(before, source, ()).fixes, step)

    assert objection in "\n".join(found) if objection else found == []


@pytest.mark.parametrize(("step", "is_refused"), [(1, True), (3, False)])
def test_verify_allows_a_passing_loss_only_where_the_steps_avoid_it(tmp_path, step, is_refused):
    source, before = audited(tmp_path / "before", ["a", "b", "canary"])
    _, after = audited(tmp_path / "after", ["a", "b"], tagged=True)
    passing = Loss(Route("Host", "", "source", None, "", OWN), ("lb",), is_passing=True)

    difference = compare_fleets("", before, after, with_diffs=False)
    difference = replace(difference, left_with_nothing=[passing])

    assert (
        bool(find_objections(difference, choose_fixes(before, source, ()).fixes, step))
        is is_refused
    )
