"""An audit that could not see never looks clean."""

import json

import pytest

from tests.support.machine import pdbaudit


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


@pytest.mark.parametrize(
    ("args", "suggestion"),
    [
        (["--tag", "deamon.conf"], "daemon.conf"),
        (["--tag", "daemon.conf", "--tag", "shoop"], "shop"),
        (["--type", "sshkeys"], "Sshkey"),
        (["--target", "/etc/daemon/conf"], "/etc/daemon/config"),
        (["--node", "only_a"], "only-a"),
        (["--environment", "stagin"], "staging"),
        (["--boundary", "hostgruop"], "hostgroup"),
        (["--boundary", "os.familly"], "os.family"),
        (["--local", "daemon::cnof::b"], "daemon::conf::b"),
    ],
)
def test_a_typo_exits_3_with_the_nearest_name(args, suggestion):
    result = pdbaudit("leaks", "--demo", *args)
    assert (result.exit_code, result.stdout) == (3, "")
    assert f"Did you mean '{suggestion}'?" in result.stderr
