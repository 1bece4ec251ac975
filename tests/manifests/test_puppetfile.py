"""Which modules a Puppetfile installs."""

import pytest

from pdbaudit.manifests import read_manifests
from tests.manifests.helpers import read_site, write_files

INIT = "m/manifests/init.pp"
MODULE = "class m {}"


@pytest.mark.parametrize(
    ("puppetfile", "folder", "installed"),
    [
        ("mod 'author-m', '1.0.0'", "modules", True),
        ('mod "author/m", :latest', "modules", True),
        ("mod('m',\n  git: 'https://git.example/m#x')", "modules", True),
        ("\ufeff  mod (\r\n'm'\r\n) # local: true\r\n", "modules", True),
        ("mod 'a', local: true; mod 'm'\nmod 'z', local: true", "modules", True),
        ("mod 'm', local: false", "modules", True),
        ("moduledir './vendor/'\nmod 'm'", "vendor", True),
        ("mod 'm', :install_path => 'vendor'", "vendor", True),
        ("moduledir 'vendor'\nmod 'm'", "modules", False),
        ("mod 'm'", "site-modules", False),
        ("mod 'm', local: true", "modules", False),
        ("mod 'm', # ours\n  :local => true", "modules", False),
        ("# mod 'm'\nmod 'm-other' # ; mod 'm'", "modules", False),
        ("=begin\nmod 'm'\n=end\n", "modules", False),
        (b"\xff\0mod 'unclosed\nmoduledir '\0'\nmod 'm'", "modules", False),
    ],
)
def test_forms_of_a_puppetfile(tmp_path, puppetfile, folder, installed):
    manifests = read_site(tmp_path, "", {"Puppetfile": puppetfile, f"{folder}/{INIT}": MODULE})
    assert manifests.defines("production", "m")
    assert manifests.is_installed(f"{folder}/{INIT}", "production") is installed
    assert not manifests.is_installed("manifests/site.pp", "production")
    assert not manifests.is_installed("<command line>", None)


def test_a_site_module_that_hides_an_installed_one_is_the_sites_own(tmp_path):
    files = {"Puppetfile": "mod 'm'", f"site/{INIT}": MODULE, f"modules/{INIT}": MODULE}
    manifests = read_site(tmp_path, "", files)
    assert not manifests.is_installed(manifests.locate(f"/code/modules/{INIT}", None), None)
    assert manifests.is_installed(f"modules/{INIT}", None)


def test_each_environment_has_its_own_puppetfile(tmp_path):
    paths = {name: f"environments/{name}/modules/{INIT}" for name in ("production", "test")}
    files = {"environments/test/Puppetfile": "mod 'm'", **dict.fromkeys(paths.values(), MODULE)}
    manifests = read_manifests([write_files(tmp_path, files)])
    assert manifests.is_installed(paths["test"], "test")
    assert manifests.is_installed(paths["test"], None)
    assert not manifests.is_installed(paths["production"], "production")


def test_modules_may_be_installed_apart_from_the_checkout(tmp_path):
    control = write_files(tmp_path / "control", {"environment.conf": "", "manifests/site.pp": ""})
    apart = write_files(tmp_path / "apart", {INIT: MODULE})
    write_files(control, {"Puppetfile": "mod 'm'"})
    assert read_manifests([apart, control]).is_installed(INIT, "production")
    write_files(control, {f"modules/{INIT}": MODULE})
    assert not read_manifests([apart, control]).is_installed(INIT, "production")
