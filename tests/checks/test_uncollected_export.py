"""uncollected-export: exports that reach nobody, and those that only wait for a receiver."""

import pytest

from tests.support.files import csv_rows


def write_collector(fleet, collector):
    fleet.manifest("sender", "class sender { @@notify { $title: } }")
    fleet.manifest("taker", f"class taker {{ {collector} }}")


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


@pytest.mark.parametrize("minute", [-5, 60])
def test_an_export_that_no_collector_matches_is_found_whoever_ran_last(fleet, minute):
    write_collector(fleet, "Notify <<| message == 'shop' |>>")
    export = fleet.host("good").export("Notify", "good", message="shop")
    fleet.host("lb").collect([export])
    fleet.host("new", minute=60).export("Notify", "new", message="shop")
    fleet.host("typo", minute=minute).export("Notify", "typo", message="shpo")
    assert fleet.alarms() == [("uncollected-export", "typo", "typo", "")]


@pytest.mark.parametrize(
    ("collector", "has_class", "cause"),
    [
        ("Notify <<| tag == 'graphs' |>>", False, "class taker is on no node"),
        ("if $facts['on'] { Notify <<| tag == 'graphs' |>> }", True, "holds on no node"),
        ("Notify <<| tag == 'other' |>>", False, None),
        ("Notify <<| |>>", False, None),
    ],
)
def test_a_collector_that_runs_nowhere_is_named(fleet, collector, has_class, cause):
    write_collector(fleet, collector)
    fleet.host("a").export("Notify", "x", tag="graphs")
    fleet.host("b", facts={"on": False}).include("taker" if has_class else "local")
    (finding,) = fleet.json("audit")["findings"]
    assert finding["severity"] == ("warning" if cause else "info")
    assert (cause or "no node holds") in finding["evidence"][-1]


@pytest.mark.parametrize(("ensure", "notes"), [("absent", 0), ("present", 1)])
def test_what_only_removes_something_need_reach_nobody(fleet, ensure, notes):
    fleet.host("a").export("Sshkey", "a_dsa", ensure=ensure)
    assert len(fleet.json("audit")["findings"]) == notes


def with_three_probes(fleet, inside="sender", type_="Probe", **parameters):
    """Return the last finding, when two declarations are collected and a third has these values."""
    fleet.manifest("taker", f"class taker {{ {type_} <<| tag == 'watched' and kind == 'tcp' |>> }}")
    shop = fleet.host("shop")
    monitor = fleet.host("monitor")
    for line, title in enumerate(["front", "admin"], 1):
        monitor.collect([shop.export(type_, title, line=line, tag="watched", kind="tcp")])
    shop.export(type_, "queue", inside, line=3, **parameters)
    (finding,) = fleet.json("audit", "--check", "uncollected-export")["findings"]
    assert "remove" not in finding["fix"].lower()
    return finding


@pytest.mark.parametrize(
    ("parameters", "fix"),
    [
        ({"kind": "tcp"}, "Add the tag 'watched'"),
        ({"kind": "tcp", "inside": "other"}, "Add the tag 'watched'"),
        ({"kind": "tcp", "tag": "wached"}, "Change the tag 'wached' to 'watched'"),
        ({"tag": "watched"}, "Set kind"),
    ],
)
def test_one_declaration_lacks_what_gets_its_siblings_collected(fleet, parameters, fix):
    finding = with_three_probes(fleet, **parameters)
    assert finding["severity"] == "warning"
    assert finding["fix"].startswith(fix)


@pytest.mark.parametrize(
    "parameters", [{"tag": "unwatched"}, {"tag": "inventory"}, {"inside": "other", "type_": "Exec"}]
)
def test_a_declaration_that_seems_meant_for_something_else_is_info(fleet, parameters):
    assert with_three_probes(fleet, kind="tcp", **parameters)["severity"] == "info"


@pytest.mark.parametrize(
    ("spare", "takes_both", "is_fault"),
    [("private", False, False), ("privat", False, True), ("private", True, True)],
)
@pytest.mark.parametrize("has_manifests", [False, True])
def test_a_variant_that_no_node_needs(fleet, spare, takes_both, is_fault, has_manifests):
    if has_manifests:
        write_collector(fleet, "Notify <<| title == \"url ${facts['wants']}\" |>>")
    east, west = fleet.host("m1"), fleet.host("m2")
    exports = {}
    for host, wants in [(east, "public east"), (east, "private east"), (west, "public west")]:
        exports[wants] = host.export("Notify", f"url {wants}")
    west.export("Notify", f"url {spare} west")
    for number, (wants, export) in enumerate(exports.items()):
        fleet.host(f"app{number}", facts={"wants": wants}).collect([export])
    if takes_both:
        fleet.hosts[2].collect([exports["private east"]])
    assert fleet.alarms() == [("uncollected-export", f"url {spare} west", "m2", "")] * is_fault


@pytest.mark.parametrize("type_", ["Firewall", "Backup::Job"])
@pytest.mark.parametrize(
    ("tag", "is_typo"), [("backup_esat", True), ("bakup_east", True), ("backup_west", False)]
)
def test_another_class_may_mistype_the_tag_or_have_its_own(fleet, type_, tag, is_typo):
    received = fleet.host("web").export(type_, "web", inside="web", tag="backup_east")
    fleet.host("batch").export(type_, "batch", inside="batch", tag=tag)
    fleet.host("vault").collect([received])
    assert fleet.alarms() == [("uncollected-export", "batch", "batch", "")] * is_typo


def test_only_a_parameter_that_a_collector_compares_is_blamed(fleet):
    fleet.manifest("taker", "class taker { Member <<| pool == 'shop' |>> }")
    received = fleet.host("a").export("Member", "a", pool="shop", options="check")
    fleet.host("b").export("Member", "b", pool="billing")
    fleet.host("lb").collect([received])
    (finding,) = fleet.json("audit", "--check", "uncollected-export")["findings"]
    assert "options" not in finding["fix"]
