"""A fix is not proven while code or data that its receivers run is missing or unreadable."""

import os

import pytest

NODES = "version: 5\nhierarchy: [{name: nodes, path: 'nodes/%{trusted.certname}.yaml'}]"
NEEDS = 'app::needs: "Host[a1]"'
BROKEN = "app::needs: [unclosed"


@pytest.fixture
def staging(fleet):
    """The folder of staging, whose b1 is to lose Host[a1]. The node `idle` receives nothing."""
    hosts = [fleet.host(name) for name in ("a1", "a2")]
    hosts += [fleet.host(name, "staging") for name in ("b1", "b2")]
    exports = [host.export("Host", host.name) for host in hosts]
    for host in hosts:
        host.collect(exports)
    fleet.host("idle", "staging")
    fleet.manifest("sender", "class sender { @@host { $trusted['certname']: } }")
    fleet.manifest("taker", "class taker { Host <<| |>> }")
    return fleet.code() / "environments/staging"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def why_not_proven(fleet):
    (finding,) = fleet.json("leaks", "--boundary", "environment")["findings"]
    reason = finding["remedy"]["not_proven_because"]
    result = fleet.run("fix", "--boundary", "environment")
    assert "That ends 8 leaked flows" in finding["fix"]
    assert finding["remedy"]["proven"] is bool(result.stdout) is (reason is None)
    assert reason is None or reason in finding["fix"]
    return reason


def host(fleet, name):
    return next(each for each in fleet.hosts if each.name == name)


@pytest.mark.parametrize(
    ("reference", "in_doubt"),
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
def test_data_that_names_a_lost_copy(fleet, staging, reference, in_doubt):
    write(staging, {"hiera.yaml": NODES, "data/nodes/b1.yaml": f'app::needs: "{reference}"'})
    assert ("data/nodes/b1.yaml names a copy" in str(why_not_proven(fleet))) is in_doubt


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
        ("hierarchy: [all]", "hieradata/all.yaml", True),
        (":version: 5\n:hierarchy: [{':name': a, ':path': a.yaml}]", "data/a.yaml", True),
        (":hierarchy: [all]", "hieradata/other.yaml", False),
    ],
)
@pytest.mark.parametrize("text", [NEEDS, BROKEN])
def test_which_files_a_receiver_reads(fleet, staging, config, file, is_read, text):
    write(staging, {file: text} | ({"hiera.yaml": config} if config else {}))
    reason = why_not_proven(fleet)
    assert file in reason if is_read else reason is None


@pytest.mark.parametrize(("module", "is_read"), [("taker", True), ("unused", False)])
def test_the_default_hierarchy_of_a_module(fleet, staging, module, is_read):
    config = "{version: 5, hierarchy: [], default_hierarchy: [{name: b, path: b.yaml}]}"
    files = {"hiera.yaml": config, "data/b.yaml": NEEDS, "manifests/more.pp": ""}
    write(staging / "modules" / module, files)
    assert bool(why_not_proven(fleet)) is is_read


def test_the_global_layer_leads_into_the_environment(fleet, staging):
    datadir = "/etc/puppetlabs/code/environments/%{environment}/values"
    config = f"{{version: 5, hierarchy: [{{name: a, datadir: '{datadir}', path: all.yaml}}]}}"
    write(fleet.code(), {"hiera.yaml": config})
    assert why_not_proven(fleet) is None
    write(staging, {"values/all.yaml": NEEDS})
    assert "values/all.yaml names a copy" in why_not_proven(fleet)


def test_a_datadir_that_is_only_on_the_server(fleet, staging):
    private = fleet.folder / "private"
    defaults = f"{{datadir: {private}, data_hash: yaml_data}}"
    write(staging, {"hiera.yaml": f"{{version: 5, defaults: {defaults}}}"})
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
        write(staging, {name: text})
    reason = why_not_proven(fleet)
    assert name in reason and "cannot be read" in reason and said in reason


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read everything")
@pytest.mark.parametrize("name", ["data", "data/common.yaml"])
def test_data_that_may_not_be_read(fleet, staging, name):
    write(staging, {"data/common.yaml": "a: b"})
    (staging / name).chmod(0)
    reason = why_not_proven(fleet)
    (staging / name).chmod(0o700)
    assert "Permission denied" in reason


@pytest.mark.parametrize(("node", "in_doubt"), [("b1", True), ("idle", False)])
def test_a_class_that_no_manifest_defines(fleet, staging, node, in_doubt):
    host(fleet, node).include("forwarder")
    assert ("b1 runs forwarder, which no manifest" in str(why_not_proven(fleet))) is in_doubt
    fleet.manifest("forwarder", "class forwarder {}", "staging")
    assert why_not_proven(fleet) is None


@pytest.mark.parametrize(("type_", "in_doubt"), [("Relay::Route", True), ("Firewall", False)])
def test_a_define_that_no_manifest_defines(fleet, staging, type_, in_doubt):
    host(fleet, "b1").declare(type_, "x", inside="taker")
    assert bool(why_not_proven(fleet)) is in_doubt


@pytest.mark.parametrize(("node", "in_doubt"), [("b1", True), ("idle", False)])
def test_a_class_that_cannot_be_read(fleet, staging, node, in_doubt):
    host(fleet, node).include("forwarder")
    fleet.manifest("forwarder", "class\0forwarder", "staging")
    (finding,) = fleet.json("leaks", "--boundary", "environment")["findings"]
    assert ("b1 runs code that cannot be read" in finding["fix"]) is in_doubt
