"""What `report` says of the flows that changed, and what it keeps to know that."""

import json

import pytest

from tests.support.fleet_builder import FleetBuilder
from tests.support.reports import SILENT, Keys, headline, text_of

WEB = {"a": {}, "b": {}}
INTRUDED = WEB | {"c": {"inside": "bastion"}}


def run(reports, members, *args, edges=True, ghosts=()):
    fleet, exports = FleetBuilder(reports.scratch), []
    for name, values in members.items():
        exports.append(fleet.host(name).export("Sshkey", name, **{"inside": "web", **values}))
        if name in ghosts:
            fleet.hosts[-1].remove("Sshkey", name)
    fleet.host("lb").collect(exports)
    for host in () if edges else fleet.hosts:
        host.edges = []
    return reports.run(fleet.archive(), "--check", "cross-environment", *args)


def flow_changes(reports):
    changes = json.loads((reports.folder / "latest.json").read_text()).get("flow_changes", [])
    return [(c["gained"], c["lost"], c["changed"], c["exporters"], c["receivers"]) for c in changes]


def test_flow_changes_are_counted_without_a_mail_or_a_value(reports):
    run(reports, {"a": {}, "b": {"key": "hunter2"}, "c": {}})
    assert flow_changes(reports) == []
    assert headline(run(reports, {"b": {"key": "hunter3"}, "c": {}, "d": {}})) == SILENT
    assert flow_changes(reports) == [(1, 1, 1, ["a", "b", "d"], ["lb"])]
    assert "1 gained" in (reports.folder / "latest.html").read_text()
    assert "hunter" not in str(reports.state())
    assert (reports.folder / ".pdbaudit-key").stat().st_mode & 0o077 == 0


def test_a_copy_is_not_lost_while_its_receiver_holds_it(reports):
    run(reports, WEB)
    run(reports, WEB, ghosts=["a"])
    assert flow_changes(reports) == []
    run(reports, {"b": {}})
    assert flow_changes(reports) == [(0, 1, 0, [], ["lb"])]


def test_a_class_is_a_new_sender_once_and_for_good(reports):
    run(reports, WEB)
    mail = run(reports, INTRUDED)
    assert headline(mail) == (0, "1 new sender")
    assert "bastion, on c, begins to send" in mail.stdout
    assert [headline(run(reports, each)) for each in (INTRUDED, WEB, INTRUDED)] == [SILENT] * 3


@pytest.mark.parametrize(
    ("inside", "saw_the_query", "news"),
    [("bastion", True, True), ("web", True, False), ("bastion", False, False)],
)
def test_a_new_sender_into_a_query(reports, fleet, inside, saw_the_query, news):
    query = 'resources[title] { type = "Host" and exported = true }'
    fleet.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    # The class also has a collector, which takes only the first export.
    fleet.host("lb").collect([fleet.host("a").export("Host", "a", "web")], inside="reader")
    options, code = ("--check", "cross-environment"), ("--manifests", fleet.code())
    reports.run(fleet.archive(), *options, *code * saw_the_query)
    fleet.host("b").export("Host", "b", inside)
    first, second = (reports.run(fleet.archive(), *options, *code).stdout for _ in range(2))
    sentence = "on b, begins to send into the Host exports that reader reads by a query"
    assert (sentence in " ".join(first.split()), second) == (news, "")
    assert ("New sender" in first) == news


@pytest.mark.parametrize("first", ["narrow", "no edges", "migrated"])
def test_what_an_earlier_run_did_not_see_is_no_news(reports, first):
    run(reports, INTRUDED, *["--node", "a"] * (first == "narrow"), edges=first != "no edges")
    if first == "migrated":
        state = {k: v for k, v in reports.state().items() if k not in ("senders", "sharing")}
        (reports.folder / "state.json").write_text(json.dumps(state))
    assert "sender" not in run(reports, INTRUDED).stdout
    assert flow_changes(reports) == []


def test_a_narrower_run_neither_loses_flows_nor_uses_up_the_news(reports):
    run(reports, WEB)
    assert headline(run(reports, INTRUDED, "--node", "a")) == SILENT
    assert flow_changes(reports) == []
    assert headline(run(reports, INTRUDED)) == (0, "1 new sender")
    assert flow_changes(reports) == [(1, 0, 0, ["c"], ["lb"])]


def test_a_lost_key_changes_no_flow(reports):
    run(reports, WEB)
    (reports.folder / ".pdbaudit-key").unlink()
    assert headline(run(reports, WEB)) == SILENT
    assert flow_changes(reports) == []


def test_peers_share_one_set_of_receivers(reports):
    reports.run(Keys(30))
    assert len(reports.state()["sharing"][0]["held"]["node_sets"]) == 2  # all nodes, and none
    reports.run(Keys(31))
    assert flow_changes(reports)[0][:3] == (60, 0, 0)


@pytest.mark.parametrize("node_sets", [[], ["nonsense"]])
def test_a_damaged_record_is_refused(reports, node_sets):
    run(reports, WEB)
    state = reports.state()
    state["sharing"][0]["held"]["node_sets"] = node_sets
    (reports.folder / "state.json").write_text(json.dumps(state))
    result = run(reports, WEB)
    assert (result.exit_code, "is damaged" in result.stderr) == (3, True)


def changes_on_page(reports):
    return text_of((reports.folder / "latest.html").read_text(), "flow-changes")


def test_the_page_says_which_hosts_gained_and_which_lost(reports):
    reports.run(Keys(3, collecting=2))
    reports.run(Keys(3, titles={0: "other"}))
    on = "On n1.example.com"
    assert f"3 gained {on}, n2.example.com From n0.example.com, n1" in changes_on_page(reports)
    assert changes_on_page(reports).endswith(f"1 lost {on} From n0.example.com")


def test_a_list_that_is_cut_keeps_the_new_node_and_says_where_the_rest_is(reports):
    reports.run(Keys(69))
    reports.run(Keys(70))
    assert "On n69.example.com (new), n0" in changes_on_page(reports)
    assert "and 17 more, in latest.json" in changes_on_page(reports)
    (change,) = json.loads(reports.files()["latest.json"])["flow_changes"]
    assert (len(change["gained_on"]), change["lost_on"]) == (70, [])


@pytest.mark.parametrize("cause", ["selected other", "another kind of source", "key"])
def test_flows_that_could_not_be_compared_are_not_passed_over(reports, cause):
    run(reports, WEB, *["--node", "a"] * ("selected" in cause), edges="source" not in cause)
    assert 'id="flow-changes"' not in (reports.folder / "latest.html").read_text()
    if cause == "key":
        (reports.folder / ".pdbaudit-key").unlink()
    digest = " ".join(run(reports, WEB, "--all").stdout.split())
    said = json.loads(reports.files()["latest.json"])["flows_not_compared"]
    assert cause in said and said in changes_on_page(reports) and said in digest
    run(reports, WEB)
    assert changes_on_page(reports).endswith("None.")
