"""duplicate-export, missing-dependency and uncollected-export, which go by compile times."""

import json

import pytest

from tests.support.files import csv_rows


def namesakes(fleet, receiver_minute, **second):
    first = fleet.host("a", minute=0).export("Notify", "leader", tag="t", message="a")
    fleet.host("b", minute=10).export("Notify", "leader", **{"tag": "t", "message": "b", **second})
    fleet.host("r", minute=receiver_minute).collect([first])


def test_a_namesake_that_arrived_since_stops_the_receiver(fleet):
    namesakes(fleet, receiver_minute=5)
    (finding,) = json.loads(fleet.run("audit", "--format", "json").stdout)["findings"]
    assert (finding["check"], finding["stops_compiling"]) == ("duplicate-export", ["r"])
    assert [row["exporter"] for row in finding["rows"]] == ["a", "b"]


def test_the_stopped_node_selects_the_finding(fleet):
    namesakes(fleet, receiver_minute=5)
    assert len(fleet.alarms("--node", "r")) == 2


def test_a_later_catalog_proves_namesakes_apart(fleet):
    namesakes(fleet, receiver_minute=15)
    assert fleet.alarms() == [("uncollected-export", "leader", "b", "")]


def test_namesakes_with_their_own_receivers_are_apart_whoever_ran_last(fleet):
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


@pytest.mark.parametrize(("tag", "reported"), [("shop", False), ("shpo", True)])
def test_a_new_export_waits_unless_its_tag_is_wrong(fleet, tag, reported):
    old = fleet.host("old").export("Notify", "old", tag="shop")
    fleet.host("r").collect([old])
    fleet.host("new").export("Notify", "new", tag=tag)
    result = fleet.run("audit", "--format", "csv")
    assert ["'shop'" in row["fix"] for row in csv_rows(result.stdout)] == [True] * reported
    assert ("not every receiver" in " ".join(result.stderr.split())) != reported


def test_a_new_tag_waits_where_the_receiver_takes_any_tag(fleet):
    old = [fleet.host(name).export("Notify", name, tag=f"{name}tier") for name in ("web", "db")]
    fleet.host("r").collect(old)
    fleet.host("new").export("Notify", "new", tag="cache")
    assert fleet.alarms() == []


NEVER_COMPILED = """
class monitor { Notify <<| tag == 't' |>> %s }
class unused { Notify <<| |>> }
node 'a', 'b' { @@notify { 'x': } }
%s
"""


def site(folder, monitor_has="", node_block="node 'mon' { include monitor }"):
    manifests = folder / "site/manifests"
    manifests.mkdir(parents=True)
    (manifests / "site.pp").write_text(NEVER_COMPILED % (monitor_has, node_block))
    return "--manifests", folder / "site"


@pytest.mark.parametrize(
    ("node_block", "rows"),
    [
        ("node 'mon' { include monitor }", 2),
        ("node /^mon/ { class { 'monitor': } }", 2),
        ("node 'mon' { if $x { include monitor } }", 0),
        ("", 0),
    ],
)
def test_a_receiver_that_never_compiled_is_found_in_the_manifests(fleet, node_block, rows):
    for name in "ab":
        fleet.host(name).export("Notify", "x", tag="t", message=name)
    alarms = fleet.alarms(*site(fleet.folder, node_block=node_block))
    assert [check for check, *_ in alarms] == ["duplicate-export"] * rows


@pytest.mark.parametrize(
    ("monitor_has", "rows"),
    [
        ("", 1),
        ("package { 'other': }", 1),
        ("package { 'tools': }", 0),
        ("package { $list: }", 0),
        ("include some::module", 0),
    ],
)
def test_its_dependencies_are_looked_for_in_its_code(fleet, monitor_has, rows):
    fleet.host("a").export("Notify", "x", tag="t", require="Package[tools]")
    alarms = fleet.alarms(*site(fleet.folder, monitor_has))
    # If nothing stops the monitor, all that is wrong is that it does not exist yet.
    assert [check for check, *_ in alarms] == [
        "missing-dependency" if rows else "uncollected-export"
    ]


@pytest.mark.parametrize(("limit", "rows"), [("3d", 0), ("90m", 1), ("1.5 hours", 1), ("1", 0)])
def test_stale_after_takes_a_duration(fleet, limit, rows):
    export = fleet.host("old", minute=0).export("Notify", "old")
    fleet.host("r", minute=120).collect([export])
    assert fleet.alarms("--stale-after", limit) == [("stale-export", "old", "old", "r")] * rows


def test_namesakes_that_two_collectors_each_pick_from_are_apart(fleet):
    for side in ("left", "right"):
        export = fleet.host(side, minute=10).export("Notify", "leader", message=side)
        fleet.host(f"{side}-lb", minute=5).collect([export], inside=side.title())
    assert fleet.alarms() == []


@pytest.mark.parametrize(("second_class", "exporter"), [("Sender", "a"), ("Other", "")])
def test_identical_namesakes_collide(fleet, second_class, exporter):
    first = fleet.host("a").export("Notify", "leader", tag="t")
    fleet.host("r").collect([first])
    fleet.host("b").export("Notify", "leader", inside=second_class, tag="t")
    assert [row["exporter"] for row in fleet.rows("flows")] == [exporter]
    assert fleet.alarms() == [("duplicate-export", "leader", name, "") for name in "ab"]


@pytest.mark.parametrize(
    ("content", "severity"), [("$text", "error"), ("Sensitive($text)", "info")]
)
def test_a_blank_fragment_in_a_define_is_lost_unless_the_define_hides_it(fleet, content, severity):
    export = fleet.host("a").export("Entry", "a")
    taker = fleet.host("r")
    taker.concat("/f")
    taker.collect([export])
    taker.add_fragment(
        taker.find("Entry", "a"), "a", {"target": "/f"}, ("entry/manifests/init.pp", 1)
    )
    (fleet.folder / "manifests").mkdir()
    code = f"define entry ($text) {{ concat::fragment {{ $title: content => {content} }} }}"
    (fleet.folder / "manifests/site.pp").write_text(code)
    for manifests, expected in (((), "info"), (("--manifests", fleet.folder), severity)):
        rows = fleet.rows("audit", "--check", "lost-value", *manifests)
        assert [row["severity"] for row in rows] == [expected]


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
