"""The copy of the code that `fix --verify` compiles."""

import pytest

from pdbaudit.fixes.verify import patched_copy
from pdbaudit.manifests import read_manifests


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("first", "names", "inside"),
    [
        ("code", (), "environments/production"),
        ("code/environments/production", (), ""),
        ("checkout", ("production",), ""),
    ],
)
def test_the_modules_of_every_folder_are_in_it(tmp_path, first, names, inside):
    own = {
        "environment.conf": "modulepath = site\n",
        "site/own/manifests/init.pp": "class own {}",
        "manifests/site.pp": "include own",
    }
    write(tmp_path / "code/environments/production", own)
    write(tmp_path / "checkout", own)
    more = {
        "own/manifests/init.pp": "class own { hidden() }",
        "ring/manifests/init.pp": "class ring {}",
        "tools/lib/puppet/functions/f.rb": "",
    }
    folders = [tmp_path / first, write(tmp_path / "more", more)]
    files = {(tmp_path / "more/ring/manifests/init.pp").resolve(): b"class ring { patched() }"}
    before = contents(tmp_path)

    with patched_copy(folders, names, read_manifests(folders), files) as copy:
        home = copy / inside
        assert (home / "environment.conf").read_text() == "modulepath = more-modules:site\n"
        assert sorted(path.name for path in (home / "more-modules").iterdir()) == ["ring", "tools"]
        assert "patched" in (home / "more-modules/ring/manifests/init.pp").read_text()

    assert contents(tmp_path) == before


def test_the_environment_of_another_folder_is_in_it(tmp_path):
    folders = []
    for name in "production", "staging":
        site = {"manifests/site.pp": f"# {name}"}
        folders.append(write(tmp_path / name / "environments" / name, site))
    files = {(folders[1] / "manifests/site.pp").resolve(): b"# patched"}
    before = contents(tmp_path)

    with patched_copy(folders, (), read_manifests(folders), files) as copy:
        assert (copy / "production/manifests/site.pp").read_text() == "# production"
        assert (copy / "staging/manifests/site.pp").read_text() == "# patched"

    assert contents(tmp_path) == before
