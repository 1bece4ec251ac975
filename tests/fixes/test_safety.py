"""A fix is not proven while its receivers' code or data is unseen, or if it does harm."""

import os

import pytest

from tests.fixes.helpers import pool_with_canary, write_files
from tests.support.catalog import FRAGMENT
from tests.support.patching import MAY_GO_UNCOLLECTED

HALL = "--boundary", "hall"
CONCAT_FILE_AT = "concat/manifests/init.pp", 122
NODES = "version: 5\nhierarchy: [{name: nodes, path: 'nodes/%{trusted.certname}.yaml'}]"
MERGED = "version: 5\nhierarchy: [&a {name: a, datadir: d}, {<<: *a, name: b, path: b.yaml}]"
NEEDS = 'app::needs: "Host[a1]"'
BROKEN = "app::needs: [unclosed"


@pytest.fixture
def staging(fleet):
    """Return the folder of staging, whose b1 is to lose Host[a1]. `idle` receives nothing."""
    hosts = [fleet.host(name) for name in ("a1", "a2")]
    hosts += [fleet.host(name, "staging") for name in ("b1", "b2")]
    exports = [host.export("Host", host.name) for host in hosts]
    for host in hosts:
        host.collect(exports)
    fleet.host("idle", "staging")
    fleet.manifest("sender", "class sender { @@host { $trusted['certname']: } }")
    fleet.manifest("taker", "class taker { Host <<| |>> }")
    return fleet.code() / "environments/staging"


def why_not_proven(fleet):
    """Return the reason or None, once the JSON, the advice and `fix` all agree on it."""
    (finding,) = fleet.json("leaks", "--boundary", "environment")["findings"]
    reason = finding["remedy"]["not_proven_because"]
    result = fleet.run("fix", "--boundary", "environment")
    assert ("That ends 8 leaked flows" in finding["fix"]) is (reason is None)
    assert finding["remedy"]["proven"] is bool(result.stdout) is (reason is None)
    assert reason is None or reason in finding["fix"]
    return reason


def host_named(fleet, name):
    return next(each for each in fleet.hosts if each.name == name)


@pytest.mark.parametrize(
    ("reference", "is_unproven"),
    [
        ("Host[a1]", True),
        ("Host['a1']", True),
        ("Host[a%{facts.rack}]", True),
        ("Host[b2]", False),
        ("Host[gateway]", False),
        ("Host[db%{facts.rack}]", False),
        ("Service[a1]", False),
    ],
)
def test_data_that_names_a_lost_copy(fleet, staging, reference, is_unproven):
    write_files(staging, {"hiera.yaml": NODES, "data/nodes/b1.yaml": f'app::needs: "{reference}"'})
    assert ("data/nodes/b1.yaml names a copy" in str(why_not_proven(fleet))) is is_unproven


@pytest.mark.parametrize(
    ("config", "file", "is_read"),
    [
        (None, "data/common.yaml", True),
        (None, "hieradata/roles/web.yaml", True),
        ("version: 5", "data/common.yaml", True),
        ("version: 5", "data/other.yaml", False),
        ("{version: 5, defaults: {datadir: v, data_hash: yaml_data}}", "v/common.yaml", True),
        (NODES, "data/common.yaml", False),
        (NODES, "data/nodes/idle.yaml", False),
        ("{version: 5, hierarchy: [{name: a, path: '%{::role}.yaml'}]}", "data/w/f.yaml", True),
        ("{version: 5, hierarchy: [{name: a, glob: '**/*.{yml,yaml}'}]}", "data/a/b/c.yml", True),
        (
            "{version: 5, hierarchy: [{name: a, mapped_paths: [l, x, '%{x}.yaml']}]}",
            "data/a.yaml",
            True,
        ),
        ("{version: 4, datadir: d, hierarchy: [{name: all, backend: yaml}]}", "d/all.yaml", True),
        (":hierarchy: [all]", "hieradata/all.yaml", True),
        (MERGED, "d/b.yaml", True),
        ("hierarchy: [all]", "hieradata/all.yaml", True),
        (":version: 5\n:hierarchy: [{':name': a, ':path': a.yaml}]", "data/a.yaml", True),
        (":hierarchy: [all]", "hieradata/other.yaml", False),
    ],
)
@pytest.mark.parametrize("text", [NEEDS, BROKEN])
def test_which_files_a_receiver_reads(fleet, staging, config, file, is_read, text):
    write_files(staging, {file: text} | ({"hiera.yaml": config} if config else {}))
    reason = why_not_proven(fleet)
    assert file in reason if is_read else reason is None


@pytest.mark.parametrize(("module", "is_read"), [("taker", True), ("unused", False)])
def test_the_default_hierarchy_of_a_module(fleet, staging, module, is_read):
    config = "{version: 5, hierarchy: [], default_hierarchy: [{name: b, path: b.yaml}]}"
    files = {"hiera.yaml": config, "data/b.yaml": NEEDS, "manifests/more.pp": ""}
    write_files(staging / "modules" / module, files)
    assert bool(why_not_proven(fleet)) is is_read


def test_the_global_layer_leads_into_the_environment(fleet, staging):
    datadir = "/etc/puppetlabs/code/environments/%{environment}/values"
    config = f"{{version: 5, hierarchy: [{{name: a, datadir: '{datadir}', path: all.yaml}}]}}"
    write_files(fleet.code(), {"hiera.yaml": config})
    assert why_not_proven(fleet) is None
    write_files(staging, {"values/all.yaml": NEEDS})
    assert "values/all.yaml names a copy" in why_not_proven(fleet)


def test_a_datadir_that_is_only_on_the_server(fleet, staging):
    private = fleet.folder / "private"
    defaults = f"{{datadir: {private}, data_hash: yaml_data}}"
    write_files(staging, {"hiera.yaml": f"{{version: 5, defaults: {defaults}}}"})
    assert "not on this machine" in why_not_proven(fleet)
    private.mkdir()
    assert why_not_proven(fleet) is None


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("hiera.yaml", "version: 5\nhierarchy: [", "does not parse"),
        ("hiera.yaml", "- a list", "holds no hash"),
        ("hiera.yaml", "version: 5\nhierarchy: oops", "Puppet refuses"),
        ("data/common.yaml", "- a list", "holds no hash"),
        ("hiera.yaml", None, "broken symbolic link"),
        ("data/common.yaml", "# padding\n" * 450_000, "larger than"),
        ("data/common.yaml", None, "broken symbolic link"),
        ("data", None, "broken symbolic link"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_data_that_cannot_be_read(fleet, staging, name, text, said):
    if text is None:
        (staging / name).parent.mkdir(exist_ok=True)
        (staging / name).symlink_to("nowhere")
    else:
        write_files(staging, {name: text})
    reason = why_not_proven(fleet)
    assert name in reason and "cannot be read" in reason and said in reason


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read everything")
@pytest.mark.parametrize("name", ["data", "data/common.yaml"])
def test_data_that_may_not_be_read(fleet, staging, name):
    write_files(staging, {"data/common.yaml": "a: b"})
    (staging / name).chmod(0)
    reason = why_not_proven(fleet)
    (staging / name).chmod(0o700)
    assert "Permission denied" in reason


@pytest.mark.parametrize(("node", "is_unproven"), [("b1", True), ("idle", False)])
def test_a_class_that_no_manifest_defines(fleet, staging, node, is_unproven):
    host_named(fleet, node).include("forwarder")
    assert ("b1 runs forwarder, which no manifest" in str(why_not_proven(fleet))) is is_unproven
    fleet.manifest("forwarder", "class forwarder {}", "staging")
    assert why_not_proven(fleet) is None


@pytest.mark.parametrize(("type_", "is_unproven"), [("Relay::Route", True), ("Firewall", False)])
def test_a_define_that_no_manifest_defines(fleet, staging, type_, is_unproven):
    host_named(fleet, "b1").declare(type_, "x", inside="taker")
    assert bool(why_not_proven(fleet)) is is_unproven


@pytest.mark.parametrize(("node", "is_unproven"), [("b1", True), ("idle", False)])
def test_a_class_that_cannot_be_read(fleet, staging, node, is_unproven):
    host_named(fleet, node).include("forwarder")
    fleet.manifest("forwarder", "class\0forwarder", "staging")
    (finding,) = fleet.json("leaks", "--boundary", "environment")["findings"]
    assert ("b1 runs code that cannot be read" in finding["fix"]) is is_unproven


def add_roster(fleet, name="roster", shares_fragments=True):
    """Add a class in which each host exports a concat and perhaps a fragment, and collects all."""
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
    """Return the `remedy` of each leak of concats, by the class that exports them."""
    findings = fleet.json("leaks", *HALL)["findings"]
    return {each["declared_in"]: each["remedy"] for each in findings if each["type"] == "Concat"}


def test_no_fix_takes_a_concat_away_and_leaves_its_fragments(fleet):
    """The fixes are tried together, and only one concat has fragments."""
    add_roster(fleet, "roster")
    add_roster(fleet, "bare", shares_fragments=False)

    remedies = concat_remedies(fleet)

    assert (remedies["roster"]["proven"], remedies["bare"]["proven"]) == (False, True)
    assert "only in one deploy with the fix of" in remedies["roster"]["not_proven_because"]


def test_a_patch_narrows_both_a_concat_and_its_fragments_or_neither(fleet):
    add_roster(fleet)
    ids = [finding["id"] for finding in fleet.json("leaks", *HALL)["findings"]]

    both = fleet.run("fix", *HALL, "--step", "3").stdout
    alone = [fleet.run("fix", id_, *HALL, "--step", "3") for id_ in ids]

    assert "+Concat <<|" in both and "+Concat::Fragment <<|" in both
    assert [result.stdout for result in alone] == ["", ""]
    assert "orphan-fragment" in alone[0].stderr and "without its fragments" in alone[1].stderr


def test_simulate_sees_the_fragments_of_a_lost_concat(fleet):
    add_roster(fleet)
    result = fleet.run("simulate", "--remove", "roster/manifests/init.pp:3", "--fail-on", "error")
    assert result.exit_code == 1
    assert "orphan-fragment" in result.stdout


@pytest.mark.parametrize("is_a_warning", [True, False])
def test_the_flows_of_what_is_only_info_are_wanted(fleet, is_a_warning):
    boundary = ("--boundary", "environment") * is_a_warning
    pool_with_canary(fleet, ["a", "b", "canary"])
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
    pool_with_canary(fleet, ["a", "b", "canary"])
    policy = '[[require]]\ntype = "Host"\nto_class = "sink"\n'
    (finding,) = fleet.json("leaks", "--boundary", "environment", policy=policy)["findings"]
    assert "missing-flow" in finding["remedy"]["not_proven_because"]
