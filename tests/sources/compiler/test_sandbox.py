"""What the sandbox would show. tests/live/test_preview_traps.py runs it."""

import shutil

import pytest

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.sources.compiler.sandbox import Sandbox
from pdbaudit.sources.compiler.settings import read_settings
from tests.sources.compiler.test_code import code
from tests.sources.compiler.test_settings import CONFDIR, hiera, versions
from tests.support.machine import Machine

LIVE = "environments/live"


class Site:
    def __init__(self, folder, monkeypatch):
        self.machine = Machine(folder / "machine", monkeypatch)
        self.old, self.new = code(folder / "old"), code(folder / "new")
        self.outside = self.machine.write("srv/data/common.yaml")

    def shows(self, path, allowed=()):
        """Return whether the proposed code could read the path."""
        sandbox = Sandbox([], None, [], allowed, has_network=False)
        _, proposed = sandbox.confine(*versions(self.old, self.new), read_settings([]).private)
        assert path.exists()
        return not sandbox.hides(path, proposed["live"])


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


def link(code_directory, target):
    (code_directory / LIVE / "manifests/linked").symlink_to(target)


def name_in_hiera(code_directory, target):
    (code_directory / LIVE / "hiera.yaml").write_text(hiera(target))


def name_in_global_hiera(code_directory, target):
    (code_directory / "hiera.yaml").write_text(hiera(target))


def name_in_module_path(code_directory, target):
    (code_directory / LIVE / "environment.conf").write_text(f"modulepath = site:{target}")


def link_shared_modules(code_directory, target):
    (code_directory / "modules").symlink_to(target)


def link_the_environment(code_directory, target):
    (code_directory / LIVE).rename(code_directory / "unused")
    (code_directory / LIVE).symlink_to(target)


LEADS = link, name_in_hiera, name_in_global_hiera, name_in_module_path, link_shared_modules


def test_it_shows_the_code_without_its_history_and_nothing_beside_it(site):
    code(site.new, {f"{LIVE}/modules/a/.git/config": "", "ssl/key.pem": ""})
    assert site.shows(site.new / LIVE / "manifests/site.pp")
    for path in (site.new / LIVE / "modules/a/.git/config", site.new / "ssl/key.pem", site.outside):
        assert not site.shows(path)


@pytest.mark.parametrize("lead", [*LEADS, link_the_environment])
def test_only_the_deployed_code_or_the_user_opens_a_folder(site, lead):
    folder = site.outside.parent
    lead(site.new, folder)
    with pytest.raises(CannotAuditError, match=f"--allow-read {folder}"):
        site.shows(site.outside)
    assert site.shows(site.outside, allowed=[folder])
    lead(site.old, folder)
    assert site.shows(site.outside)


def test_the_proposed_code_may_lead_into_itself_and_into_the_deployed_code(site):
    link(site.new, site.old / LIVE / "manifests")
    name_in_module_path(site.new, "../trial")
    assert site.shows(site.old / LIVE / "manifests/site.pp")
    assert site.shows(site.new / "environments/trial/manifests/site.pp")


@pytest.mark.parametrize("lead", LEADS)
@pytest.mark.parametrize(
    "private", ["home/.netrc", f"{CONFDIR}/puppetdb.conf", f"{CONFDIR}/ssl/private_keys/a.pem"]
)
def test_not_even_the_deployed_code_opens_the_home_or_puppets_secrets(site, lead, private):
    file = site.machine.write(private)
    for each in (site.old, site.new):
        lead(each, file.parent)
    assert not site.shows(file)


@pytest.mark.parametrize("private", ["puppetdb.conf", "ssl/private_keys/a.pem"])
def test_code_in_puppets_own_folder_is_shown_without_the_secrets(site, private):
    file = site.machine.write(f"{CONFDIR}/{private}")
    manifest = site.machine.write(f"{CONFDIR}/manifests/site.pp")
    shutil.rmtree(site.old / LIVE)
    (site.old / LIVE).symlink_to(manifest.parents[1])
    link(site.new, manifest.parents[1])
    assert site.shows(manifest)
    assert not site.shows(file)
