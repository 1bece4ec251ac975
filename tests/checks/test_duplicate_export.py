"""duplicate-export: whether two exports of one name will reach one node."""

import pytest


def add_duplicates(fleet, receiver_minute):
    """Add two exports of one title, made at minutes 0 and 10, and a receiver of the first."""
    first = fleet.host("a", minute=0).export("Notify", "leader", tag="t", message="a")
    fleet.host("b", minute=10).export("Notify", "leader", tag="t", message="b")
    fleet.host("r", minute=receiver_minute).collect([first])


def test_a_duplicate_that_arrived_since_stops_the_receiver(fleet):
    add_duplicates(fleet, receiver_minute=5)
    (finding,) = fleet.json("audit")["findings"]
    assert (finding["check"], finding["stops_compiling"]) == ("duplicate-export", ["r"])
    assert [row["exporter"] for row in finding["rows"]] == ["a", "b"]


def test_the_stopped_node_selects_the_finding(fleet):
    add_duplicates(fleet, receiver_minute=5)
    assert len(fleet.alarms("--node", "r")) == 2


def test_a_later_catalog_proves_duplicates_apart(fleet):
    add_duplicates(fleet, receiver_minute=15)
    assert fleet.alarms() == [("uncollected-export", "leader", "b", "")]


def test_duplicates_with_their_own_receivers_are_apart_whoever_ran_last(fleet):
    for side in ("left", "right"):
        export = fleet.host(side, minute=10).export("Notify", "leader", message=side)
        fleet.host(f"{side}-lb", minute=5).collect([export])
    assert fleet.alarms() == []


def test_a_node_that_asks_for_one_host_by_tag_takes_no_other(fleet):
    first = fleet.host("a", minute=0).export("Notify", "leader", tag="a")
    fleet.host("b", minute=10).export("Notify", "leader", tag="b")
    fleet.host("r", minute=5).collect([first])
    assert fleet.alarms() == []


def test_a_stopped_node_is_not_also_reported_as_stale(fleet):
    first = fleet.host("a", minute=10_000).export("Notify", "leader", tag="t", message="a")
    fleet.host("b", minute=10_000).export("Notify", "leader", tag="t", message="b")
    fleet.host("r", minute=0).collect([first])
    assert {check for check, *_ in fleet.alarms()} == {"duplicate-export"}


def test_duplicates_that_two_collectors_each_pick_from_are_apart(fleet):
    for side in ("left", "right"):
        export = fleet.host(side, minute=10).export("Notify", "leader", message=side)
        fleet.host(f"{side}-lb", minute=5).collect([export], inside=side.title())
    assert fleet.alarms() == []


@pytest.mark.parametrize(("second_class", "exporter"), [("Sender", "a"), ("Other", "")])
def test_identical_duplicates_collide(fleet, second_class, exporter):
    first = fleet.host("a").export("Notify", "leader", tag="t")
    fleet.host("r").collect([first])
    fleet.host("b").export("Notify", "leader", inside=second_class, tag="t")
    assert [row["exporter"] for row in fleet.rows("flows")] == [exporter]
    assert fleet.alarms() == [("duplicate-export", "leader", name, "") for name in "ab"]


@pytest.mark.parametrize(("type_", "advice"), [("Zone", "each member"), ("File", "certname")])
def test_only_the_arrays_of_a_define_list_a_groups_members(fleet, type_, advice):
    first = fleet.host("a").export(type_, "/x", tag="t", source=["a"])
    fleet.host("r").collect([first])
    fleet.host("b").export(type_, "/x", tag="t", source=["b"])
    (finding,) = fleet.json("audit", "--check", "duplicate-export")["findings"]
    assert advice in finding["fix"]


def test_a_copy_is_not_traced_by_age_if_a_collector_can_tell_its_exports_apart(fleet):
    fleet.host("a").export("Notify", "x", message="for others")
    receiver = fleet.host("r")
    receiver.collect([fleet.host("b").export("Notify", "x", message="for r")], message="new")
    assert [row["exporter"] for row in fleet.rows("flows")] == [""]
