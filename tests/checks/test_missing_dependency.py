"""missing-dependency: an export with a relationship to a resource that its receiver lacks."""

import pytest


@pytest.mark.parametrize(
    ("needed", "declared", "parameters", "met"),
    [
        ("Package[x]", ("Package", "y"), {}, False),
        ("Package[x]", ("Package", "x"), {}, True),
        ("Package[x]", ("Package", "tools"), {"name": "x"}, True),
        ("File[/etc/x/]", ("File", "conf"), {"alias": ["/etc/x"]}, True),
        ("Class[Taker]", ("Package", "y"), {}, True),
        ("Class[Other]", ("Package", "y"), {}, False),
    ],
)
def test_a_dependency_is_met_by_any_of_its_names(fleet, needed, declared, parameters, met):
    old = fleet.host("old").export("Notify", "old", tag="t")
    receiver = fleet.host("r")
    receiver.collect([old])
    receiver.declare(*declared, **parameters)
    fleet.host("new").export("Notify", "new", tag="t", require=needed)
    assert fleet.alarms() == ([] if met else [("missing-dependency", "new", "new", "")])


def test_a_receiver_that_overrides_the_relationship_is_safe(fleet):
    old = fleet.host("old").export("Notify", "old", tag="t", require="Package[x]")
    fleet.host("r").collect([old], require="Class[Taker]")
    fleet.host("new").export("Notify", "new", tag="t", require="Package[x]")
    assert fleet.alarms() == []


@pytest.mark.parametrize(("collector", "stops"), [("", True), ("Host <<| |>>", False)])
def test_a_nodes_own_export_meets_a_dependency_only_if_it_collects_it(fleet, collector, stops):
    old = fleet.host("old").export("Notify", "old", tag="t")
    receiver = fleet.host("r")
    receiver.collect([old])
    receiver.export("Host", "r", inside="taker")
    fleet.host("new").export("Notify", "new", tag="t", require="Host[r]")
    fleet.manifest("taker", f"class taker {{ @@host {{ 'r': }} Notify <<| |>> {collector} }}")
    found = fleet.alarms("--check", "missing-dependency")
    assert found == [("missing-dependency", "new", "new", "")] * stops
