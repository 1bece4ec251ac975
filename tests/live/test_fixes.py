"""A proposed fix, as `pdbaudit fix` prints it, applied and recompiled by real Puppet."""

import json
import shutil

import pytest

from tests.support.patching import apply_patch
from tests.support.site_case import SITES, SiteCase

pytestmark = pytest.mark.live


class Deployment:
    """A copy of a site, with its catalogs in the lab."""

    def __init__(self, lab, name, folder):
        self.lab, self.case = lab, SiteCase(name, lab.connection_args)
        self.site = shutil.copytree(SITES / name / "site", folder / "site")
        self.record = self.case.record
        lab.load(SITES / name / "puppetdb.tgz")

    def run(self, *args):
        code = "--manifests", str(self.site), "--manifests", str(self.lab.modules)
        return self.case.run(*args, *code)

    def leaks(self, *args):
        return {each["check"]: each for each in self.findings(*args)}

    def findings(self, *args):
        outcome = self.run("leaks", *args, "--format", "json")
        assert outcome.exit_code in (0, 1), outcome.stderr
        return json.loads(outcome.stdout)["findings"]

    def collected(self):
        """What the compiler took, the nodes' own exports included."""
        return {
            (copy["resource"], copy["exporter"], node)
            for node, known in self.record.items()
            for copy in known["collected"]
        }

    def fix(self, *args):
        outcome = self.run("fix", *args)
        assert outcome.exit_code == 0, outcome.stderr
        apply_patch(outcome.stdout.encode(), self.site)

    def verify(self, *args):
        modules = f"basemodulepath=$codedir/modules:{self.lab.modules}"
        return self.run(
            "fix", "--verify", "--ruby", str(self.lab.ruby), "--setting", modules, *args
        )

    def compile(self, passes=2, only=None):
        self.record = self.record | self.lab.compile(self.site, passes, only)
        assert not [known["error"] for known in self.record.values() if "error" in known]

    def listed_by(self, pql):
        outcome = self.case.run("query", pql, "--format", "json")
        return {row["certname"] for row in json.loads(outcome.stdout)}


def flows_of(finding):
    return {(f"{r['type']}[{r['title']}]", r["exporter"], r["receiver"]) for r in finding["rows"]}


def between_nodes(collected):
    return {flow for flow in collected if flow[1] != flow[2]}


def test_daemon_leak_ends_and_each_host_keeps_its_own(lab, tmp_path):
    deployment = Deployment(lab, "daemon-leak", tmp_path)
    before, finding = between_nodes(deployment.collected()), deployment.leaks()["host-local"]
    arguments = "--make-local", "daemon::conf::b", "--diff", "--format", "json"
    diffs = json.loads(deployment.case.run("simulate", *arguments).stdout)["diffs"]

    deployment.fix(finding["id"])
    deployment.compile()

    after, effect = between_nodes(deployment.collected()), finding["remedy"]["effect"]
    assert deployment.leaks() == {}
    assert after == before - flows_of(finding)
    assert (effect["flows_ended"], effect["flows_kept"]) == (len(before - after), len(after))
    assert {node for each in diffs for node in each["nodes"]} == set(deployment.record)
    for node, known in deployment.record.items():
        text, host = known["files"]["/etc/daemon/config"], node.partition(".")[0]
        own = int(host != "only-a")
        assert (text.count("[B]"), text.count(f", host {host}\n"), text.count("[A/")) == (
            own,
            own,
            4,
        )


def test_the_rings_part_and_keep_their_peers(lab, tmp_path):
    deployment = Deployment(lab, "clusters", tmp_path)
    before, finding = deployment.collected(), deployment.leaks()["ignored-tag"]
    assert finding["remedy"]["kind"] == "narrow"

    deployment.fix(finding["id"])
    deployment.compile(passes=1)

    assert "ignored-tag" not in deployment.leaks()
    assert deployment.collected() == before - flows_of(finding)
    assert deployment.record["east1.example.com"]["files"]["/etc/ring/peers"] == (
        "peer east1.example.com:7000\npeer east2.example.com:7000\n"
    )


def test_tagging_first_never_empties_the_pool(lab, tmp_path):
    deployment = Deployment(lab, "demo", tmp_path)
    before, finding = deployment.collected(), deployment.leaks()["cross-environment"]
    remedy = finding["remedy"]
    waiting = deployment.listed_by(remedy["wait_for"])
    (balancer,) = {row["receiver"] for row in finding["rows"]}
    assert (remedy["kind"], len(waiting)) == ("tag-then-narrow", 4)

    deployment.fix(finding["id"], "--step", "1")
    deployment.compile(1, [balancer, min(waiting)])
    assert deployment.listed_by(remedy["wait_for"]) == waiting - {min(waiting)}
    deployment.compile(1, sorted(waiting))
    assert deployment.listed_by(remedy["wait_for"]) == set()
    assert deployment.collected() == before

    deployment.fix(finding["id"], "--step", "3")
    deployment.compile(1, [balancer])
    assert "cross-environment" not in deployment.leaks()
    assert deployment.collected() == before - flows_of(finding)


def test_one_fix_ends_the_leak_of_five_declarations(lab, tmp_path):
    deployment = Deployment(lab, "five-keys", tmp_path)
    boundary = "--boundary", "environment"
    before, finding = deployment.collected(), deployment.leaks(*boundary)["cross-environment"]

    for step in "13":
        deployment.fix(*boundary, "--step", step)
        deployment.compile(passes=1)

    assert deployment.leaks() == {}
    assert deployment.collected() == before - flows_of(finding)


@pytest.mark.thorough
def test_a_fact_that_is_no_valid_tag_is_made_into_one(lab, tmp_path):
    deployment = Deployment(lab, "clusters", tmp_path)
    manifest = deployment.site / "modules/ring/manifests/init.pp"
    manifest.write_text(manifest.read_text().replace("['ring.peers', $cluster]", "'ring.peers'"))
    deployment.compile()
    boundary = "--boundary", "hostgroup"
    before, finding = deployment.collected(), deployment.leaks(*boundary)["cross-boundary"]

    for step in "13":
        deployment.fix(finding["id"], *boundary, "--step", step)
        deployment.compile(passes=1)

    assert "cross-boundary" not in deployment.leaks(*boundary)
    assert deployment.collected() == before - flows_of(finding)


@pytest.mark.parametrize(
    ("site", "args", "proven"),
    [
        ("proof-traps", (), {"agent", "keys", "mirror", "pool", "quota", "relay"}),
        ("proof-traps-split", ("--boundary", "location.dc"), {"sync", "vault"}),
        ("proof-variants", (), {"arrowed", "defaulted", "listed", "maybe", "shadowed"}),
    ],
)
@pytest.mark.thorough
def test_whatever_is_proven_among_the_traps_holds(lab, tmp_path, site, args, proven):
    deployment = Deployment(lab, site, tmp_path)
    before, texts, chosen = deployment.collected(), deployment.record, {}
    for finding in deployment.findings(*args):
        if finding["remedy"]["proven"]:
            chosen.setdefault(finding["declared_in"], finding)
    assert set(chosen) == proven

    steps = "13" if any(each["remedy"]["wait_for"] for each in chosen.values()) else "1"
    for patch in [deployment.run("fix", *args, "--step", step).stdout for step in steps]:
        apply_patch(patch.encode(), deployment.site)
        deployment.compile(passes=1)

    assert deployment.collected() == before.difference(*map(flows_of, chosen.values()))
    assert proven.isdisjoint(each["declared_in"] for each in deployment.findings(*args))
    for node, known in deployment.record.items():
        assert known["files"].keys() == texts[node]["files"].keys()
        if "agent" in proven:
            own = f"[identity]\nname = {node.partition('.')[0]}\n"
            assert known["files"]["/etc/agent/agent.ini"] == own


@pytest.mark.parametrize("name", ["chained", "inner", "realized", "spelt"])
def test_a_node_stops_where_simulate_says(lab, tmp_path, name):
    deployment = Deployment(lab, "proof-variants", tmp_path)
    manifest = deployment.site / f"modules/{name}/manifests/init.pp"
    lines = manifest.read_text().splitlines(keepends=True)
    (at,) = (number for number, line in enumerate(lines) if "<<|" in line)
    change = "--remove", f"{name}/manifests/init.pp:{at + 1}", "--manifests", str(deployment.site)
    outcome = deployment.case.run("simulate", *change, "--format", "json")
    rows = json.loads(outcome.stdout)["rows"]

    manifest.write_text("".join(lines[:at] + lines[at + 1 :]))
    record = lab.compile(deployment.site, 1, None)

    assert outcome.exit_code == 1
    stopped = {node for node, known in record.items() if "error" in known}
    assert stopped == {row["node"] for row in rows if row["change"] == "stops"} != set()


@pytest.mark.thorough
def test_verify_compiles_and_patches_the_modules_of_every_folder(lab, tmp_path):
    deployment = Deployment(lab, "demo", tmp_path)
    more = tmp_path / "more"
    shutil.move(deployment.site / "modules/daemon", more / "daemon")
    code = "--manifests", deployment.site, "--manifests", more, "--manifests", lab.modules

    outcome = deployment.case.run("fix", *map(str, code), "--verify", "--ruby", str(lab.ruby))

    assert outcome.exit_code == 0, outcome.stderr
    assert "+++ b/more/daemon/manifests/conf/b.pp" in outcome.stdout
    assert "Verified after step 3" in outcome.stderr


def test_a_server_is_asked_who_runs_a_class_that_is_missing(lab, tmp_path):
    """Only the balancer loses a flow of the pool, and it does not run the daemon's classes."""
    deployment = Deployment(lab, "demo", tmp_path)
    (deployment.site / "modules/daemon/manifests/conf/a.pp").unlink()

    found = deployment.leaks()

    assert "runs daemon::conf::a, which" in found["host-local"]["remedy"]["not_proven_because"]
    assert found["cross-environment"]["remedy"]["proven"]


def test_verify_prints_the_patch_that_puppet_bears_out(lab, tmp_path):
    deployment = Deployment(lab, "demo", tmp_path)
    before = {path: path.read_bytes() for path in deployment.site.rglob("*.pp")}

    outcome = deployment.verify()

    assert (outcome.exit_code, outcome.stdout) == (0, deployment.run("fix").stdout), outcome.stderr
    assert "Verified after step 1" in outcome.stderr
    assert "Verified after step 3" in outcome.stderr
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("template", "exit_code", "said"),
    [
        (
            "raise 'no local fragment' if scope.catalog.resources.any? { |r| LOCAL }",
            1,
            "compiling (",
        ),
        ("raise 'not even today'", 3, "not checked"),
    ],
)
def test_verify_prints_no_patch_otherwise(lab, tmp_path, template, exit_code, said):
    """Ruby in a template is beyond the proof."""
    deployment = Deployment(lab, "daemon-leak", tmp_path)
    (manifest,) = deployment.site.rglob("daemon/manifests/conf/b.pp")
    local = "r.type == 'Concat::Fragment' && r.file =~ /b.pp/ && !r.exported"
    code = f'$x = inline_template("<% {template.replace("LOCAL", local)} %>")'
    manifest.write_text(f"{manifest.read_text().rstrip().removesuffix('}')}  {code}\n}}\n")
    assert deployment.run("fix").exit_code == 0

    outcome = deployment.verify()

    assert (outcome.exit_code, outcome.stdout) == (exit_code, "")
    assert said in outcome.stderr
