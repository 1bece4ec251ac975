"""No command exits 0 when it could not see, and none exits 3 when it could."""

import json

import pytest

from pdbaudit import api
from tests.support.machine import pdbaudit

COLLECTOR = "class taker { Host <<| tag == 'hosts' |>> }\n"
SENDER = "class sender { @@host { $facts['hostname']: tag => 'hosts' } }\n"


@pytest.fixture
def pair(fleet):
    """Two hosts share their entries, as is meant."""
    hosts = [fleet.host("a", facts={"rack": "r1"}), fleet.host("b", facts={"rack": "r1"})]
    exports = [host.export("Host", host.name, tag="hosts") for host in hosts]
    for host in hosts:
        host.collect(exports)
        host.concat("/etc/f")
    return fleet


@pytest.fixture
def cut_off(pair):
    """The same two hosts, in an archive that ends before their facts."""
    for host in pair.hosts:
        host.facts = None
    return pair


@pytest.fixture
def with_code(pair):
    pair.manifest("taker", COLLECTOR)
    pair.manifest("sender", SENDER)
    return pair


@pytest.mark.parametrize(
    "command",
    [
        ["audit", "--fail-on", "error"],
        ["leaks", "--fail-on", "never", "--format", "json"],
        ["exports"],
        ["flows", "--format", "csv"],
        ["blame", "a", "/etc/f"],
        ["simulate", "--add", "Host <<| |>>"],
        ["policy", "init", "-"],
    ],
)
def test_a_cut_off_archive(cut_off, command):
    result = cut_off.run(*command)
    assert result.exit_code == 3
    assert "the archive ends before its facts" in result.stderr


def test_findings_in_a_cut_off_archive_stand_but_their_absence_does_not(cut_off):
    cut_off.hosts[1].environment = "staging"
    assert cut_off.run("leaks").exit_code == 1
    assert cut_off.run("leaks", "--fail-on", "never").exit_code == 3
    nagios = cut_off.run("leaks", "--fail-on", "never", "--format", "nagios")
    assert (nagios.exit_code, nagios.stdout.split()[1]) == (3, "UNKNOWN")
    reports = [cut_off.run("report", "--dir", cut_off.folder / "reports") for _ in range(2)]
    assert [report.exit_code for report in reports] == [1, 3]


def test_a_cut_off_archive_does_not_replace_a_snapshot(cut_off):
    saved = cut_off.folder / "fleet.snapshot"
    saved.write_text("yesterday's")
    assert cut_off.run("snapshot", saved).exit_code == 3
    assert saved.read_text() == "yesterday's"


@pytest.mark.parametrize(("name", "exit_code"), [("cGcdYfQyvm", 3), ("main", 0)])
def test_an_anonymized_archive(pair, name, exit_code):
    for host in pair.hosts:
        host.find("Stage", "main")["parameters"].update(name=name, alias=["main"])
    result = pair.run("leaks")
    assert (result.exit_code, "is anonymized" in result.stderr) == (exit_code, exit_code == 3)


@pytest.mark.parametrize(
    ("check", "why"),
    [
        ("empty-collector", "no --manifests"),
        ("cross-boundary", "no --boundary"),
        ("wrong-role", "no --policy has a [[restrict]]"),
        ("wrong-source", "no --policy has a [[restrict]]"),
        ("missing-flow", "no --policy has a [[require]]"),
    ],
)
def test_a_named_check_without_its_input(pair, check, why):
    result = pair.run("audit", "--check", check, "--check", "host-local")
    assert result.exit_code == 3
    assert f"{check} could judge nothing, since {why}" in result.stderr
    assert pair.run("audit", "--skip", "host-local").exit_code == 0
    with pytest.raises(api.CannotAuditError):
        api.run_audit(api.SavedFile(pair.archive()), checks=[check])


def test_a_named_check_with_another_sites_manifests(pair):
    pair.manifest("other", "class other { User <<| |>> }")
    assert pair.run("audit", "--check", "empty-collector").exit_code == 3
    assert pair.run("audit").exit_code == 0


def test_a_named_check_whose_every_flow_is_unchecked(fleet):
    for host in fleet.sharing(["", ""]):
        for resource in host.resources:
            if resource["type"] == "Concat::Fragment" and resource["title"] != "head":
                resource["parameters"] = {"target": "/etc/app.conf", "source": "puppet:///x"}
    assert fleet.run("leaks", "--check", "host-local").exit_code == 3
    assert fleet.run("leaks").exit_code == 0


def test_a_boundary_needs_its_fact_at_both_ends_of_one_flow(pair):
    assert pair.run("leaks", "--boundary", "rack").exit_code == 0
    del pair.hosts[0].facts["rack"]
    assert pair.run("leaks", "--boundary", "rack").exit_code == 3
    assert pair.run("leaks", policy='boundaries = ["rack"]').exit_code == 3
    third = pair.host("c", facts={"rack": "r1"})
    third.collect([pair.hosts[1].find("Host", "b")])
    assert pair.run("leaks", "--boundary", "rack").exit_code == 0


@pytest.mark.parametrize(
    ("name", "environment", "command", "exit_code"),
    [
        ("taker", "production", ["audit"], 3),
        ("taker", "production", ["audit", "--check", "empty-collector"], 3),
        ("taker", "production", ["simulate", "--add", "Host <<| |>>"], 3),
        ("taker", "production", ["leaks"], 0),
        ("taker", "unused_branch", ["audit"], 0),
        ("taker::unused", "production", ["audit", "--check", "empty-collector"], 0),
    ],
)
def test_an_unreadable_manifest(with_code, name, environment, command, exit_code):
    with_code.manifest(name, "class taker { Host <<| 'never closed", environment)
    assert with_code.run(*command).exit_code == exit_code


def gate(*folders):
    """Run `collectors --fail-on broad`, as a CI job would, on these folders."""
    options = [word for folder in folders for word in ("--manifests", folder)]
    return pdbaudit("collectors", "--fail-on", "broad", *options)


@pytest.mark.parametrize(
    ("link", "exit_code"),
    [
        ("modules/gone", 3),
        ("modules/taker/manifests/gone", 3),
        ("site-modules", 3),
        ("modules/taker/README.md", 0),
        ("modules/taker/files", 0),
    ],
)
def test_the_gate_and_a_broken_link(with_code, link, exit_code):
    code = with_code.code()
    (code / "environments/production" / link).symlink_to(code / "nowhere")
    assert gate(code).exit_code == exit_code


@pytest.mark.parametrize(
    ("text", "exit_code"),
    [
        ("# Takes all.\rclass wide {\rHost <<| |>>\r}\r", 3),
        ("class wide {\rHost <<| |>>\r}\r", 1),
        ("# Takes all.\r\nclass wide {\r\nHost <<| |>>\r\n}\r\n", 1),
    ],
)
def test_the_gate_and_line_endings(with_code, text, exit_code):
    with_code.manifest("wide", text)
    assert gate(with_code.code()).exit_code == exit_code


def test_the_gate_and_a_puppetfiles_modules(with_code, tmp_path):
    with_code.main_manifest("include taker")
    repository = with_code.code() / "environments/production"
    (repository / "Puppetfile").write_text("mod 'acme/tools'\nmod 'acme/only_ruby'\n")
    result = gate(repository)
    assert (result.exit_code, "only_ruby" in result.stderr) == (3, True)
    assert pdbaudit("collectors", "--manifests", repository).exit_code == 0
    assert gate(repository / "modules").exit_code == 0

    apart = tmp_path / "vendor"
    (apart / "only_ruby/lib").mkdir(parents=True)
    (apart / "tools/manifests").mkdir(parents=True)
    (apart / "tools/manifests/init.pp").write_text("class tools {}")
    assert gate(repository, apart).exit_code == 0


def test_a_copy_that_cannot_be_traced_says_so(fleet):
    exports = [fleet.host(name).export("Notify", "leader") for name in "ab"]
    fleet.host("r").collect(exports[:1])
    (row,) = fleet.rows("flows")
    assert (row["exporter"], row["provenance"]) == ("", "undecided between a, b")
    assert "cannot be told from another's" in " ".join(fleet.run("leaks").stdout.split())


def test_missing_edges_and_facts_are_listed_as_not_checked(fleet):
    fleet.sharing(["[B]\nloc = 1\n", "[B]\nloc = 2\n"])[0].facts = None
    for host in fleet.hosts:
        host.edges = []
    report = json.loads(fleet.run("leaks", "--format", "json").stdout)
    assert [finding["check"] for finding in report["findings"]] == ["host-local"]
    facts, edges = report["not_checked"]
    assert (facts["nodes"], "no facts" in facts["reason"]) == (["n1"], True)
    assert "no edges" in edges["reason"]


REQUIRE = '[[require]]\ntag = "job"\nto_facts = {{ role = "{}" }}'


def add_director_without_its_job(fleet):
    """Add a director that leaves a job uncollected, and will also stop on a duplicate key."""
    client = fleet.host("client")
    client.export("Notify", "job", tag="job")
    key = client.export("Sshkey", "key", inside="keys", tag="keys")
    fleet.host("director", facts={"role": "director"}).collect([key])
    fleet.host("clone").export("Sshkey", "key", inside="keys", tag="keys", key="other")


@pytest.mark.parametrize(
    ("options", "check"),
    [
        ((), "duplicate-export"),
        (("--check", "missing-flow"), "missing-flow"),
        (("--type", "Notify"), "missing-flow"),
    ],
)
def test_a_cause_that_is_not_shown_hides_nothing(fleet, options, check):
    add_director_without_its_job(fleet)
    alarms = fleet.alarms(*options, policy=REQUIRE.format("director"))
    assert {name for name, *_ in alarms} == {check}


def test_a_requirement_that_fits_no_node_is_not_met(fleet):
    add_director_without_its_job(fleet)
    policy = REQUIRE.format("vault")
    assert fleet.run("audit", "--check", "missing-flow", policy=policy).exit_code == 3
    assert "no node has role = vault" in fleet.run("audit", policy=policy).stdout


@pytest.mark.parametrize(("module", "exit_code"), [("taker", 3), ("unused", 0)])
def test_the_collectors_of_an_uninstalled_module_are_not_checked(fleet, module, exit_code):
    fleet.manifest("sender", "class sender { @@notify { 'a': } }")
    fleet.host("r").collect([fleet.host("a").export("Notify", "a")])
    puppetfile = fleet.code() / "environments/production/Puppetfile"
    puppetfile.write_text(f"mod 'example-{module}', '1.0.0'\n")
    assert fleet.run("audit", "--check", "broad-collector").exit_code == exit_code
    assert fleet.run("audit").exit_code == 0
