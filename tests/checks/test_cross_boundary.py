"""cross-boundary, for all exports and for those that a [[boundary]] selects."""

import pytest


@pytest.fixture
def receiver(fleet):
    """Return a host in the east that collects an Access from the east and one from the west."""
    east = fleet.host("app", facts={"dc": "east"}).export("Access", "app", inside="app")
    west = fleet.host("bastion", facts={"dc": "west"}).export("Access", "x", inside="bastion")
    host = fleet.host("db", facts={"dc": "east"})
    host.collect([east, west])
    return host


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


def test_a_boundary_for_some_exports(fleet, receiver):
    receiver.collect([fleet.hosts[1].export("Sshkey", "bastion")])
    crossing = ("cross-boundary", "x", "bastion", "db")
    assert fleet.alarms(policy='[[boundary]]\nfact = "dc"\ntype = "Access"') == [crossing]
    assert len(fleet.alarms(policy='boundaries = ["dc"]')) == 2


def test_a_boundary_that_none_of_its_exports_can_be_held_to(fleet, receiver):
    del fleet.hosts[1].facts["dc"]
    rule = '[[boundary]]\nfact = "dc"\ntitle = "{}"'
    assert fleet.run("leaks", policy=rule.format("x")).exit_code == 3
    assert fleet.run("leaks", policy=rule.format("app")).exit_code == 0


def test_a_boundarys_fact_may_have_dots_in_its_key(fleet):
    oid = "1.3.6.1.4.1.34380.1.2.1"
    a, b = (fleet.host(name, facts={"trusted": {"extensions": {oid: name}}}) for name in "ab")
    b.collect([a.export("Notify", "x")])
    alarms = fleet.alarms("--boundary", f"trusted.extensions.{oid}")
    assert alarms == [("cross-boundary", "x", "a", "b")]
