"""ignored-tag: tags that split exporters into groups, and tags that do not."""


def add_peers(fleet, tags, collects):
    """Have each host export with its `tags`, and collect where `collects(host, exporter)`."""
    hosts = {name: fleet.host(name) for name in tags}
    exports = {name: hosts[name].export("Notify", name, tag=tags[name]) for name in tags}
    for name, host in hosts.items():
        host.collect(export for other, export in exports.items() if collects(name, other))


def test_a_group_of_one_is_a_group(fleet):
    add_peers(fleet, {"e1": "east", "e2": "east", "w1": "west"}, lambda node, other: True)
    assert {(title, receiver) for _, title, _, receiver in fleet.alarms()} == {
        *(("e1", "w1"), ("e2", "w1"), ("w1", "e1"), ("w1", "e2"))
    }


def test_taking_only_the_other_group_is_deliberate(fleet):
    tags = {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}
    add_peers(fleet, tags, lambda node, other: node[0] != other[0])
    assert fleet.alarms() == []


def test_a_second_tag_that_only_describes_is_no_grouping(fleet):
    tags = {f"{side}{n}": [side, role] for side in "ew" for n, role in enumerate(("main", "spare"))}
    add_peers(fleet, tags, lambda node, other: node[0] == other[0])
    assert fleet.alarms() == []


def test_a_tag_for_each_host_is_no_grouping(fleet):
    add_peers(
        fleet, {name: ["all", f"rack_{name * 2}"] for name in "abc"}, lambda node, other: True
    )
    assert fleet.alarms() == []


def test_groups_that_few_exporters_receive_are_info(fleet):
    tags = {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}
    add_peers(fleet, tags, lambda node, other: node == "e1")
    assert fleet.alarms() == []
    assert fleet.guesses("ignored-tag") == ["only 1 of 4 exporters receive them"]


def test_a_selection_narrows_the_report_but_not_the_evidence(fleet):
    add_peers(fleet, {"e1": "east", "e2": "east", "w1": "west", "w2": "west"}, lambda *_: True)
    assert fleet.alarms("--tag", "EAST", "--node", "w1") == [
        ("ignored-tag", "e1", "e1", "w1"),
        ("ignored-tag", "e2", "e2", "w1"),
    ]
