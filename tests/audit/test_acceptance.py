"""A finding keeps its id while its cause lasts, and [[allow]] accepts just what it names."""

import pytest

from tests.support.machine import pdbaudit
from tests.support.reports import SILENT, headline

# An id and two suffixes, as the release ae09e6b gave them.
PLAIN, SUFFIX_OF_Y, SUFFIX_OF_KEYS = "e2ce6a10501f", "a1fc", "a819"


def test_an_id_survives_moved_lines_and_added_hosts(fleet):
    fleet.sharing(["[B]\nloc = 1\n", "[B]\nloc = 2\n"])
    before = {row["id"] for row in fleet.rows("leaks")}
    fleet.hosts.clear()
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(3)], line=40)
    assert {row["id"] for row in fleet.rows("leaks")} == before


def leaking(fleet, titles, lines=None):
    """One class exports each title from a line of its own, into another environment."""
    fleet.hosts.clear()
    sender, receiver = fleet.host("a", "staging"), fleet.host("b")
    trial = fleet.host("c", "staging")
    trial.collect([fleet.host("d", "staging").export("Notify", "at home", inside="other")])
    for line, title in zip(lines or range(1, 9), titles, strict=False):
        receiver.collect([sender.export("Notify", title, line=line)])
    return fleet


def allowing(id_):
    return f'[[allow]]\nid = "{id_}"\nreason = "known"'


def open_titles(fleet, id_):
    """Return the titles that are still reported once the id is accepted."""
    return [title for _, title, _, _ in fleet.alarms(policy=allowing(id_))]


def test_a_second_declaration_in_the_class_joins_the_finding_under_the_same_id(fleet):
    (alone,) = leaking(fleet, ["x"]).json("leaks")["findings"]
    (joined,) = leaking(fleet, ["x", "y"]).json("leaks")["findings"]
    assert joined["id"] == alone["id"] == PLAIN
    assert [place["location"]["line"] for place in joined["places"]] == [1, 2]
    assert [row["title"] for row in joined["rows"]] == ["x", "y"]
    assert open_titles(fleet, PLAIN) == []


def test_the_same_declaration_in_another_class_is_another_finding(fleet):
    sender, receiver = fleet.host("a", "staging"), fleet.host("b")
    receiver.collect([sender.export("Notify", name, inside=name) for name in ("one", "two")])
    assert len({row["id"] for row in fleet.rows("leaks")}) == 2


def test_each_place_keeps_its_own_evidence(fleet):
    sender = fleet.host("a")
    sender.export("Notify", "x", line=1, message="password = hunter2")
    sender.export("Notify", "y", line=2, token="abc123def")
    (finding,) = fleet.json("audit", "--check", "exposed-secret")["findings"]
    assert finding["evidence"] == [
        "at sender/manifests/init.pp:1: Notify[x] from a holds a password in its parameter message",
        "no other node takes them, but any client of PuppetDB can read them",
        "at sender/manifests/init.pp:2: Notify[y] from a holds a token in its parameter token",
    ]


def test_a_place_that_is_only_info_does_not_become_an_alarm(fleet):
    sender, receiver = fleet.host("a"), fleet.host("b")
    receiver.collect([sender.export("Notify", "taken", line=1)])
    sender.export("Notify", "left", line=1)
    sender.export("Notify", "unread", line=2)
    rows = fleet.rows("audit")
    assert len({row["id"] for row in rows}) == 1
    assert [(row["title"], row["severity"]) for row in rows] == [
        ("left", "warning"),
        ("unread", "info"),
    ]
    assert "unread" not in fleet.run("audit").stdout
    assert "unread" in fleet.run("audit", "--info").stdout


def test_a_row_that_two_rules_find_is_listed_once(fleet):
    fleet.host("b").collect([fleet.host("a").export("Notify", "x", tag="t")])
    rule = '[[restrict]]\n{}\nto_class = "sender"\n'
    policy = rule.format('type = "Notify"') + rule.format('tag = "t"')
    assert fleet.alarms(policy=policy) == [("wrong-role", "x", "a", "b")]


def test_a_suffix_accepts_its_own_place_whichever_others_there_are(fleet):
    assert open_titles(leaking(fleet, ["x", "y"]), f"{PLAIN}-{SUFFIX_OF_Y}") == ["x"]
    assert open_titles(leaking(fleet, ["y"], lines=[7]), f"{PLAIN}-{SUFFIX_OF_Y}") == []
    assert open_titles(leaking(fleet, ["x"]), f"{PLAIN}-{SUFFIX_OF_Y}") == ["x"]


def test_a_numbered_suffix_accepts_its_own_place(fleet):
    leaking(fleet, ["key1", "key2"])
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}") == ["key2"]
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}-2") == ["key1"]


def test_once_the_first_of_two_is_fixed_the_second_keeps_its_number(fleet):
    leaking(fleet, ["key1", "key2"]).hosts[1].remove("Notify", "key1")
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}-2") == []


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_second_does_not_inherit_what_accepted_the_first(fleet, is_deleted):
    leaking(fleet, ["key1", "key2"])
    for host in fleet.hosts[:2] if is_deleted else fleet.hosts[1:2]:
        host.remove("Notify", "key1")
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}") == ["key2"]
    notices = fleet.json("leaks", policy=allowing(f"{PLAIN}-{SUFFIX_OF_KEYS}"))["notices"]
    assert ["may mean another" in notice for notice in notices] == [True]


def test_a_number_that_fits_two_declarations_accepts_neither(fleet):
    leaking(fleet, ["key1", "key2", "key3"]).hosts[1].remove("Notify", "key1")
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}-2") == ["key2", "key3"]
    assert open_titles(fleet, f"{PLAIN}-{SUFFIX_OF_KEYS}-3") == ["key2"]


def test_a_report_tells_of_a_leak_that_moves_to_another_declaration(fleet, reports):
    def said(fixed):
        leaking(fleet, ["x", "y"]).hosts[1].remove("Notify", fixed)
        return headline(reports.run(fleet.archive(), "--check", "cross-environment"))

    assert [said("y"), said("x")] == [(1, "1 new"), (1, "1 grown")]


def test_a_second_place_counts_as_one_more(fleet, reports):
    reports.run(leaking(fleet, ["x"]).archive())
    assert "at 1 more place" in reports.run(leaking(fleet, ["x", "y"]).archive()).stdout


def test_a_report_resolves_a_finding_only_with_its_last_place(fleet, reports):
    def said(*leaks):
        return headline(reports.run(leaking(fleet, leaks).archive()))

    assert said("key1") == (1, "1 new")
    assert said("key1", "key2") == (1, "1 grown")
    assert said("key2") == SILENT
    fleet.hosts[0].environment = "production"
    assert headline(reports.run(fleet.archive())) == (0, "1 resolved")


@pytest.mark.parametrize(
    ("rule", "exit_code"),
    [
        ('check = "broad-collector"\ntype = "Sshkey"', 0),
        ('id = "{id}"', 0),
        ('check = "broad-collector"\ntype = "Host"', 1),
        ('check = "cross-environment"\ntype = "Sshkey"', 1),
        ('type = "Sshkey"\ntitle = "other"', 1),
        ('type = "Sshkey"\nreceiver = "a"', 1),
        ('type = "Sshkey"\nuntil = 2020-01-01', 1),
    ],
)
def test_collectors_and_audit_accept_the_same_broad_collectors(fleet, rule, exit_code):
    fleet.host("a").collect([fleet.host("b").export("Sshkey", "b")])
    fleet.manifest("taker", "class taker { Sshkey <<| |>> }")
    audit = "audit", "--check", "broad-collector"
    (finding,) = fleet.json(*audit)["findings"]
    policy = f'[[allow]]\nreason = "vendor code"\n{rule.format(id=finding["id"])}\n'
    assert len(fleet.json(*audit, policy=policy)["findings"]) == exit_code
    args = "collectors", "--fail-on", "broad"
    assert fleet.run(*args, policy=policy).exit_code == exit_code
    alone = pdbaudit(*args, "--manifests", fleet.code(), "--policy", fleet.folder / "policy.toml")
    assert alone.exit_code == exit_code
    assert (finding["id"] in alone.stderr) == bool(exit_code)
