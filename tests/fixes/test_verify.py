"""`fix --verify`: the copy of the code that it compiles, and its verdict."""

from dataclasses import replace

import pytest

from pdbaudit.audit.run import run_audit
from pdbaudit.changes.difference import compare_fleets
from pdbaudit.changes.losses import Loss
from pdbaudit.changes.sharing import OWN, Route
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.fixes.patch import choose_fixes
from pdbaudit.fixes.verify import find_objections, patched_copy
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests import read_manifests
from pdbaudit.sources.files import SavedFile
from tests.fixes.helpers import pool_with_canary, write_files
from tests.support.fleet_builder import FleetBuilder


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
    write_files(tmp_path / "code/environments/production", own)
    write_files(tmp_path / "checkout", own)
    more = {
        "own/manifests/init.pp": "class own { hidden() }",
        "ring/manifests/init.pp": "class ring {}",
        "tools/lib/puppet/functions/f.rb": "",
    }
    folders = [tmp_path / first, write_files(tmp_path / "more", more)]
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
        folders.append(write_files(tmp_path / name / "environments" / name, site))
    files = {(folders[1] / "manifests/site.pp").resolve(): b"# patched"}
    before = contents(tmp_path)

    with patched_copy(folders, (), read_manifests(folders), files) as copy:
        assert (copy / "production/manifests/site.pp").read_text() == "# production"
        assert (copy / "staging/manifests/site.pp").read_text() == "# patched"

    assert contents(tmp_path) == before


def audit_pool(folder, collected, tagged=False):
    """Return the source and the audit of a pool whose canary also has a balancer in staging."""
    folder.mkdir()
    fleet = pool_with_canary(FleetBuilder(folder), collected, tagged)
    canary = fleet.hosts[2].find("Host", "canary")
    fleet.host("staging-lb", "staging").collect([canary], inside="sink")
    source, manifests = SavedFile(fleet.archive()), read_manifests([fleet.code()])
    return source, run_audit(source, CHECKS, Selection(), Policy(("environment",)), manifests)


@pytest.mark.parametrize(
    ("step", "collected", "objection"),
    [
        (1, ["a", "b", "canary"], None),
        (3, ["a", "b"], None),
        (3, ["a", "b", "canary"], "still leak Host[canary] on lb"),
        (3, ["a"], "no error or warning calls a leak (Host[b] on lb)"),
        (3, ["a"], "begin the warning uncollected-export on b "),
        (3, [], "leave lb with nothing"),
    ],
)
def test_verify_lets_only_the_leak_end(tmp_path, step, collected, objection):
    source, before = audit_pool(tmp_path / "before", ["a", "b", "canary"])
    _, after = audit_pool(tmp_path / "after", collected, tagged=True)

    difference = compare_fleets("", before, after, with_diffs=False)
    found = find_objections(difference, choose_fixes(before, source, ()).fixes, step)

    assert objection in "\n".join(found) if objection else found == []


@pytest.mark.parametrize(("step", "is_refused"), [(1, True), (3, False)])
def test_verify_allows_a_passing_loss_only_where_the_steps_avoid_it(tmp_path, step, is_refused):
    source, before = audit_pool(tmp_path / "before", ["a", "b", "canary"])
    _, after = audit_pool(tmp_path / "after", ["a", "b"], tagged=True)
    passing = Loss(Route("Host", "", "source", None, "", OWN), ("lb",), is_passing=True)

    difference = compare_fleets("", before, after, with_diffs=False)
    difference = replace(difference, left_with_nothing=[passing])

    assert (
        bool(find_objections(difference, choose_fixes(before, source, ()).fixes, step))
        is is_refused
    )
