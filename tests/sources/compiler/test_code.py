import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.sources.compiler.code import changed_environments, environments_in


def code(folder, more=None):
    files = {f"environments/{name}/manifests/site.pp": "" for name in ("live", "trial")}
    for name, text in (files | (more or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def changed(old, new):
    return changed_environments(*(environments_in(each, "--flag", ()) for each in (old, new)))


@pytest.mark.parametrize(
    ("below", "names", "found"),
    [
        ("", (), ["live", "trial"]),
        ("environments", (), ["live", "trial"]),
        ("environments/live", (), ["live"]),
        ("environments/live", ("a", "b"), ["a", "b"]),
    ],
)
def test_the_environments_of_a_folder(tmp_path, below, names, found):
    assert list(environments_in(code(tmp_path) / below, "--flag", names)) == found


@pytest.mark.parametrize(
    ("below", "message"),
    [
        ("none", "does not exist"),
        ("environments/live/manifests/site.pp", "is not a folder"),
        ("environments/live/manifests", "--as production"),
    ],
)
def test_a_wrong_folder(tmp_path, below, message):
    with pytest.raises(UsageError, match=message):
        environments_in(code(tmp_path) / below, "--flag", ())


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("environments/live/manifests/site.pp", {"live"}),
        ("environments/trial/data/new.yaml", {"trial"}),
        ("modules/base/templates/motd.erb", {"live", "trial"}),
        ("hiera.yaml", {"live", "trial"}),
        ("environments/live/.git/HEAD", set()),
        ("environments/live/.r10k-deploy.json", set()),
    ],
)
def test_which_environments_a_file_changes(tmp_path, file, names):
    assert changed(code(tmp_path / "old"), code(tmp_path / "new", {file: "new"})) == names


def test_links_are_followed_but_not_round_and_round(tmp_path):
    for name in ("old", "new"):
        live = code(tmp_path / name, {"elsewhere/init.pp": name}) / "environments/live"
        (live / "linked").symlink_to(tmp_path / name / "elsewhere")
        (live / "loop").symlink_to(live)
    assert changed(tmp_path / "old", tmp_path / "new") == {"live"}


def test_a_script_that_is_no_longer_executable_is_a_change(tmp_path):
    script = "environments/live/script"
    old, new = (code(tmp_path / name, {script: "true"}) for name in ("old", "new"))
    (old / script).chmod(0o755)
    assert changed(old, new) == {"live"}
    (new / script).chmod(0o775)
    assert changed(old, new) == set()
