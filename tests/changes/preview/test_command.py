"""The whole command, with a stand-in for Puppet's Ruby."""

import copy
import json
import sys
from pathlib import Path

import pytest

from pdbaudit.sources.compiler import sandbox
from tests.support.machine import pdbaudit

STAND_IN = Path(__file__).parents[2] / "support/stand_in_ruby.py"


class Site:
    """`web1` and `web2` export what `lb` collects. Change `proposed`, then call `preview`."""

    def __init__(self, fleet):
        self.fleet, self.folder = fleet, fleet.folder
        exports = [
            fleet.host(name).export("Notify", name, message="a") for name in ("web1", "web2")
        ]
        fleet.host("alone").include("local")
        lb = fleet.host("lb")
        lb.include("taker")
        self.deployed = {}
        for host in fleet.hosts:
            self.deployed[host.name] = copy.deepcopy(
                {"resources": host.resources, "edges": host.edges}
            )
        self.deployed["lb"]["collects"] = "Notify"
        self.proposed = copy.deepcopy(self.deployed)
        self.code = dict.fromkeys(("old", "new"), "class taker { Notify <<| |>> }")
        lb.collect(exports)
        self.sandbox = ["--no-sandbox"]
        self.ruby = self.program(f'exec "{sys.executable}" -IS "{STAND_IN}" "$@"')

    def program(self, script):
        path = self.folder / "ruby"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def run(self, *options):
        for name, plans in (("old", self.deployed), ("new", self.proposed)):
            folder = self.folder / name / "environments/production"
            (folder / "manifests").mkdir(parents=True, exist_ok=True)
            (folder / "manifests/site.pp").write_text(self.code[name])
            (folder / "plan.json").write_text(json.dumps(plans))
        folders = "--manifests", self.folder / "old", "--proposed", self.folder / "new"
        puppet = ("--ruby", self.ruby) if self.ruby else ()
        puppet += "--setting", f"diary={self.folder / 'diary'}", *self.sandbox
        return pdbaudit("preview", "--from", self.fleet.archive(), *folders, *puppet, *options)

    def preview(self, *options):
        """The exit code, the rows, and why nodes are not checked."""
        result = self.run("--format=json", *options)
        said = json.loads(result.stdout)
        rows = [(row["node"], row["change"], row["title"]) for row in said["rows"]]
        return (
            result.exit_code,
            rows,
            {each["node"]: each["reason"] for each in said["not_checked"]},
        )

    def diary(self):
        return list(map(json.loads, (self.folder / "diary").read_text().splitlines()))


def exported(plan):
    return plan["resources"][-1]["parameters"]


@pytest.fixture
def site(fleet):
    return Site(fleet)


@pytest.mark.parametrize("jobs", [1, 3])
def test_only_a_node_with_a_new_answer_is_compiled_again(site, jobs):
    exported(site.proposed["web1"])["message"] = "b"
    assert site.preview(f"--jobs={jobs}") == (0, [("lb", "changes", "web1")], {})
    compiled = sorted(entry["node"] for entry in site.diary())
    assert compiled == ["alone"] * 2 + ["lb"] * 3 + ["web1"] * 2 + ["web2"] * 2


def test_a_dummy_is_no_change_and_a_collector_that_tests_it_is_not_checked(site):
    for plans in (site.deployed, site.proposed):
        exported(plans["web1"])["message"] = "dummy"
    site.code["new"] += "# a comment"
    assert site.preview() == (0, [], {})
    site.proposed["lb"]["condition"] = ["message", "==", "dummy"]
    code, rows, unchecked = site.preview()
    assert (code, rows, list(unchecked)) == (3, [], ["lb"])
    site.proposed["lb"]["condition"] = ["message", "==", "other"]
    assert site.preview()[0] == 1


def test_a_failure_on_a_value_that_cannot_be_decrypted_is_not_blamed(site):
    site.proposed["alone"] = f"'ENC_{'0' * 28}' is no JSON"
    code, rows, unchecked = site.preview()
    assert (code, rows, list(unchecked)) == (3, [], ["alone"])


def test_the_same_code_is_not_compiled(site):
    assert site.preview() == (0, [], {})
    assert not (site.folder / "diary").exists()


def test_a_lost_flow_fails_only_when_asked(site):
    del site.proposed["web1"]["resources"][-1], site.proposed["web1"]["edges"][-1]
    assert site.preview() == (0, [("lb", "loses", "web1")], {})
    assert site.preview("--fail-on=loss")[0] == 1


def test_a_node_that_stops_keeps_its_exports(site):
    site.proposed["web1"] = "Syntax error"
    assert site.preview() == (1, [("web1", "stops", "")], {})


@pytest.mark.parametrize(
    ("code", "ends"), [("class taker { Notify <<| |>>", False), ("class taker { }", True)]
)
def test_a_manifest_that_cannot_be_read_ends_no_finding(site, code, ends):
    site.code["new"] = code
    site.proposed["lb"] = "Syntax error"
    assert ("broad-collector" in site.run().stdout) is ends


def test_the_old_catalog_of_a_node_left_out_is_not_held_against_the_new_code(site):
    site.code["new"] = "class taker { Notify <<| title == 'other' |>> }"
    (notice,) = json.loads(site.run("--format=json", "--node=web1").stdout)["notices"]
    assert "partial" in notice


def test_an_empty_folder_is_named_by_its_own_option(site):
    (site.folder / "empty/environments").mkdir(parents=True)
    result = site.run("--proposed", site.folder / "empty")
    assert (result.exit_code, result.stderr.split()[1]) == (2, "--proposed")


@pytest.mark.parametrize(("fate", "why"), [("hang", "took over 3 s"), ("crash", "Ruby ended")])
def test_a_compile_that_never_ends_leaves_one_node_unchecked(site, fate, why):
    site.proposed["alone"] = fate
    exported(site.proposed["web2"])["message"] = "b"
    code, rows, unchecked = site.preview("--compile-timeout=3", "--jobs=1")
    assert (code, rows, list(unchecked)) == (3, [("lb", "changes", "web2")], ["alone"])
    assert why in unchecked["alone"]
    for entry in site.diary():
        assert not Path(f"/proc/{entry['process']}").exists()
        assert not Path(entry["variables"]["HOME"]).exists()


def test_a_stop_of_its_own_stands_beside_an_unchecked_exporter(site):
    site.proposed["alone"] = "Syntax error"
    for plans in (site.deployed, site.proposed):
        plans["web2"] = "no key"
    site.proposed["lb"]["refuses"] = "web1"
    code, rows, unchecked = site.preview()
    assert (code, [row[0] for row in rows], list(unchecked)) == (1, ["alone", "lb"], ["web2"])


def test_an_environment_that_the_folders_lack_is_named(site):
    site.fleet.host("trial", "staging").include("local")
    exported(site.proposed["web1"])["message"] = "b"
    notices = json.loads(site.run("--format=json").stdout)["notices"]
    assert len([each for each in notices if "staging" in each]) == 1


def test_a_receiver_that_the_folders_lack_is_not_checked(site):
    site.fleet.host("trial", "staging").collect([site.fleet.hosts[0].find("Notify", "web1")])
    exported(site.proposed["web1"])["message"] = "b"
    code, _, unchecked = site.preview()
    assert (code, list(unchecked)) == (3, ["trial"])


def test_a_stop_on_an_export_that_was_not_compiled_anew_is_not_blamed(site):
    """`web1` may well export something else with the proposed code."""
    site.proposed["lb"]["refuses"] = "web1"
    code, rows, unchecked = site.preview("--node=lb")
    assert (code, rows, list(unchecked)) == (3, [], ["lb"])
    assert site.preview("--node=lb", "--node=web?") == (1, [("lb", "stops", "")], {})


def test_the_worker_gets_few_variables(site, monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", "a-job-token")
    site.proposed["alone"] = "Syntax error"
    site.preview()
    assert "a-job-token" not in json.dumps(site.diary())


def test_without_puppet_it_says_what_to_install(site, monkeypatch):
    monkeypatch.setattr(sandbox, "_USUAL_RUBIES", ("/no/ruby", str(site.program("exit 1"))))
    for given in (None, site.folder / "ruby", site.folder / "none"):
        site.ruby = given
        result = site.run()
        assert (result.exit_code, "Install puppet-agent" in result.stderr) == (2, True)


def test_a_ruby_in_the_current_folder_is_found(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    site.ruby, site.proposed["alone"] = "./ruby", "Syntax error"
    assert site.preview() == (1, [("alone", "stops", "")], {})


@pytest.mark.parametrize(
    ("bubblewrap", "message"),
    [(None, "install bubblewrap"), ("echo no namespaces >&2; exit 1", "no namespaces")],
)
def test_without_a_sandbox_no_code_runs(site, monkeypatch, bubblewrap, message):
    programs = site.folder / "bin"
    programs.mkdir()
    if bubblewrap:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{bubblewrap}\n")
        (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    site.sandbox, site.proposed["alone"] = [], "Syntax error"
    result = site.run()
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert "--no-sandbox" in result.stderr
    assert not (site.folder / "diary").exists()


def test_a_puppet_that_does_not_start_is_quoted(site):
    site.program('[ "$1" = -e ] || { echo "invalid option: --odd" >&2; exit 1; }')
    site.proposed["alone"] = "Syntax error"
    result = site.run()
    assert (result.exit_code, "invalid option: --odd" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--setting=strict", "NAME=VALUE"),
        ("--setting=hiera_config=/no/hiera.yaml", "does not exist"),
        ("--enc=/no/classifier", "is not a program"),
        ("--as=production", "--as is for a checkout"),
        ("--jobs=0", "--jobs"),
    ],
)
def test_wrong_usage(site, option, message):
    result = site.run(option)
    assert (result.exit_code, message in result.stderr) == (2, True)
