"""Which findings are shown first and in full, and how what was not checked is worded."""

import re

import pytest


def crossings_and_an_empty_pool(fleet, crossings):
    """Make many crossings, one secret and one collector that takes nothing."""
    trial, live = fleet.host("trial", "staging"), fleet.host("live")
    for number in range(crossings):
        live.collect([trial.export("Ssh_authorized_key", f"k{number}", f"keys{number}")], "logins")
    live.collect([fleet.host("app").export("User", "app", "accounts", password="hunter2")])
    fleet.host("web").export("Host", "web", "web", tag="pool_a")
    fleet.host("lb").include("balancer")
    fleet.manifest("balancer", "class balancer { Host <<| tag == 'pool_aa' |>> }")


def test_an_empty_pool_comes_before_a_crossing(fleet):
    crossings_and_an_empty_pool(fleet, 1)
    checks = re.findall(r"(?m)^warning  (\S+)", fleet.run("audit").stdout)
    assert checks == ["empty-collector", "exposed-secret", "cross-environment"]


@pytest.mark.parametrize("output", ["table", "markdown", "nagios", "mail"])
def test_many_findings_of_one_check_do_not_hide_a_later_check(fleet, output):
    sender, receiver = fleet.host("sender"), fleet.host("receiver")
    for number in range(60):
        receiver.collect([sender.export("User", f"u{number}", f"c{number}", password="hunter2")])
    receiver.collect([fleet.host("trial", "staging").export("Ssh_authorized_key", "k", "keys")])
    mail = "report", "--dir", fleet.folder / "reports"
    text = fleet.run(*(mail if output == "mail" else ("audit", "--format", output))).stdout
    assert "cross-environment" in text
    if output != "nagios":
        assert "environment goes from staging" in text
    if output == "markdown":
        assert "- **warning, cross-environment:**" in text


def test_much_info_is_only_listed_until_its_check_is_named(fleet):
    trial, live = fleet.host("trial", "staging"), fleet.host("live")
    for number in range(8):
        live.collect([trial.export("Sshkey", f"k{number}", f"keys{number}")])
    ids = [finding["id"] for finding in fleet.json("audit")["findings"]]
    listed = fleet.run("audit", "--info").stdout
    assert len(ids) == 8 and all(id_ in listed for id_ in ids)
    assert "evidence" not in listed and "`--check cross-environment`" in listed
    assert fleet.run("audit", "--check", "cross-environment").stdout.count("evidence") == 8


def test_what_was_not_checked_is_told_as_the_fault_that_could_have_been_missed(fleet):
    fleet.host("b").collect([fleet.host("a").export("Host", "a")])
    fleet.host("new").compiled = None
    text = " ".join(fleet.run("audit").stdout.split())
    assert "Could have missed faults on 1 node (new): PuppetDB holds no catalog for them." in text
    assert "whether a virtual collector applies a node's own export on that node" in text


@pytest.mark.parametrize("output", ["table", "csv", "json", "nagios"])
def test_a_finding_does_not_hide_that_another_check_could_judge_nothing(fleet, output):
    fleet.sharing(["[B]\nloc = north\n", "[B]\nloc = south\n"], path="/etc/app.ini")
    result = fleet.run("leaks", "--check", "host-local,cross-boundary", "--format", output)
    assert result.exit_code in (1, 2)
    assert "cross-boundary could judge nothing" in result.output
