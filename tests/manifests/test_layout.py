"""Which modules and environments are found in each kind of --manifests folder."""

import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests import read_manifests
from tests.manifests.helpers import locations, write_files

COLLECTING_CLASS = "class m { File <<| |>> }"
SITE = "node default { Host <<| |>> }"
INIT = "m/manifests/init.pp"


def visible_collectors(manifests, environment):
    return [code for code in manifests.collectors if manifests.sees(code, environment)]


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
        (
            {"examples/init.pp": COLLECTING_CLASS, "spec/manifests/a.pp": COLLECTING_CLASS},
            "manifests/init.pp",
            None,
        ),
    ],
)
def test_each_kind_of_folder(tmp_path, files, path, environment):
    manifests = read_manifests([write_files(tmp_path, {**files, path: COLLECTING_CLASS})])
    assert [(c.path, c.environment) for c in manifests.collectors] == [(path, environment)]
    assert visible_collectors(manifests, "test") == manifests.collectors
    assert manifests.defines("test", "M")
    assert not manifests.defines("test", "m::other")
    assert manifests.locate(f"/usr/share/puppet/modules/{INIT}", "test") == path


def test_an_environment_hides_global_modules_and_earlier_folders_hide_later(tmp_path):
    own = f"environments/test/modules/{INIT}"
    code = write_files(
        tmp_path / "code", {own: COLLECTING_CLASS, f"modules/{INIT}": COLLECTING_CLASS}
    )
    manifests = read_manifests([code, write_files(tmp_path / "more", {INIT: COLLECTING_CLASS})])
    assert manifests.files == 3
    assert locations(visible_collectors(manifests, "test")) == [f"{own}:1"]
    assert locations(visible_collectors(manifests, "production")) == [f"modules/{INIT}:1"]


def test_the_module_path_sets_the_order(tmp_path):
    files = {"environment.conf": "modulepath = z:a", f"z/{INIT}": "", f"a/{INIT}": COLLECTING_CLASS}
    assert visible_collectors(read_manifests([write_files(tmp_path, files)]), "production") == []


def test_a_module_path_may_lead_out_of_its_environment(tmp_path):
    files = {
        "environments/test/environment.conf": "modulepath = ../../dist",
        f"dist/{INIT}": COLLECTING_CLASS,
    }
    manifests = read_manifests([write_files(tmp_path, files)])
    assert locations(visible_collectors(manifests, "test")) == [f"dist/{INIT}:1"]


def test_main_manifests_are_located_but_not_mistaken_for_a_module(tmp_path):
    files = {"manifests/site.pp": SITE + " class here {}"}
    manifests = read_manifests([write_files(tmp_path, files)])
    server = "/etc/puppetlabs/code/environments/production"
    assert manifests.locate(f"{server}/manifests/site.pp", "production") == "manifests/site.pp"
    assert manifests.locate(f"{server}/modules/web/manifests/site.pp", "production") is None
    assert manifests.locate(f"{server}/site/web/manifests/site.pp", "production") is None
    assert manifests.defines("production", "here")


def test_links_are_followed_and_not_resolved(tmp_path):
    write_files(tmp_path, {"available/author-m/manifests/init.pp": COLLECTING_CLASS})
    (tmp_path / "enabled").mkdir()
    (tmp_path / "enabled/m").symlink_to("../available/author-m")
    (tmp_path / "enabled/m/manifests/again").symlink_to(".")
    (tmp_path / "enabled/itself").symlink_to("itself")
    assert locations(read_manifests([tmp_path / "enabled"]).collectors) == [f"{INIT}:1"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), ("docs", "no .pp file"), ("docs/a.md", "not a folder")],
)
def test_a_folder_without_manifests_is_refused(tmp_path, name, cause):
    write_files(tmp_path, {"docs/a.md": ""})
    with pytest.raises(UsageError, match=cause):
        read_manifests([tmp_path / name])


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"manifests/site.pp": SITE, f"modules/{INIT}": COLLECTING_CLASS}, {"", "m"}),
        ({f"environments/test/modules/author-{INIT}": COLLECTING_CLASS}, {"m"}),
        ({"manifests/init.pp": f"# The class of it.\n  {COLLECTING_CLASS}"}, {"m"}),
        ({"manifests/nodes.pp": SITE}, {""}),
    ],
)
def test_names_do_not_depend_on_where_the_folder_stands(tmp_path, files, names):
    for place in ("here", "some/where-else"):
        assert read_manifests([write_files(tmp_path / place, files)]).names == names


@pytest.mark.parametrize(
    ("link", "is_code"),
    [
        ("modules/gone", True),
        ("site-modules", True),
        ("modules/m/manifests/more", True),
        ("private", False),
        ("hieradata/private", False),
        ("modules/README", False),
        ("modules/functions_only/files", False),
    ],
)
def test_a_broken_link_is_a_warning_only_where_code_would_be(tmp_path, link, is_code):
    write_files(tmp_path, {"manifests/site.pp": "", "modules/m/manifests/init.pp": ""})
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to("nowhere")
    paths = [warning.path for warning in read_manifests([tmp_path]).warnings]
    assert paths == [f"{link}/"] * is_code
