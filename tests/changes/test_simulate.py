"""`pdbaudit simulate`, with changed collectors and exports made local."""

import csv
import io
import json

import pytest

from tests.support.site_case import DEBIAN_MODULES, SITE_NAMES, SiteCase

LEAK = SiteCase("daemon-leak")
COLLECTOR = ("--manifests", "site", "--replace", "daemon/manifests/conf.pp:4", "--with")
ONLY_A = "Concat::Fragment <<| tag == 'daemon::conf::a' |>>"


def simulate_json(case, *args):
    """Return the exit code and the JSON of a simulation on a test site."""
    outcome = case.run("simulate", *args, "--format", "json")
    return outcome.exit_code, json.loads(outcome.stdout)


def moved_flows(answer):
    """Return the totals of gained and lost flows, and of stops, that are not 0."""
    others = "nodes", "leaks_ended"
    return {name: n for name, n in answer["totals"].items() if n and name not in others}


def shifted_checks(answer):
    """Return the verb and the check of each error or warning that shifts."""
    return {(f["change"], f["check"]) for f in answer["findings"] if f["severity"] != "info"}


def stopped_nodes(fleet, *change):
    rows = fleet.json("simulate", *change)["rows"]
    return sorted({row["node"] for row in rows if row["change"] == "stops"})


@pytest.mark.parametrize(
    "place", ["daemon/manifests/conf/b.pp:5", "conf/b.pp:5", "Daemon::Conf::B"]
)
def test_made_local_the_leak_ends_and_each_host_keeps_its_own(place):
    exit_code, answer = simulate_json(LEAK, "--make-local", place)
    assert (exit_code, moved_flows(answer), shifted_checks(answer)) == (
        0,
        {"loses": 9},
        {("ends", "host-local")},
    )


def test_narrowing_also_takes_away_each_hosts_own():
    _, answer = simulate_json(LEAK, *COLLECTOR, ONLY_A)
    assert moved_flows(answer) == {"loses": 9, "loses_own": 3}
    own = {(row["node"], row["title"]) for row in answer["rows"] if row["own"] and row["title"]}
    assert own == {(f"hostname{n}.example.com", f"hostname{n}") for n in (1, 2, 3)}


def test_a_negated_tag_misses_a_nodes_own_export():
    _, answer = simulate_json(LEAK, *COLLECTOR, "Concat::Fragment <<| tag != 'daemon::conf::b' |>>")
    assert moved_flows(answer) == {"loses": 9}


def test_text_is_shown_only_with_diff():
    assert "rack RB" not in LEAK.run("simulate", *COLLECTOR, ONLY_A).stdout
    assert "diffs" not in simulate_json(LEAK, *COLLECTOR, ONLY_A)[1]
    shown = LEAK.run("simulate", *COLLECTOR, ONLY_A, "--diff").stdout
    assert "-loc = rack RB, host hostname2\n" in shown


def test_an_override_moves_fragments_in_the_file():
    same = "Concat::Fragment <<| target == '/etc/daemon/config' |>>"
    _, answer = simulate_json(LEAK, *COLLECTOR, f"{same} {{ order => '00' }}", "--diff")
    assert moved_flows(answer) == {}
    assert all("[Global]" in each["diff"] for each in answer["diffs"])
    assert sum(len(each["nodes"]) for each in answer["diffs"]) == 4


def test_a_collected_define_takes_its_fragment_with_it():
    _, answer = simulate_json(SiteCase("duplicates"), "--make-local", "site.pp:18", "--diff")
    peers = [each["diff"] for each in answer["diffs"] if each["path"] == "/etc/peers"]
    assert [diff.count("\n-peer ") for diff in peers] == [2]


@pytest.mark.parametrize("name", [name for name in SITE_NAMES if SiteCase(name).true_flows()])
def test_removing_a_collector_loses_only_what_it_took(name):
    case = SiteCase(name)
    took = {}
    for (resource, _, node), place in case.true_flows().items():
        took.setdefault(place, set()).add((node, resource))
    place = min(each for each in took if not each.startswith(DEBIAN_MODULES))
    _, answer = simulate_json(case, "--manifests", "site", "--remove", place)
    rows = [row for row in answer["rows"] if row["title"] and not row["own"]]
    rows = [row for row in rows if "stop" not in row["change"]]
    assert {(row["node"], f"{row['type']}[{row['title']}]") for row in rows} <= took[place]
    assert {row["change"] for row in rows} <= {"loses", "may lose"}


def test_a_second_collector_catches_what_the_first_lets_go():
    case = SiteCase("two-collectors")
    assert moved_flows(simulate_json(case, "--manifests", "site", "--remove", "site.pp:2")[1]) == {}
    assert moved_flows(simulate_json(case, "--manifests", "site", "--remove", "site.pp:7")[1]) == {
        "loses": 2
    }


def test_a_leak_that_begins_fails_the_run():
    arguments = "--add", "Sshkey <<| |>>", "--node", "web1", "--manifests", "site"
    arguments += "--boundary", "environment"
    exit_code, answer = simulate_json(SiteCase("demo"), *arguments)
    assert (exit_code, moved_flows(answer)) == (1, {"gains": 1})
    assert shifted_checks(answer) == {("begins", "cross-environment")}
    assert simulate_json(SiteCase("demo"), *arguments, "--fail-on", "error")[0] == 0


def test_a_new_collector_sees_its_classs_parameters():
    collector = "Haproxy::Balancermember <<| listening_service != $cluster |>>"
    _, answer = simulate_json(SiteCase("clusters"), "--add", collector, "--class", "ring")
    assert (answer["totals"]["nodes"], moved_flows(answer)["gains"]) == (4, 12)


def test_an_unknown_value_is_never_guessed():
    collector = """Sshkey <<| tag == "host_key_${lookup('x')}" |>>"""
    _, answer = simulate_json(SiteCase("demo"), "--add", collector, "--environment", "staging")
    assert moved_flows(answer) == {"may_gain": 8}


@pytest.mark.parametrize(
    ("collector", "reason"),
    [
        ("File <<| tag == 'banner' |>>", "exports File[banner of"),
        ("File <<| title == '/etc/primary' |>>", "exports File[/etc/primary] too"),
        ("Pool_member <<| |>>", "duplicate Concat::Fragment[pool member] inside"),
        ("File <<| tag == 1 |>>", "not a string"),
    ],
)
def test_what_stops_a_compile(collector, reason):
    outcome = SiteCase("duplicates").run(
        "simulate", "--add", collector, "--node", "left", "--format", "csv"
    )
    stops = [row for row in csv.DictReader(io.StringIO(outcome.stdout)) if row["change"] == "stops"]
    assert outcome.exit_code == 1
    assert {(row["node"], reason in row["reason"]) for row in stops} == {("left.example.com", True)}


def test_a_namesake_on_the_node_stops_it_even_if_it_is_an_uncollected_export(fleet):
    fleet.host("a").export("Host", "db", tag="wanted")
    fleet.host("b").export("Host", "db")
    fleet.host("c").declare("Host", "db")
    fleet.host("d")
    assert stopped_nodes(fleet, "--add", "Host <<| tag == 'wanted' |>>") == ["b", "c"]


def test_a_dependency_that_is_missing_or_lost_stops_the_node(fleet):
    fleet.manifest("taker", "class taker { File <<| |>> }")
    sender = fleet.host("a")
    exports = [sender.export("File", "/d"), sender.export("File", "/d/f", require="File[/d]")]
    fleet.host("b").collect(exports)
    fleet.host("c")
    collector = "File <<| title == '/d/f' |>>"
    assert stopped_nodes(fleet, "--add", collector, "--node", "c") == ["c"]
    assert stopped_nodes(fleet, "--replace", "init.pp:1", "--with", collector) == ["b"]


@pytest.mark.parametrize(
    ("written", "own"), [("", "loses"), ("port => 80", None), ("port => $port", "may lose")]
)
def test_a_default_is_seen_by_other_nodes_but_not_by_its_own(fleet, written, own):
    fleet.manifest("sender", f"class sender {{ @@member {{ 'm': {written} }} }}")
    fleet.manifest("taker", "class taker { Member <<| |>> }")
    fleet.manifest("member", "define member ($port = 80) { notify { $title: } }")
    export = fleet.host("a").export("Member", "m", port=80)
    fleet.host("b")
    for host in fleet.hosts:
        host.collect([export])
        host.add(host.find("Member", "m"), "Notify", "m", at=("member/manifests/init.pp", 1))
    change = "--replace", "taker/manifests/init.pp:1", "--with", "Member <<| port == 80 |>>"
    answer = fleet.json("simulate", *change)
    rows = {(row["change"], row["node"], row["title"]) for row in answer["rows"]}
    left = {("left with nothing", "a", "")} if own == "loses" else set()
    assert rows == ({(own, "a", "m")} if own else set()) | left
    assert any("defaults" in each for each in answer["notices"]) == (own == "loses")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ([], 2, "Name one change"),
        (["--add", "File <<| |>>", "--add", "Host <<| |>>"], 2, "Name one change"),
        (["--replace", "a.pp:1"], 2, "go together"),
        (["--make-local", "a.pp:1", "--node", "a"], 2, "where --add"),
        (["--remove", "conf.pp:4"], 2, "--manifests"),
        (["--manifests", "site", "--remove", "conf.pp:5"], 2, "conf.pp:4"),
        (["--manifests", "site", "--remove", "conf.pp"], 2, "FILE:LINE"),
        ([*COLLECTOR, "File <<| |>>"], 2, "takes Concat::Fragment"),
        (["--add", "File <<| tag = 'a' |>>"], 2, "'=='"),
        (["--add", "File <| |>"], 2, "virtual"),
        (["--add", ""], 2, "Cannot read"),
        (["--add", ONLY_A, "--diff", "--format", "csv"], 2, "--diff"),
        (["--add", "Concat::Fragmnet <<| |>>"], 3, "Concat::Fragment"),
        (["--add", ONLY_A, "--node", "hostnaem1"], 3, "hostname1"),
        (["--add", ONLY_A, "--class", "deamon::a"], 3, "daemon::a"),
        (["--add", ONLY_A, "--environment", "prod"], 3, "No node is in"),
        (["--make-local", "conf/b.pp:99"], 3, "No export is declared"),
    ],
)
def test_a_slip_is_refused_rather_than_passed_as_harmless(arguments, exit_code, message):
    outcome = LEAK.run("simulate", *arguments)
    assert (outcome.exit_code, outcome.stdout) == (exit_code, "")
    assert message in outcome.stderr


@pytest.mark.parametrize(("override", "stops"), [("", True), ("{ require => undef }", False)])
def test_the_stops_and_the_findings_agree_on_an_override(override, stops):
    collector = f"Notify <<| tag == 'alert' |>> {override}"
    arguments = "--manifests", "site", "--replace", "site.pp:48", "--with", collector
    _, answer = simulate_json(SiteCase("broken-exports"), *arguments)
    stopped = {row["node"] for row in answer["rows"] if row["change"] == "stops"}
    assert stopped == ({"alerts.example.com"} if stops else set())
    assert (("ends", "missing-dependency") in shifted_checks(answer)) != stops


@pytest.mark.parametrize(("needed", "stops"), [("Package['nope']", 1), ("Class['pool']", 0)])
def test_a_relationship_that_an_override_adds_is_checked(needed, stops):
    collector = f"Notify <<| title == 'alert cache1' |>> {{ require => {needed} }}"
    _, answer = simulate_json(SiteCase("broken-exports"), "--add", collector, "--node", "lb")
    assert answer["totals"]["stops"] == stops


@pytest.mark.parametrize(("declared", "stops"), [("$port", 0), ("$host = 'x'", 1)])
def test_a_node_stops_on_a_parameter_that_its_define_lacks(fleet, declared, stops):
    fleet.manifest("watch", f"define watch ({declared}) {{}}")
    fleet.host("a").export("Watch", "a", port=80)
    fleet.host("b")
    assert (
        fleet.json("simulate", "--add", "Watch <<| |>>", "--node", "b")["totals"]["stops"] == stops
    )


def test_one_more_stopped_node_grows_the_finding():
    arguments = "--add", "Notify <<| tag == 'alert' |>>", "--node", "lb"
    _, answer = simulate_json(SiteCase("broken-exports"), *arguments)
    assert shifted_checks(answer) == {("grows", "missing-dependency")}


def test_a_stop_begins_its_finding_even_without_manifests():
    _, answer = simulate_json(SiteCase("duplicates"), "--add", "Host <<| |>>", "--node", "left")
    assert (answer["totals"]["stops"], shifted_checks(answer)) == (
        1,
        {("begins", "duplicate-export")},
    )


def test_a_define_that_exports_does_not_collide_with_its_own_export():
    _, answer = simulate_json(
        SiteCase("backups"), "--add", "Concat::Fragment <<| |>>", "--node", "vault"
    )
    assert answer["totals"]["stops"] == 0


def test_a_place_that_fits_two_files_is_refused(fleet):
    sender = fleet.host("a")
    fleet.host("b").collect([sender.export("Host", "h", "one"), sender.export("User", "u", "two")])
    refused = fleet.run("simulate", "--make-local", "init.pp:1")
    assert refused.exit_code == 2
    assert "one/manifests/init.pp:1, two/manifests/init.pp:1" in refused.stderr
    rows = fleet.rows("simulate", "--make-local", "two/manifests/init.pp:1")
    assert {row["title"] for row in rows if row["change"] == "loses"} == {"u"}
