"""The deployed code that `preview --base` rebuilds from a git checkout."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pdbaudit.common.errors import PdbauditError
from pdbaudit.sources.checkout import deployed_code, find_checkout
from tests.support.repository import Repository, needs_git, put_on_path

pytestmark = needs_git
SITE = {"manifests/site.pp": "include role", "data/common.yaml": "port: 1", "site/role/a": "old"}
# It installs each `mod 'NAME', 'VERSION'` as a file that holds the version, and purges the rest.
R10K = """rm -rf modules/*; tr -d "'," < Puppetfile | while read _ name version; do
mkdir -p modules/$name; printf $version > modules/$name/version; done"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "control", SITE)
    monkeypatch.chdir(made.folder)
    return made


def in_production(repository, files):
    repository.commit(files)
    repository.git("branch", "--force", "production")


def texts(top):
    found = {}
    for folder, folders, files in os.walk(top, followlinks=True):
        folders[:] = set(folders) - {".git"}
        for name in set(files) - {".git", ".gitignore", ".gitmodules", ".gitattributes"}:
            path = Path(folder, name)
            found[str(path.relative_to(top))] = path.read_bytes().decode()
    return found


def state(top):
    paths = [top, *top.rglob("*")]
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in paths}


def old_side(base="production"):
    """The text of each deployed file. Nothing in the checkout or its .git may be touched."""
    checkout = find_checkout(base, None)
    before = state(checkout.top)
    with deployed_code(checkout) as old:
        found = texts(old.code)
    assert not old.top.exists()
    assert state(checkout.top) == before
    return found


def refusal(base="production"):
    with pytest.raises(PdbauditError) as raised:
        old_side(base)
    return str(raised.value)


def test_every_kind_of_change_is_undone(repository, monkeypatch):
    odd = {'a b\n"é*': "odd", "folder/file": "inside", "file": "plain", "gone": "gone"}
    in_production(repository, odd)
    repository.git("mv", "site/role", "site/profile")
    repository.commit({"data/common.yaml": "port: 2", "committed": ""})
    shutil.rmtree(repository.folder / "folder")
    repository.write({"staged": "", "folder": "now a file", "file": None, "file/inside": ""})
    repository.git("add", "--all")
    repository.write({"untracked/file": "", "gone": None, 'a b\n"é*': "edited"})
    monkeypatch.chdir("data")
    assert old_side() == SITE | odd


def test_other_peoples_merges_are_no_part_of_the_change(repository):
    repository.commit({"site/role/a": "mine"})
    repository.git("switch", "production")
    repository.commit({"data/common.yaml": "theirs"})
    repository.git("switch", "topic")
    assert old_side() == SITE
    assert "production has 1 commit that" in find_checkout("production", None).notices[0]
    repository.git("merge", "--no-commit", "production")
    assert old_side() == SITE | {"data/common.yaml": "theirs"}


def test_ignored_files_are_linked_and_not_copied(repository):
    in_production(repository, {".gitignore": "/modules\nprivate.yaml\n"})
    ignored = {"modules/stdlib/lib/a.rb": "ruby", "data/private.yaml": "secret"}
    repository.write(ignored)
    assert old_side() == SITE | ignored
    with deployed_code(find_checkout("production", None)) as old:
        assert (old.code / "modules").is_symlink()
        assert (old.code / "data/private.yaml").is_symlink()


def test_a_deleted_file_must_not_stay_as_an_ignored_one(repository):
    repository.git("rm", "--cached", "data/common.yaml")
    repository.commit({".gitignore": "/data", "data/common.yaml": "local", "data/more": "more"})
    assert "still here, ignored: data/common.yaml." in refusal()
    repository.write({"data/common.yaml": None})
    assert old_side() == SITE | {"data/more": "more"}


def test_a_module_may_leave_git_if_the_puppetfile_installs_it(repository):
    module = {"Puppetfile": "mod 'a', '1'", "modules/a/version": "1"}
    in_production(repository, module)
    repository.git("rm", "--cached", "modules/a/version")
    repository.commit({".gitignore": "/modules"})
    assert old_side() == SITE | module


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_status_hides_is_undone(repository, flag):
    repository.git("update-index", flag, "data/common.yaml")
    repository.write({"data/common.yaml": "port: 2"})
    assert old_side() == SITE


def test_links_lead_to_the_old_side_or_out_of_the_checkout(repository, tmp_path):
    (tmp_path / "outside").write_text("out")
    links = {"near": "-> site/role/a", "far": "-> ../outside", "moved": "-> site/role"}
    in_production(repository, links | {".gitignore": "/modules"})
    repository.write({"modules/role": f"-> {repository.folder}/site/role", "modules/b/c": "c"})
    repository.write({"site/role/a": "new", "moved": "-> data", "added": f"-> {tmp_path}/outside"})
    expected = {"near": "old", "far": "out", "moved/a": "old", "modules/role/a": "old"}
    assert old_side() == SITE | expected | {"modules/b/c": "c"}


def test_nothing_is_written_through_an_old_link(repository, tmp_path):
    (tmp_path / "outside").mkdir()
    in_production(repository, {"keys": "-> ../outside", ".gitignore": "*.pem"})
    repository.write({"keys": None, "keys/a.pem": "key", "keys/README": ""})
    assert old_side() == SITE
    assert not any((tmp_path / "outside").iterdir())


def test_modes_and_line_ends_are_those_of_a_checkout(repository):
    (repository.folder / "site/role/a").chmod(0o755)
    in_production(repository, {".gitattributes": "*.bat eol=crlf", "a.bat": "old\r\n"})
    repository.write({"a.bat": "new\r\n", "site/role/a": "new"})
    assert old_side()["a.bat"] == "old\r\n"
    with deployed_code(find_checkout("production", None)) as old:
        assert os.access(old.code / "site/role/a", os.X_OK)


def test_no_hook_or_smudge_filter_runs(repository, tmp_path, monkeypatch):
    in_production(repository, {".gitattributes": "data/* filter=crypt"})
    put_on_path(monkeypatch, tmp_path / "bin", spy=f"touch {tmp_path}/ran")
    for hook in ("post-index-change", "post-checkout", "reference-transaction"):
        (repository.folder / ".git/hooks" / hook).symlink_to(tmp_path / "bin/spy")
    repository.git("config", "core.fsmonitor", "spy")
    repository.git("config", "filter.crypt.smudge", "spy")
    repository.write({"data/common.yaml": SITE["data/common.yaml"], "site/role/a": "new"})
    assert old_side() == SITE
    repository.write({"data/common.yaml": "changed"})
    assert "through the filter crypt" in refusal()
    assert not (tmp_path / "ran").exists()


def test_a_linked_worktree_in_a_hook(repository, tmp_path, monkeypatch):
    repository.git("worktree", "add", tmp_path / "linked")
    Repository(tmp_path / "linked").commit({"site/role/a": "new"})
    monkeypatch.chdir(tmp_path / "linked")
    monkeypatch.setenv("GIT_INDEX_FILE", "/no/index")
    before = state(repository.folder)
    assert (old_side(), state(repository.folder)) == (SITE, before)


@pytest.mark.parametrize("folder", ["", "puppet/"])
def test_a_code_directory_is_found_from_inside(tmp_path, monkeypatch, folder):
    code = {"environments/production/manifests/site.pp": "old", "modules/a/manifests/init.pp": ""}
    made = Repository(tmp_path / "all", {folder + name: text for name, text in code.items()})
    made.write({f"{folder}environments/production/manifests/site.pp": "new"})
    monkeypatch.chdir(f"{made.folder}/{folder}modules/a")
    assert old_side() == code


def test_a_deployed_checkout_keeps_its_name_and_its_code_directory(tmp_path):
    made = Repository(tmp_path / "environments/production", SITE)
    Repository(tmp_path).write({"modules/a/b": "shared"})
    with deployed_code(find_checkout("production", made.folder)) as old:
        assert old.code.parts[-2:] == ("environments", "production")
        assert texts(old.code.parents[1] / "modules") == {"a/b": "shared"}


@pytest.fixture
def submodule(repository, tmp_path):
    repository.git("submodule", "add", Repository(tmp_path / "ssh", {"a": "old"}).folder, "ssh")
    in_production(repository, {})
    return Repository(repository.folder / "ssh")


def test_a_submodule_is_rebuilt_only_if_it_changes(repository, submodule):
    with deployed_code(find_checkout("production", None)) as old:
        assert (old.code / "ssh").is_symlink()
    submodule.write({"a": "new", "b": "added"})
    assert old_side() == SITE | {"ssh/a": "old"}
    submodule.commit()
    repository.commit()
    assert old_side() == SITE | {"ssh/a": "old"}


def test_a_moved_submodule_must_be_checked_out(repository, submodule):
    submodule.commit({"a": "new"})
    repository.commit()
    submodule.git("checkout", "HEAD^")
    assert "git submodule update`" in refusal()
    repository.git("submodule", "deinit", "--force", "ssh")
    assert "git submodule update --init" in refusal()


@pytest.mark.parametrize("modules", [{}, {"modules": "-> ../installed"}])
def test_installed_modules_serve_both_sides_even_if_not_ignored(repository, tmp_path, modules):
    in_production(repository, {"Puppetfile": "mod 'a', '1'"})
    (tmp_path / "installed").mkdir()
    repository.write(modules | {"modules/a/version": "1"})
    assert old_side()["modules/a/version"] == "1"


def test_a_committed_link_does_not_pass_for_an_installed_module(repository, tmp_path):
    """The sandbox shows whatever the deployed code leads to."""
    in_production(repository, {"Puppetfile": "mod 'a', '1'"})
    Repository(tmp_path).write({"private/a/key": "secret"})
    repository.commit({"modules": "-> ../private"})
    assert "secret" not in old_side().values()


def test_r10k_installs_the_old_modules(repository, tmp_path, monkeypatch):
    put_on_path(monkeypatch, tmp_path / "bin", r10k=R10K)
    old = {"Puppetfile": "mod 'a', '1'\nmod 'gone', '1'\n"}
    in_production(repository, old | {".gitignore": "/modules"})
    repository.write({"Puppetfile": "mod 'a', '2'\nmod 'new', '1'\n", "modules/own/b": "b"})
    repository.write({"modules/a/version": "2", "modules/a/more": "", "modules/new/version": "1"})
    installed = {"modules/a/version": "1", "modules/gone/version": "1", "modules/own/b": "b"}
    assert old_side() == SITE | old | installed


def release(version, owner="us"):
    metadata = json.dumps({"name": f"{owner}-a", "version": version})
    return {"modules/a/metadata.json": metadata, "modules/a/version": version}


A_AND_B = "mod 'us/a', '1'\nv = '1'\nmod 'b', v\n"
B = {"modules/b/version": "v"}


@pytest.mark.parametrize(
    ("puppetfile", "installed", "stale"),
    [
        (A_AND_B.replace("a', '1", "a', '2"), release("2") | B, None),
        (A_AND_B.replace("a', '1", "a', '2"), release("1") | B, "a"),
        (A_AND_B.replace("a', '1", "a', '2"), release("0") | B, "a"),
        (A_AND_B.replace("a', '1", "a', '2"), release("2"), "b"),
        (A_AND_B.replace("us/", "fork/"), release("1") | B, "a"),
        (A_AND_B.replace("a', '1'", "a',\n  version: '1'"), release("1") | B, None),
        ("mod 'us/a', '2'\nmod 'b', :latest", release("2") | B, "b"),
        ("mod 'us/a', '2'\nmod 'b', :latest", release("2") | {"modules/b/version": "2"}, None),
        (A_AND_B + "mod 'c'", release("1") | B, "c"),
        ("mod 'us/a', '1'", release("1") | B, "b"),
        ("mod 'us/a', '1'", release("1"), None),
        (None, release("1") | B, "a, b"),
        (A_AND_B.replace("v = '1", "v = '2"), {"modules/a/version": "1"} | B, "a, b"),
        (A_AND_B.replace("v = '1", "v = '2"), release("1") | {"modules/b/version": "2"}, None),
    ],
)
def test_the_installed_modules_must_follow_the_puppetfile(
    repository, tmp_path, monkeypatch, puppetfile, installed, stale
):
    old = "mkdir -p modules/a modules/b; printf 1 >modules/a/version; printf v >modules/b/version"
    put_on_path(monkeypatch, tmp_path / "bin", r10k=old)
    in_production(repository, {"Puppetfile": A_AND_B, ".gitignore": "/modules"})
    repository.write({"Puppetfile": puppetfile} | installed)
    if stale:
        assert f"do not show the change: {stale}. Run `r10k" in refusal()
    else:
        assert old_side()["modules/a/version"] == "1"


def test_a_module_from_git_must_be_at_the_declared_commit(repository, tmp_path, monkeypatch):
    put_on_path(monkeypatch, tmp_path / "bin", r10k="true")
    upstream = Repository(tmp_path / "upstream", {"version": "1"})
    upstream.git("tag", "v1")
    upstream.commit({"version": "2"})
    url = upstream.folder.as_uri()
    in_production(repository, {"Puppetfile": f"mod 'a', git: '{url}'", ".gitignore": "/modules"})
    module = upstream.clone(repository.folder / "modules/a")
    repository.write({"Puppetfile": f"mod 'a',\n  :git => '{url}',\n  :tag => 'v1'"})
    assert "do not show the change: a." in refusal()
    module.git("checkout", "v1")
    assert "modules/a/version" not in old_side()
    repository.write({"Puppetfile": f"mod 'a', git: '{url}-fork', tag: 'v1'"})
    assert "do not show the change: a." in refusal()


@pytest.mark.parametrize("ignored", ["/modules", "/modules\n/Puppetfile"])
def test_a_puppetfile_that_means_the_same_installs_nothing(
    repository, tmp_path, monkeypatch, ignored
):
    put_on_path(monkeypatch, tmp_path / "bin", r10k="exit 1")
    in_production(repository, {"Puppetfile": "mod 'a', '1'", ".gitignore": ignored})
    reworded = "forge 'https://forge.test'\n# Ours\nmod \"a\",\n  '1' # the last\n"
    repository.write({"Puppetfile": reworded, "modules/a/version": "1"})
    assert old_side()["modules/a/version"] == "1"


def test_a_puppetfile_that_cannot_be_installed_is_refused(repository, tmp_path, monkeypatch):
    in_production(repository, {"Puppetfile": "mod 'a', '1'"})
    repository.write({"Puppetfile": "mod 'a', '2'"})
    put_on_path(monkeypatch, tmp_path / "bin", r10k="echo no such version >&2; exit 1")
    assert "no such version" in refusal()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    (tmp_path / "bin/r10k").unlink()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "Install r10k" in refusal()
    in_production(repository, {"Puppetfile": f"moduledir '{tmp_path}/live'\nmod 'a', '1'"})
    repository.write({"Puppetfile": "mod 'a', '2'"})
    assert "installs outside the checkout" in refusal()


@pytest.mark.parametrize("base", ["no-such", "", "--all", "-", "HEAD:data", "HEAD..production"])
def test_what_is_no_commit_is_refused(repository, base):
    assert "is no branch, tag or commit" in refusal(base)


def test_a_clone_without_the_merge_base_is_told_the_cure(repository, tmp_path, monkeypatch):
    repository.commit({"site/role/a": "new"})
    clone = repository.clone(tmp_path / "shallow", "--depth=1", "--no-single-branch")
    monkeypatch.chdir(clone.folder)
    assert "git fetch --unshallow" in refusal("origin/production")
    clone.git("fetch", "--unshallow")
    assert old_side("origin/production") == SITE
    clone.git("switch", "--orphan", "other")
    assert "no commit in common" in refusal("origin/production")


def test_it_needs_git_and_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "--base is for a git checkout" in refusal()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--base needs git" in refusal()
