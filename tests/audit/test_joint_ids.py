"""One cause is one finding, and each id that a release gave to a part of it keeps its meaning."""

import json
from dataclasses import replace

import pytest

from pdbaudit.audit.run import audit_fleet
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.files import SavedFile
from tests.support.catalog import FRAGMENT
from tests.support.machine import pdbaudit
from tests.support.reports import SILENT, headline

LATER = 20_000  # minutes
# As the release 22c0fc3 gave them: the target of a, and the Host exports of silent nodes.
TARGET_OF_A, STALE_HOSTS = "13fbe765bd0f", "8f7e4625e6e1"
LEAK = "--check", "cross-boundary", "--boundary", "hall"
STALE = "--check", "stale-export,stale-receiver"


def with_own_targets(fleet, names, folders=("/etc/cards",)):
    """Each host exports a fragment for a file of its own in each folder, into another hall."""
    fleet.hosts.clear()
    hub = fleet.host("hub", minute=60, facts={"hall": "south"})
    for name in names:
        host = fleet.host(f"{name}.example.com", facts={"hall": "north"})
        for line, folder in enumerate(folders, 1):
            path = f"{folder}/{host.certname}"
            hub.concat(path)
            hub.collect([host.export(FRAGMENT, path, line=line, target=path, content="x\n")])
    return fleet


def with_silent(fleet, silent):
    """The hosts a, b and c export two things to a hub, and swap keys."""
    fleet.hosts.clear()
    hosts = [fleet.host(name, minute=0 if name in silent else LATER) for name in "abc"]
    keys = [host.export("Sshkey", host.name) for host in hosts]
    hub = fleet.host("hub", minute=LATER + 1)
    for host in hosts:
        host.collect(keys)
        hub.collect([host.export("Host", host.name), host.export("Notify", host.name)], "hub")
    return fleet


def allowing(id_):
    return f'[[allow]]\nid = "{id_}"\nreason = "known"'


def test_a_target_for_each_host_is_one_finding_that_says_each_thing_once(fleet):
    (finding,) = with_own_targets(fleet, "abc").json("audit", *LEAK)["findings"]
    assert len(finding["rows"]) == 3
    assert finding["evidence"] == ["hall goes from north to south"]
    assert finding["target"] == ""
    assert fleet.alarms(*LEAK, policy=allowing(finding["id"])) == []
    assert with_own_targets(fleet, "cd").rows("audit", *LEAK)[0]["id"] == finding["id"]


def test_two_such_declarations_are_two_findings(fleet):
    with_own_targets(fleet, "abc", ["/etc/cards", "/etc/keys"])
    assert len(fleet.json("audit", *LEAK)["findings"]) == 2


def test_a_released_id_accepts_only_its_own_target(fleet):
    assert with_own_targets(fleet, "a").rows("audit", *LEAK)[0]["id"] == TARGET_OF_A
    alarms = with_own_targets(fleet, "abc").alarms(*LEAK, policy=allowing(TARGET_OF_A))
    assert [exporter[0] for _, _, exporter, _ in alarms] == ["b", "c"]


def test_a_report_follows_a_finding_as_targets_come_and_go(fleet, reports):
    def said(names):
        return headline(reports.run(with_own_targets(fleet, names).archive(), *LEAK))

    assert [said("a"), said("ab"), said("b")] == [(1, "1 new"), (1, "1 grown"), SILENT]


@pytest.mark.parametrize(
    ("before", "after", "verb"), [("ab", "a", "shrinks"), ("a", "ab", "grows")]
)
def test_a_diff_follows_it_too(fleet, before, after, verb):
    old = with_own_targets(fleet, before).archive().rename(fleet.folder / "old.tgz")
    new = with_own_targets(fleet, after).archive()
    assert f"1 finding {verb}." in pdbaudit("diff", old, new, "--boundary", "hall").stdout


@pytest.mark.parametrize("silent", ["a", "ab"])
def test_each_silent_node_is_one_finding(fleet, silent):
    findings = with_silent(fleet, silent).json("audit")["findings"]
    assert [finding["fix"].split()[-1] for finding in findings] == list(silent)
    assert ("stale-receiver", "", "", "a") in fleet.alarms()
    rest = fleet.json("audit", policy=allowing(findings[0]["id"]))["findings"]
    assert len(rest) == len(silent) - 1


def test_a_released_id_accepts_its_family_on_every_silent_node(fleet):
    rows = with_silent(fleet, "ab").rows("audit", policy=allowing(STALE_HOSTS))
    assert {row["type"] for row in rows} == {"Sshkey", "Notify", ""}


def test_a_second_silent_node_is_news(fleet, reports):
    def said(silent):
        return headline(reports.run(with_silent(fleet, silent).archive(), *STALE))

    assert [said("a"), said("ab"), said("b")] == [(1, "1 new"), (1, "1 new"), (0, "1 resolved")]


def test_the_copies_of_an_inactive_node_are_one_finding(fleet):
    catalogs = SavedFile(with_silent(fleet, "").archive()).read(Needs(everything=True))
    nodes = [replace(node, active=node.name != "a") for node in catalogs.nodes]
    whole = build_fleet(replace(catalogs, nodes=nodes))
    (finding,) = audit_fleet(NextRun.of(whole), Policy()).findings
    assert (finding.check, len(finding.occurrences)) == ("ghost-copy", 3)


def as_released(reports):
    """Rewrite the state as version 2 had it, with an entry for each id that is now joined."""
    state, entries = reports.state(), {}
    for finding in state["findings"]:
        del finding["joint_name"]
        for place in finding["places"]:
            id_, _, suffix = place.partition("-")
            entries[id_] = finding | {"id": id_, "places": [suffix], "unwanted_flows": 0}
    state = {**state, "version": 2, "findings": list(entries.values()), "families": []}
    del state["sharing"]
    (reports.folder / "state.json").write_text(json.dumps(state))


@pytest.mark.parametrize("is_accepted", [False, True])
@pytest.mark.parametrize(
    ("build", "args", "id_"),
    [(with_own_targets, LEAK, TARGET_OF_A), (with_silent, STALE, STALE_HOSTS)],
)
def test_an_upgrade_is_no_news(fleet, reports, build, args, id_, is_accepted):
    archive = build(fleet, "ab").archive()
    reports.run(archive, *args)
    as_released(reports)
    policy = reports.policy(allowing(id_)) if is_accepted else ()
    assert [headline(reports.run(archive, *args, *policy)) for _ in range(2)] == [SILENT] * 2
