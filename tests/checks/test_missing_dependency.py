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


@pytest.mark.parametrize(
    ("service", "advice"),
    [("'a'", "Narrow the collector"), ("$name", "Narrow the collector"), ("'b'", "Remove notify")],
)
def test_a_chained_collector_is_blamed_only_if_it_may_name_the_resource(fleet, service, advice):
    old = fleet.host("old").export("Notify", "old", inside="plain", tag="t")
    fleet.host("r").collect([old])
    fleet.host("new").export("Notify", "new", tag="t", notify="Service[a]")
    fleet.manifest("taker", "class taker { Notify <<| |>> }")
    fleet.manifest("sender", f"class sender {{ Notify <| |> ~> Service[{service}] }}")
    (finding,) = fleet.json("audit", "--check", "missing-dependency")["findings"]
    assert advice in finding["fix"]


def test_an_orphaned_copy_of_another_type_does_not_make_its_node_a_receiver(fleet):
    old = fleet.host("old")
    exports = [old.export("Notify", "old", tag="t", message="one"), old.export("Host", "gone")]
    receiver = fleet.host("r")
    receiver.collect(exports[:1])
    receiver.collect(exports[1:], inside="elsewhere")
    old.remove("Host", "gone")
    fleet.host("new").export("Notify", "new", tag="t", message="two", require="Package[x]")
    fleet.manifest("taker", "class taker { Notify <<| message == 'one' |>> }")
    assert fleet.alarms("--check", "missing-dependency") == []
