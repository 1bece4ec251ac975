"""The cache, with a stand-in for Puppet's Ruby. Real traces are tested live."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pdbaudit.sources.compiler import store
from pdbaudit.sources.compiler.classifier import Classifier
from pdbaudit.sources.compiler.code import differ
from pdbaudit.sources.compiler.store import Store, cache_folder
from tests.changes.preview.test_command import Site, exported
from tests.sources.compiler import test_source

NODES = ["alone", "lb", "web1", "web2"]


class TracedSite(Site):
    """Each node's compile says that it used only a file with the node's name."""

    def __init__(self, fleet):
        super().__init__(fleet)
        for name in NODES:
            file = self.folder / "old/environments/production" / name
            for plans in (self.deployed, self.proposed):
                plans[name]["used"] = {"paths": {"file": [str(file)]}}
        self.write("new", "README", "Read me")

    def write(self, version, name, text):
        path = self.folder / version / "environments/production" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def compiled(self, *options):
        """Return the nodes that a preview compiles, once for each compile, and keep its result."""
        (self.folder / "diary").write_text("")
        self.result = self.run("--format=json", *options)
        self.said = json.loads(self.result.stdout)
        return sorted(entry["node"] for entry in self.diary())


@pytest.fixture
def site(fleet):
    return TracedSite(fleet)


def test_untouched_nodes_are_compiled_once_and_then_no_more(site):
    assert site.compiled() == NODES
    assert site.compiled() == []
    assert site.said["compiled"]["not_compiled"]["untouched"] == 4
    assert "Not compiled: 4 nodes whose last compile used nothing" in site.said["change"]
    assert site.compiled("--all") == sorted(NODES * 2)


def test_all_leaves_no_cache(site):
    site.compiled("--all")
    assert not cache_folder().exists()


def test_a_touched_node_is_compiled_and_then_the_node_whose_answer_changes(site):
    site.compiled()
    site.write("new", "web1", "edited")
    exported(site.proposed["web1"])["message"] = "b"
    # `lb` used no file that changes, so only its new answer brings a compile.
    assert site.compiled() == ["lb", "web1"]
    assert [(row["node"], row["change"]) for row in site.said["rows"]] == [("lb", "changes")]


@pytest.mark.parametrize("has_query", [False, True])
def test_a_query_that_no_manifest_shows_may_affect_a_node_with_the_same_code(site, has_query):
    trial = site.fleet.host("trial", "staging")
    trial.include("local")
    plan = {"resources": trial.resources, "edges": trial.edges, "used": {}}
    template = "<%= scope.call_function('puppetdb_query', [@query]) %>" if has_query else "text"
    for version in ("old", "new"):
        site.write(version, "../staging/plan.json", json.dumps({"trial": plan}))
        site.write(version, "../staging/manifests/site.pp", "template('local/conf.erb')")
        site.write(version, "../staging/modules/local/manifests/init.pp", "class local {}")
        site.write(version, "../staging/modules/local/templates/conf.erb", template)
    assert ("trial" in site.compiled()) is has_query
    # Its recorded questions then speak for it.
    site.write("new", "web1", "edited")
    assert site.compiled() == ["web1"]


def test_a_deploy_redoes_only_the_nodes_that_it_touches(site):
    site.compiled()
    for version in ("old", "new"):
        site.write(version, "alone", "deployed")
    assert site.compiled() == ["alone"]
    assert site.compiled() == []


def test_a_node_whose_two_cached_compiles_differ_counts_as_tried(site):
    site.compiled()
    # The edit is deployed, and then a rollback is proposed.
    site.write("old", "alone", "deployed")
    site.compiled()
    assert site.compiled() == []
    work = site.said["compiled"]
    assert (work["nodes"], work["compiles"], work["not_compiled"]["untouched"]) == (1, 0, 3)
    assert "tried on 1 node, with compiles from the cache." in site.said["change"]


def test_the_proposed_code_cannot_fill_the_cache(site):
    site.write("new", "alone", "edited")
    site.proposed["alone"]["used"] = {}
    site.compiled()
    assert site.compiled() == ["alone"]


@pytest.mark.parametrize("has_trace", [False, True])
def test_a_node_whose_trace_is_missing_or_names_everything_is_touched(site, has_trace):
    del site.deployed["alone"]["used"]
    if has_trace:
        site.deployed["alone"]["used"] = {"everything": True}
    site.compiled()
    assert site.compiled() == ["alone"] * (1 if has_trace else 2)


@pytest.mark.parametrize("fails", [False, True])
def test_a_node_that_is_not_reproduced_is_never_passed_over(site, fails):
    if fails:
        site.deployed["alone"] = "no key"
    else:
        site.deployed["alone"]["resources"].pop()
    for _ in range(2):
        site.compiled()
        unchecked = [each["node"] for each in site.said["not_checked"]]
        assert (site.result.exit_code, unchecked) == (3, ["alone"])


def test_a_stored_catalog_that_the_cached_compile_no_longer_reproduces(site):
    site.compiled()
    site.fleet.hosts[2].include("from_the_classifier")
    assert (set(site.compiled()), site.result.exit_code) == ({"alone"}, 3)


def test_a_collector_that_tests_a_dummy_stays_unchecked(site):
    for plans in (site.deployed, site.proposed):
        exported(plans["web1"])["message"] = "dummy"
        plans["alone"] |= {"collects": "Notify", "condition": ["message", "==", "dummy"]}
    for _ in range(2):
        site.compiled()
        assert [each["node"] for each in site.said["not_checked"]] == ["alone"]


def test_other_settings_and_another_classifier_share_nothing(site):
    site.compiled()
    assert site.compiled("--setting=strict=off") == NODES
    classifier = site.folder / "classifier"
    for script, compiled in (("", NODES), ("", []), ('[ $1 = lb ] && echo "classes: []"', ["lb"])):
        classifier.write_text(f"#!/bin/sh\n{script}\nexit 0\n")
        classifier.chmod(0o755)
        assert site.compiled("--enc", classifier) == compiled


def test_a_classifier_that_hangs_is_ended(tmp_path):
    program = tmp_path / "classifier"
    program.write_text("#!/bin/sh\nsleep 600\n")
    program.chmod(0o755)
    assert "took over" in Classifier(program, 0.1).classify("lb").failure


def test_a_secret_from_hiera_is_masked_when_its_compile_comes_from_the_cache(site, monkeypatch):
    site.deployed["alone"]["looked_up"] = [["db::password", "correct-horse-7"]]
    site.compiled("--jobs=1", "--node=alone")
    learned = []
    monkeypatch.setattr(
        "pdbaudit.common.masking.Masker.learn", lambda _, secrets: learned.extend(secrets)
    )
    assert site.compiled("--node=alone") == []
    assert "correct-horse-7" in {secret.value for secret in learned}


def test_the_stored_secret_of_an_untouched_exporter_is_masked(site):
    site.fleet.hosts[0].find("Notify", "web1")["parameters"]["message"] = "correct-horse-7"
    for plans in (site.deployed, site.proposed):
        exported(plans["web1"])["message"] = f"ENC_{'0' * 28}"
    site.compiled()
    site.write("new", "alone", "edited")
    site.proposed["alone"] = "it has collected correct-horse-7"
    assert site.compiled() == ["alone"]
    assert "it has collected" in site.result.stdout and "correct-horse-7" not in site.result.stdout


def test_code_that_is_edited_during_the_run_is_not_kept(site):
    site.deployed["alone"]["used"] = {"paths": {"file": [str(site.folder / "notes")]}}
    site.program(f'touch "{site.folder / "notes"}"\n' + site.ruby.read_text().partition("\n")[2])
    site.compiled()
    assert site.compiled() == NODES


def damage(path):
    content = path.read_bytes()
    path.chmod(0o600)
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    path.chmod(0o400)


def as_git_would_write_it(path):
    path.chmod(0o600)


def replace_with_a_folder(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("spoil", [damage, as_git_would_write_it, replace_with_a_folder])
def test_damaged_and_foreign_records_are_ignored(site, spoil):
    site.compiled()
    for path in cache_folder().iterdir():
        spoil(path)
    assert (set(site.compiled()), site.result.exit_code) == (set(NODES), 0)


def test_another_version_of_pdbaudit_shares_nothing(site, monkeypatch):
    site.compiled()
    monkeypatch.setattr(store, "_own_version", lambda: b"another")
    assert site.compiled() == NODES


@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_that_cannot_be_used_is_no_error(site, is_link):
    cache_folder().parent.mkdir()
    if is_link:
        cache_folder().symlink_to(site.folder)
    else:
        cache_folder().write_text("a file")
    assert (site.compiled(), site.result.exit_code) == (sorted(NODES * 2), 0)


def test_only_its_user_can_read_the_cache(site):
    cache_folder().mkdir(0o755, parents=True)
    site.compiled()
    paths = [cache_folder(), *cache_folder().iterdir()]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o700, 0o400}


def test_the_least_used_records_go_first_and_no_other_file(monkeypatch):
    records = Store()
    (records.folder / "notes").write_text("mine")
    for number in range(3):
        records.put(b"%d" % number, bytes(100_000))
    for path in records.folder.iterdir():
        os.utime(path, (0, 0))
    records.get(b"1", bytes)
    monkeypatch.setattr(store, "MOST_BYTES", 150_000)
    records.trim()
    assert [bool(records.get(b"%d" % number, bytes)) for number in range(3)] == [False, True, False]
    assert (records.folder / "notes").exists()


def test_runs_that_share_the_cache_never_read_half_a_record():
    def write_and_read(number):
        records = Store()
        records.put(b"key", bytes([number]) * 200_000)
        return len(set(records.get(b"key", bytes)))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}


def test_a_cache_inside_the_code_is_no_change(tmp_path, monkeypatch):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "new/.cache"))
    Store().put(b"key", "value")
    assert not differ(tmp_path / "old", tmp_path / "new")


def test_a_link_that_leads_to_another_folder_of_the_code_is_a_change(tmp_path):
    for name, target in (("old", "a"), ("new", "b")):
        for folder in "ab":
            (tmp_path / name / folder).mkdir(parents=True)
            (tmp_path / name / folder / "file").write_text(folder)
        (tmp_path / name / "current").symlink_to(target)
    assert differ(tmp_path / "old", tmp_path / "new")


def test_compile_takes_its_questions_from_the_cache(fleet):
    site = test_source.Site(fleet)
    for plan in site.plans.values():
        plan["used"] = {}
    first, second = (site.run("flows", "--via=query", "--format=csv").stdout for _ in range(2))
    assert first == second and "worker" in second
    assert len((fleet.folder / "diary").read_text().splitlines()) == 2
