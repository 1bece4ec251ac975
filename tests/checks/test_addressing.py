"""ignored-tag, misaddressed and the boundaries, at their edges."""

import pytest


def peers(fleet, tags, takes):
    hosts = {name: fleet.host(name) for name in tags}
    exports = {name: hosts[name].export("Notify", name, tag=tags[name]) for name in tags}
    for name, host in hosts.items():
        host.collect(export for other, export in exports.items() if takes(name, other))


def test_a_group_of_one_is_a_group(fleet):
    peers(fleet, {"e1": "east", "e2": "east", "w1": "west"}, lambda node, other: True)
    assert {(title, receiver) for _, title, _, receiver in fleet.alarms()} == {
        *(("e1", "w1"), ("e2", "w1"), ("w1", "e1"), ("w1", "e2"))
    }


def test_taking_only_the_other_group_is_deliberate(fleet):
    tags = {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}
    peers(fleet, tags, lambda node, other: node[0] != other[0])
    assert fleet.alarms() == []


def test_a_second_tag_that_only_describes_is_no_grouping(fleet):
    tags = {f"{side}{n}": [side, role] for side in "ew" for n, role in enumerate(("main", "spare"))}
    peers(fleet, tags, lambda node, other: node[0] == other[0])
    assert fleet.alarms() == []


def test_a_tag_for_each_host_is_no_grouping(fleet):
    peers(fleet, {name: ["all", f"rack_{name * 2}"] for name in "abc"}, lambda node, other: True)
    assert fleet.alarms() == []


@pytest.mark.parametrize(("receivers", "alarms"), [(["db1", "db2"], 2), (["monitor"], 0)])
def test_a_name_is_an_address_only_if_the_named_node_receives_it(fleet, receivers, alarms):
    vault = fleet.host("vault")
    exports = [vault.export("Notify", f"about {name}") for name in ("db1", "db2")]
    for name in ("db1", "db2", "monitor"):
        fleet.host(name).collect(exports if name in receivers else [])
    assert [check for check, *_ in fleet.alarms()] == ["misaddressed"] * alarms


def test_a_few_addressed_exports_among_many_are_info(fleet):
    vault = fleet.host("vault")
    titles = ["for db1", "for db2", "motd", "issue"]
    exports = [vault.export("Notify", title) for title in titles]
    for name in ("db1", "db2"):
        fleet.host(name).collect(exports)
    assert fleet.alarms() == []
    assert fleet.guesses("misaddressed") == ["no more than half of the family name a node"]


def test_groups_that_few_exporters_receive_are_info(fleet):
    tags = {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}
    peers(fleet, tags, lambda node, other: node == "e1")
    assert fleet.alarms() == []
    assert fleet.guesses("ignored-tag") == ["only 1 of 4 exporters receive them"]


def test_a_node_without_the_boundary_fact_is_listed_not_cleared(fleet):
    export = fleet.host("a", facts={"dc": "ams"}).export("Notify", "a")
    fleet.host("b").collect([export])
    fleet.host("c", facts={"dc": "ams"}).collect([export])
    result = fleet.run("leaks", "--boundary", "dc")
    assert result.exit_code == 0
    assert "(b): they lack the fact dc" in result.stdout
    assert "in what was checked" in result.stdout


def test_a_false_fact_is_a_value(fleet):
    export = fleet.host("a", facts={"pci": True}).export("Notify", "a")
    fleet.host("b", facts={"pci": False}).collect([export])
    assert fleet.alarms("--boundary", "pci") == [("cross-boundary", "a", "a", "b")]


def test_a_selection_narrows_the_report_but_not_the_evidence(fleet):
    peers(fleet, {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}, lambda *_: True)
    assert fleet.alarms("--tag", "EAST", "--node", "w1") == [
        ("ignored-tag", "e1", "e1", "w1"),
        ("ignored-tag", "e2", "e2", "w1"),
    ]
