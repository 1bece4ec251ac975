"""`preview --base`, and the shell steps of the jobs in examples/, with a stand-in for Ruby."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.changes.preview.test_command import Site, exported
from tests.output.test_pull_requests import places, valid_run
from tests.support.machine import pdbaudit
from tests.support.repository import Repository, needs_git, put_on_path

pytestmark = needs_git
ROOT = Path(__file__).parents[3]


class Project(Site):
    """The site in git. The stand-in compiles plan.json, so edits elsewhere change no catalog."""

    def __init__(self, fleet, code_folder=""):
        super().__init__(fleet)
        self.code_folder = code_folder
        files = {
            "hiera.yaml": "version: 5",
            "manifests/site.pp": self.code["old"],
            "modules/sender/manifests/init.pp": "class sender { @@notify { $name: } }\n",
            "data/common.yaml": "a: 1\nntp::server: a\nb: 2\nsender::enable: true\n",
        }
        files = {code_folder + name: text for name, text in files.items()}
        self.repository = Repository(self.folder / "control", files | self.plan(self.deployed))
        self.puppet = "--ruby", self.ruby, "--no-sandbox", f"--setting=diary={self.folder}/diary"

    def plan(self, plans):
        return {f"{self.code_folder}plan.json": json.dumps(plans, indent=1)}

    def lose_web1(self):
        del self.proposed["web1"]["resources"][-1], self.proposed["web1"]["edges"][-1]
        return self.plan(self.proposed)

    def run(self, *options):
        return pdbaudit("preview", "--from", self.fleet.archive(), *self.puppet, *options)


@pytest.mark.parametrize("folder", ["", "puppet/"])
def test_a_change_to_data_is_annotated_on_its_own_line(fleet, monkeypatch, folder):
    project = Project(fleet, folder)
    data = "a: 1\nntp::server: b\nb: 2\nsender::enable: false\n"
    edits = {f"{folder}data/common.yaml": data, "README.md": "The sender's Notify is lost on lb."}
    project.repository.write(project.lose_web1() | edits)
    # The plan stands for what Puppet makes of the data, and is no line of the diff.
    monkeypatch.setattr("pdbaudit.output.sarif._CODE_OR_DATA", (".yaml",))
    monkeypatch.chdir(project.repository.folder / folder / "data")
    log = fleet.folder / "log.sarif"
    answer = project.preview("--base=production", "--as=production", f"--also=sarif={log}")
    assert answer == (0, [("lb", "loses", "web1")], {})
    (result,) = valid_run(log.read_text())["results"]
    export = f"{folder}modules/sender/manifests/init.pp", 1
    assert places(result)[:2] == [(f"{folder}data/common.yaml", 4), export]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--base=production"], "--as production"),
        (["--base=production", "--manifests=."], "not both"),
        (["--proposed=."], "Give --base REF"),
        (["--base=production", "--as=production", "--also=csv=data/common.yaml"], "code or data"),
    ],
)
def test_wrong_usage(fleet, monkeypatch, options, message):
    project = Project(fleet)
    project.repository.write(project.lose_web1())
    monkeypatch.chdir(project.repository.folder)
    result = project.run(*options)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (fleet.folder / "diary").exists()


@pytest.fixture
def project(fleet, monkeypatch):
    """The branch loses web1's export. Someone else's change to web2's is merged and deployed."""
    made = Project(fleet)
    made.repository.commit(made.lose_web1())
    made.repository.git("switch", "production")
    exported(made.deployed["web2"])["message"] = "theirs"
    for host in (fleet.hosts[1], fleet.hosts[-1]):
        host.find("Notify", "web2")["parameters"]["message"] = "theirs"
    made.repository.commit(made.plan(made.deployed))
    puppet = " ".join(map(str, made.puppet))
    post = f"cp pdbaudit.md {fleet.folder}/posted"
    command = f'PYTHONPATH={ROOT} exec {sys.executable} -m pdbaudit "$@" {puppet}'
    put_on_path(monkeypatch, fleet.folder / "bin", pdbaudit=command, r10k="", gh=post, curl=post)
    return made


def run_job(project, clone, steps, variables):
    """Return each step's exit code, and the comment that was posted."""
    variables = os.environ | variables | {"SNAPSHOT": str(project.fleet.archive())}
    codes = []
    for step in steps:
        shell = subprocess.run(["bash", "-ec", step], cwd=clone.folder, env=variables)
        codes.append(shell.returncode)
    return codes, (project.folder / "posted").read_text()


def example(name):
    return yaml.safe_load((ROOT / "examples" / name).read_text())


def run_gitlab_job(project):
    job = example("gitlab-ci.yml")["pdbaudit"]
    assert job["variables"]["GIT_DEPTH"] == "0"
    clone = project.repository.clone(project.folder / "job", "--single-branch", "--branch=topic")
    clone.git("switch", "--detach")
    steps = "\n".join(job["script"]), "\n".join(job["after_script"])
    return run_job(project, clone, steps, {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "production"})


def test_the_gitlab_job_is_not_blamed_for_other_peoples_merges(project):
    codes, comment = run_gitlab_job(project)
    assert codes == [1, 0]
    assert "1 flow lost" in comment
    assert "web2" not in comment
    assert "INCOMPLETE" not in comment


def test_a_job_that_cannot_run_says_so(project):
    project.repository.commit({"plan.json": "a conflict"})
    codes, comment = run_gitlab_job(project)
    assert (codes, "could not run" in comment) == ([1, 0], True)


def test_the_github_job_comments_and_annotates(project):
    checkout, *steps, upload = example("github-actions.yml")["jobs"]["preview"]["steps"]
    assert checkout["with"]["fetch-depth"] == 0
    clone = project.repository.clone(project.folder / "job")
    clone.git("switch", "--detach")
    clone.git("merge", "--no-edit", "origin/topic")
    steps = [step["run"] for step in steps]
    codes, comment = run_job(project, clone, steps, {"GITHUB_BASE_REF": "production"})
    assert (codes, "1 flow lost" in comment) == ([1, 0], True)
    (result,) = valid_run((clone.folder / upload["with"]["sarif_file"]).read_text())["results"]
    assert places(result)[0][0] == "plan.json"
