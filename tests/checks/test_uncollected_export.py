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
