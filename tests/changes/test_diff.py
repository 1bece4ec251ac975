"""`pdbaudit diff`, on two states of a small fleet."""

import json

import pytest

from tests.support.files import csv_rows
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit

MEMBER = "Pool::Member"
WEB = f'resources[title] {{ type = "{MEMBER}" and exported = true and tag = "web" }}'


class Pool:
    """Members export themselves, and a balancer collects them."""

    def __init__(self, folder, members):
        folder.mkdir()
        self.fleet = FleetBuilder(folder)
        self.exports = {}
        for name, parameters in members.items():
            given = {"inside": "web", **parameters}
            self.exports[name] = self.fleet.host(name).export(MEMBER, name, **given)
        self.balancer = self.fleet.host("lb")
        self.balancer.collect(self.exports.values())


@pytest.fixture
def pools(tmp_path):
    return lambda old, new: (Pool(tmp_path / "old", old), Pool(tmp_path / "new", new))


def diff(old, new, *args):
    return pdbaudit("diff", old.fleet.archive(), new.fleet.archive(), *args)


def moves(old, new, *args):
    """Return the rows of `diff` that are about a node, as tuples."""
    rows = csv_rows(diff(old, new, "--format", "csv", *args).stdout)
    columns = "node", "change", "title", "exporter", "reason", "via"
    return [tuple(row[column] for column in columns) for row in rows if row["node"]]


def test_gains_losses_and_changes(pools):
    old, new = pools(
        {"a": {"port": 80}, "b": {"port": 80}, "c": {"port": 80}},
        {"b": {"port": 81, "check": True}, "c": {"port": 80}, "d": {"port": 80}},
    )
    assert moves(old, new) == [
        ("lb", "gains", "d", "d", "", "collector"),
        ("lb", "loses", "a", "a", "", "collector"),
        ("lb", "changes", "b", "b", "check, port", "collector"),
    ]
    assert diff(old, new).exit_code == 0
    assert diff(old, new, "--fail-on", "loss").exit_code == 1


def test_a_moved_line_or_a_gain_is_no_loss(pools):
    old, new = pools({"a": {"line": 1}}, {"a": {"line": 9}, "b": {"line": 9}})
    assert [row[1:3] for row in moves(old, new)] == [("gains", "b")]
    assert diff(old, new, "--fail-on", "loss").exit_code == 0


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_values_are_shown_only_on_request(pools, output_format):
    old, new = pools({"a": {"note": "invented-old"}}, {"a": {"note": "invented-new"}})
    assert "invented" not in diff(old, new, "--format", output_format).output
    shown = diff(old, new, "--format", output_format, "--show-values").stdout
    assert "invented-old" in shown
    assert "invented-new" in shown


@pytest.mark.parametrize(("before", "after"), [(1, True), (1, 1.0), ([{"a": 0}], [{"a": False}])])
def test_values_that_only_python_takes_for_one(pools, before, after):
    old, new = pools({"a": {"weight": before}}, {"a": {"weight": after}})
    assert [row[1] for row in moves(old, new)] == ["changes"]


def test_a_copy_that_outlives_its_export_has_not_moved(pools):
    old, new = pools({"a": {}, "b": {}}, {"a": {}, "b": {}})
    new.fleet.hosts[0].remove(MEMBER, "a")
    assert moves(old, new) == []
    result = diff(old, new)
    assert (result.exit_code, "ghost-copy" in result.stdout) == (1, True)
    assert "ends" in diff(new, old).stdout


def test_a_title_that_another_node_takes_over(pools):
    old, new = pools({"a": {}}, {})
    new.balancer.collect([new.fleet.host("b").export(MEMBER, "a", inside="web")])
    assert [row[1:4] for row in moves(old, new)] == [("gains", "a", "b"), ("loses", "a", "a")]


@pytest.mark.parametrize(("inside", "senders"), [("bastion", ["bastion"]), ("web", [])])
def test_a_class_that_begins_to_send_into_a_pool(pools, inside, senders):
    old, new = pools({"a": {}}, {"a": {}, "b": {"inside": inside}})
    found = json.loads(diff(old, new, "--format", "json").stdout)["new_senders"]
    assert [each["class"] for each in found] == senders


def with_a_reader(old, new, first="", then=""):
    """In both states the node monitor queries the members, and sends any query that is given."""
    for pool, more in ((old, first), (new, then)):
        pool.fleet.host("monitor").include("reader")
        pool.fleet.manifest("reader", f"class reader {{ $rows = puppetdb_query('{WEB}') {more} }}")
    return "--old-manifests", old.fleet.code(), "--manifests", new.fleet.code()


@pytest.mark.parametrize(("inside", "senders"), [("bastion", ["bastion"]), ("web", [])])
def test_a_class_that_begins_to_send_into_a_query(pools, inside, senders):
    old, new = pools({"a": {"tag": "web"}}, {"a": {"tag": "web"}})
    new.fleet.host("b").export(MEMBER, "b", inside, tag="web")
    code = with_a_reader(old, new)
    found = json.loads(diff(old, new, *code, "--format", "json").stdout)["new_senders"]
    expected = [(name, ["b"], "reader", "query") for name in senders]
    assert [(e["class"], e["exporters"], e["collected_in"], e["via"]) for e in found] == expected
    sarif = json.loads(diff(old, new, *code, "--format", "sarif").stdout)["runs"][0]["results"]
    assert [each["ruleId"] for each in sarif].count("new-sender") == len(senders)


def test_a_class_that_an_unknown_answer_may_have_held_is_no_new_sender(pools):
    members = {"a": {"tag": "web"}, "b": {"inside": "db"}}
    old, new = pools(members, members)
    query = f"""puppetdb_query('{WEB.replace("web", "db")}')"""
    code = with_a_reader(old, new, f"if lookup('db') {{ {query} }}", query)
    assert json.loads(diff(old, new, *code, "--format", "json").stdout)["new_senders"] == []
    assert ("monitor", "gains", "b", "b", "", "query") in moves(old, new, *code)


def test_what_a_query_reads(pools):
    old, new = pools({"a": {"port": 80}}, {"a": {"port": 81}, "b": {"port": 80}})
    query = f'resources[parameters] {{ type = "{MEMBER}" and exported = true }}'
    for each in (old, new):
        each.fleet.host("monitor").include("reader")
    new.fleet.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    read = [row for row in moves(old, new, "--manifests", new.fleet.code()) if row[0] == "monitor"]
    assert read == [
        ("monitor", "gains", "b", "b", "", "query"),
        ("monitor", "changes", "a", "a", "port", "query"),
    ]


def test_the_text_of_concat_files(pools):
    old, new = pools({}, {})
    old.fleet.sharing(["peer one\n", "peer two\n"])
    new.fleet.sharing(["peer one\n", "peer 2\n"])
    assert "peer two" not in diff(old, new).stdout
    assert "-peer two\n+peer 2" in diff(old, new, "--diff").stdout


def test_a_node_whose_catalog_is_missing_is_not_called_unchanged(pools):
    old, new = pools({"a": {}}, {"a": {}})
    old.fleet.host("other")
    new.fleet.host("other").compiled = None
    result = diff(old, new)
    assert (result.exit_code, "no catalog for other" in result.stderr) == (3, True)


def test_with_no_new_it_is_the_usual_source(pools):
    old, new = pools({"a": {}}, {"a": {}, "b": {}})
    files = old.fleet.archive(), new.fleet.archive()
    assert "1 flow gained" in pdbaudit("diff", files[0], "--from", files[1]).stdout
    assert pdbaudit("diff", *files, "--demo").exit_code == 2
