import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests import read_manifests
from tests.manifests.helpers import places, write

TAKES = "class m { File <<| |>> }"
SITE = "node default { Host <<| |>> }"
INIT = "m/manifests/init.pp"


def seen(manifests, environment):
    return [each for each in manifests.collectors if manifests.sees(each, environment)]


@pytest.mark.parametrize(
    ("files", "path", "environment"),
    [
        ({}, f"environments/test/modules/{INIT}", "test"),
        ({"production/manifests/site.pp": ""}, f"test/modules/{INIT}", "test"),
        ({"environments/test/manifests/site.pp": ""}, f"modules/{INIT}", None),
        ({"manifests/site.pp": ""}, f"site-modules/{INIT}", None),
        ({"environment.conf": "\ufeffmodulepath = dist:$basemodulepath\r\n"}, f"dist/{INIT}", None),
        ({"environment.conf": "modulepath = ./dist/*"}, f"dist/team/{INIT}", None),
        ({"puppet/manifests/site.pp": ""}, f"puppet/modules/{INIT}", None),
        ({"web/manifests/site.pp": "define web::site {}"}, INIT, None),
        ({"examples/init.pp": TAKES, "spec/manifests/a.pp": TAKES}, "manifests/init.pp", None),
    ],
)
def test_each_kind_of_folder(tmp_path, files, path, environment):
    manifests = read_manifests([write(tmp_path, {**files, path: TAKES})])
    assert [(c.path, c.environment) for c in manifests.collectors] == [(path, environment)]
    assert seen(manifests, "test") == manifests.collectors
    assert manifests.defines("test", "M")
    assert not manifests.defines("test", "m::other")
    assert manifests.locate(f"/usr/share/puppet/modules/{INIT}", "test") == path


def test_an_environment_hides_global_modules_and_earlier_folders_hide_later(tmp_path):
    own = f"environments/test/modules/{INIT}"
    code = write(tmp_path / "code", {own: TAKES, f"modules/{INIT}": TAKES})
    manifests = read_manifests([code, write(tmp_path / "more", {INIT: TAKES})])
    assert manifests.files == 3
    assert places(seen(manifests, "test")) == [f"{own}:1"]
    assert places(seen(manifests, "production")) == [f"modules/{INIT}:1"]


def test_the_module_path_sets_the_order(tmp_path):
    files = {"environment.conf": "modulepath = z:a", f"z/{INIT}": "", f"a/{INIT}": TAKES}
    assert seen(read_manifests([write(tmp_path, files)]), "production") == []


def test_a_module_path_may_lead_out_of_its_environment(tmp_path):
    files = {"environments/test/environment.conf": "modulepath = ../../dist", f"dist/{INIT}": TAKES}
    manifests = read_manifests([write(tmp_path, files)])
    assert places(seen(manifests, "test")) == [f"dist/{INIT}:1"]


def test_main_manifests_are_located_but_not_mistaken_for_a_module(tmp_path):
    files = {"manifests/site.pp": SITE + " class here {}"}
    manifests = read_manifests([write(tmp_path, files)])
    server = "/etc/puppetlabs/code/environments/production"
    assert manifests.locate(f"{server}/manifests/site.pp", "production") == "manifests/site.pp"
    assert manifests.locate(f"{server}/modules/web/manifests/site.pp", "production") is None
    assert manifests.locate(f"{server}/site/web/manifests/site.pp", "production") is None
    assert manifests.defines("production", "here")


def test_links_are_followed_and_not_resolved(tmp_path):
    write(tmp_path, {"available/author-m/manifests/init.pp": TAKES})
    (tmp_path / "enabled").mkdir()
    (tmp_path / "enabled/m").symlink_to("../available/author-m")
    (tmp_path / "enabled/m/manifests/again").symlink_to(".")
    (tmp_path / "enabled/itself").symlink_to("itself")
    assert places(read_manifests([tmp_path / "enabled"]).collectors) == [f"{INIT}:1"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), ("docs", "no .pp file"), ("docs/a.md", "not a folder")],
)
def test_a_folder_without_manifests_is_refused(tmp_path, name, cause):
    write(tmp_path, {"docs/a.md": ""})
    with pytest.raises(UsageError, match=cause):
        read_manifests([tmp_path / name])


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"manifests/site.pp": SITE, f"modules/{INIT}": TAKES}, {"", "m"}),
        ({f"environments/test/modules/author-{INIT}": TAKES}, {"m"}),
        ({"manifests/init.pp": f"# The class of it.\n  {TAKES}"}, {"m"}),
        ({"manifests/nodes.pp": SITE}, {""}),
    ],
)
def test_names_do_not_depend_on_where_the_folder_stands(tmp_path, files, names):
    for place in ("here", "some/where-else"):
        assert read_manifests([write(tmp_path / place, files)]).names == names
