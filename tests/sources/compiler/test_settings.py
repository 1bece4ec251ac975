"""Which of the machine's settings a compile takes, and which files each version then reads."""

from pathlib import Path

import pytest

from pdbaudit.sources.compiler.code import changed_environments, environments_in
from pdbaudit.sources.compiler.settings import (
    configure,
    read_settings,
    unread_data,
)
from tests.sources.compiler.test_code import code
from tests.support.machine import Machine

CONFDIR = "etc/puppetlabs/puppet"
PUPPET_CONF = """
[main]
  strict = error
  server = puppet.example.com
  hostprivkey = /keys/server.pem
  shared = /srv/shared
[agent]
  strict_variables = true
[server]
  strict = warning
  basemodulepath = $codedir/modules:$shared/modules:$confdir/modules
"""
DATA = "environments/live/hieradata/common.yaml"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path / "machine", monkeypatch)


def versions(old, new, *options, names=()):
    found = [environments_in(folder, "--flag", names) for folder in (old, new)]
    return configure(*found, read_settings(options))


def hiera(datadir):
    return f"{{version: 5, hierarchy: [{{name: a, datadir: '{datadir}', path: common.yaml}}]}}"


def test_only_the_servers_compile_settings_are_taken_and_the_given_ones_win(machine, tmp_path):
    confdir = machine.write(f"{CONFDIR}/puppet.conf", PUPPET_CONF).parent
    old, new = code(tmp_path / "old"), code(tmp_path / "new")
    _, proposed = versions(old, new)
    path = f"{new}/modules:/srv/shared/modules:{confdir}/modules"
    assert proposed["live"].settings == {"strict": "warning", "basemodulepath": path}
    assert versions(old, new, "strict=off")[0]["live"].settings["strict"] == "off"


def test_a_given_confdir_stands_for_the_machines(machine, tmp_path, monkeypatch):
    machine.write(f"{CONFDIR}/puppet.conf", PUPPET_CONF)
    monkeypatch.chdir(machine.write("copy/puppet.conf", "strict = off").parents[1])
    assert read_settings(["confdir=copy"]).taken == {"strict": "off"}


def test_the_hiera_yaml_of_a_code_directory_wins_over_the_confdirs(machine, tmp_path):
    shared = machine.write(f"{CONFDIR}/hiera.yaml", hiera("data"))
    old, new = code(tmp_path / "old"), code(tmp_path / "new", {"hiera.yaml": hiera("data")})
    configs = [each["live"].settings["hiera_config"] for each in versions(old, new)]
    assert configs == [str(shared), str(new / "hiera.yaml")]


@pytest.mark.parametrize(
    ("config", "changed"),
    [
        (hiera("/etc/puppetlabs/code/environments/%{::environment}/hieradata"), {"live"}),
        (hiera("/etc/puppetlabs/code/environments/live/hieradata"), {"live", "trial"}),
        (hiera("/etc/puppetlabs/code/environments/%{facts.team}/hieradata"), {"live", "trial"}),
        (hiera("OLD/environments/live/hieradata"), {"live", "trial"}),
        (hiera("linked"), {"live", "trial"}),
        (":yaml:\n  :datadir: OLD/environments/live/hieradata", {"live", "trial"}),
        (hiera("/srv/elsewhere"), {"live"}),
        ("{not: [yaml", {"live"}),
    ],
)
def test_a_change_to_global_data_changes_each_environment_that_reads_it(
    machine, tmp_path, config, changed
):
    old, new = (code(tmp_path / name, {DATA: name}) for name in ("old", "new"))
    confdir = machine.write(f"{CONFDIR}/hiera.yaml", config.replace("OLD", str(old))).parent
    (confdir / "linked").symlink_to((old / DATA).parent)
    assert changed_environments(*versions(old, new)) == changed


def test_each_checkout_stands_for_the_deployed_one(machine, tmp_path):
    old, new = tmp_path / "main", tmp_path / "main/branch"
    new.mkdir(parents=True)
    deployed, proposed = (each["live"] for each in versions(old, new, names=["live"]))
    on_server = Path("/etc/puppetlabs/code", DATA)
    assert deployed.own_path(on_server) == old / "hieradata/common.yaml"
    for path in (on_server, old / "hieradata/common.yaml", new / "hieradata/common.yaml"):
        assert proposed.own_path(path) == new / "hieradata/common.yaml"
    assert proposed.own_path(Path("/srv/data")) == Path("/srv/data")


@pytest.mark.parametrize(
    ("global_datadir", "own_datadir", "unread"),
    [
        (None, None, ["hieradata"]),
        (None, "data", ["hieradata"]),
        (None, "hieradata", []),
        ("/srv/another/clone/hieradata", None, ["hieradata"]),
        ("/srv/secrets/hieradata", "hieradata", []),
        ("/etc/puppetlabs/code/environments/%{environment}/hieradata", None, []),
    ],
)
def test_changed_data_that_no_known_hiera_reads_is_named(
    machine, tmp_path, global_datadir, own_datadir, unread
):
    if global_datadir:
        machine.write(f"{CONFDIR}/hiera.yaml", hiera(global_datadir))
    own = {"environments/live/hiera.yaml": hiera(own_datadir)} if own_datadir else {}
    old, new = (code(tmp_path / name, {DATA: name} | own) for name in ("old", "new"))
    deployed, proposed = (each["live"] for each in versions(old, new))
    assert unread_data(deployed, proposed) == unread
    assert unread_data(deployed, deployed) == []
