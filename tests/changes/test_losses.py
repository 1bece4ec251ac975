"""Which losses fail a change, and which look-alikes do not."""

import json

import pytest

from tests.support.catalog import FRAGMENT, manifest_path
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit
from tests.support.site_case import SiteCase

HOSTS = 'resources[title] { type = "Host" and exported = true }'


class Change:
    """Two fleets, which `diff` and `report` must judge alike."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("old", "new"):
            (folder / name).mkdir()
        self.old, self.new = FleetBuilder(folder / "old"), FleetBuilder(folder / "new")

    def left_with_nothing(self, *args):
        """Return the nodes that `diff` says are left with nothing, and check `report` too."""
        old, new = self.old.archive(), self.new.archive()
        diff = pdbaudit("diff", old, new, "--format", "json", *args)
        rows = json.loads(diff.stdout)["rows"]
        nodes = sorted({row["node"] for row in rows if row["change"] == "left with nothing"})
        report = "report", "--dir", self.folder / "reports", *args, "--from"
        pdbaudit(*report, old)
        assert ("Collapsed" in pdbaudit(*report, new).stdout) == bool(nodes)
        assert diff.exit_code == 1 or not nodes
        return nodes

    def fails_on_loss(self, *args):
        """Return whether `diff --fail-on loss` exits 1, and check that `report` agrees."""
        old, new, args = self.old.archive(), self.new.archive(), ("--fail-on", "loss", *args)
        report = "report", "--dir", self.folder / "reports", *args, "--from"
        pdbaudit(*report, old)
        fails = pdbaudit("diff", old, new, *args).exit_code == 1
        assert (pdbaudit(*report, new).exit_code == 1) == fails
        return fails


@pytest.fixture
def change(tmp_path):
    return Change(tmp_path)


def pool(fleet, members="ab", taken="ab", inside="web", title="{}", taker="taker", type_="Host"):
    """The hosts a and b may each export, and lb collects some of that."""
    exports = {}
    for name in "ab":
        host = fleet.host(name)
        if name in members:
            exports[name] = host.export(type_, title.format(name), inside)
    balancer = fleet.host("lb")
    if taker:
        balancer.collect([exports[name] for name in taken], inside=taker)
    return balancer, exports


@pytest.mark.parametrize(
    ("afterwards", "nodes"),
    [
        ({"taken": ""}, ["lb"]),
        ({"members": "", "taken": ""}, ["lb"]),
        ({"taken": "a"}, []),
        ({"taker": None}, []),
        ({"taker": "balancer"}, []),
        ({"inside": "frontend"}, []),
        ({"title": "member {}"}, []),
        ({"inside": "frontend", "title": "member {}"}, []),
    ],
    ids=str,
)
def test_the_last_of_a_pool_counts_unless_it_is_renamed_or_no_longer_asked_for(
    change, afterwards, nodes
):
    pool(change.old)
    pool(change.new, **afterwards)
    assert change.left_with_nothing() == nodes


@pytest.mark.parametrize(("queried_before", "nodes"), [(True, ["lb"]), (False, [])])
def test_only_a_new_query_takes_the_place_of_a_collector(change, queried_before, nodes):
    old_balancer, _ = pool(change.old)
    new_balancer, _ = pool(change.new, taken="")
    new_balancer.include("reader")
    if queried_before:
        old_balancer.include("reader")
    change.new.manifest("reader", f"class reader {{ $rows = puppetdb_query('{HOSTS}') }}")
    assert change.left_with_nothing("--manifests", change.new.code()) == nodes


@pytest.mark.parametrize(
    ("balancer", "fails"), [("narrower", True), ("gone", False), ("without a catalog", False)]
)
def test_only_a_node_that_is_still_seen_can_lose_a_flow(change, balancer, fails):
    for fleet in (change.old, change.new):
        narrowed, exports = pool(fleet, taken="ab" if fleet is change.old else "a")
        fleet.host("other").collect(exports.values(), inside="monitor")
    if balancer == "gone":
        change.new.hosts.remove(narrowed)
    elif balancer == "without a catalog":
        narrowed.compiled = None
    assert change.fails_on_loss() == fails
    states = change.old.archive(), change.new.archive()
    assert "leaked flow" not in pdbaudit("diff", *states).stdout


def test_a_query_in_the_place_of_a_collector_loses_nothing(change):
    pool(change.old)
    pool(change.new, taker=None)[0].include("reader")
    change.new.manifest("reader", f"class reader {{ $rows = puppetdb_query('{HOSTS}') }}")
    assert not change.fails_on_loss("--manifests", change.new.code())


@pytest.mark.parametrize(
    ("afterwards", "exit_code"),
    [
        ("puppetdb_query(lookup('q'))", 3),
        (f"""puppetdb_query('{HOSTS[:-1]} and title = "a" }}')""", 1),
    ],
)
def test_an_answer_that_is_no_longer_known_is_neither_lost_nor_clean(change, afterwards, exit_code):
    for fleet, call in ((change.old, f"puppetdb_query('{HOSTS}')"), (change.new, afterwards)):
        pool(fleet)[0].include("reader")
        fleet.manifest("reader", f"class reader {{ $rows = {call} }}")
    code = "--old-manifests", change.old.code(), "--manifests", change.new.code()
    result = pdbaudit(
        "diff", change.old.archive(), change.new.archive(), *code, "--fail-on", "loss"
    )
    assert (result.exit_code, "loses" in result.stdout) == (exit_code, exit_code == 1)


@pytest.mark.parametrize("is_leak", [False, True])
def test_a_copy_that_outlived_its_export_is_lost_unless_it_leaked(tmp_path, is_leak):
    def report(members, taken):
        fleet = FleetBuilder(tmp_path)
        hosts = [fleet.host("a"), fleet.host("b", "staging" if is_leak else "production")]
        exports = [host.export("User", host.name) for host in hosts]
        fleet.host("lb").collect(exports[:taken])
        if members == 1:
            hosts[1].remove("User", "b")
        options = "--check", "cross-environment", "--fail-on", "loss"
        return fleet.run("report", "--dir", tmp_path / "reports", *options).stdout

    report(members=2, taken=2)
    assert "lost some" not in report(members=1, taken=2)
    assert ("lb lost some User." in report(members=1, taken=1)) != is_leak


def pool_in_define(fleet, listens=("shop",), collects=True, taken="ab", profile="lb", members="ab"):
    """As with puppetlabs-haproxy: profile::lb declares a listen, and a define in that collects."""
    exports = {name: fleet.host(name).export("Pool::Member", name, "web") for name in members}
    balancer = fleet.host("lb")
    other_profile = balancer.include("profile::stats")
    balancer.add(other_profile, "Pool::Listen", "stats", at=(manifest_path("profile::stats"), 1))
    for title in listens:
        name = f"profile::{profile}"
        declared_at = manifest_path(name), 1
        listen = balancer.add(balancer.include(name), "Pool::Listen", title, at=declared_at)
        if collects:
            at = manifest_path("pool::listen"), 1
            collector = balancer.add(listen, "Pool::Collect", title, at=at)
            for member in taken:
                balancer.add(collector, "Pool::Member", member, exports[member]["parameters"])
    return balancer


@pytest.mark.parametrize(
    ("afterwards", "nodes"),
    [
        ({"collects": False}, ["lb"]),
        ({"listens": ["store"], "taken": ""}, ["lb"]),
        ({"listens": ["store"]}, []),
        ({"profile": "edge"}, []),
        ({"listens": []}, []),
        ({"collects": False, "members": ""}, []),
    ],
    ids=str,
)
def test_a_collector_in_a_define_is_judged_by_the_class_around_it(change, afterwards, nodes):
    pool_in_define(change.old)
    pool_in_define(change.new, **afterwards)
    assert change.left_with_nothing() == nodes


def test_a_collapse_in_a_define_stays_open_until_the_profile_goes(tmp_path):
    def report(**state):
        fleet = FleetBuilder(tmp_path)
        pool_in_define(fleet, **state)
        return fleet.run("report", "--dir", tmp_path / "reports", "--all").stdout

    assert "Collapsed" not in report()
    assert "Collapsed" in report(collects=False)
    assert "Collapsed" in report(collects=False)
    assert "Collapsed" not in report(listens=[])


def test_another_declaration_does_not_make_up_for_it(change):
    for fleet, taken in ((change.old, "ab"), (change.new, "")):
        balancer, _ = pool(fleet, taken=taken)
        balancer.collect([fleet.hosts[0].export("Host", "mail", "mail")])
    assert change.left_with_nothing() == ["lb"]


def test_a_receiver_that_has_yet_to_run_is_not_judged(change):
    _, exports = pool(change.old)
    balancer, _ = pool(change.new, taken="", title="member {}")
    balancer.collect(exports.values())
    assert change.left_with_nothing() == []


@pytest.mark.parametrize("accepted", [False, True])
def test_a_leak_may_end_whether_or_not_it_is_accepted(change, accepted):
    for fleet, is_leaking in ((change.old, True), (change.new, False)):
        member = fleet.host("a", facts={"dc": "east"}).export("Host", "a")
        fleet.host("near", facts={"dc": "east"}).collect([member])
        fleet.host("far", facts={"dc": "west"}).collect([member] * is_leaking)
    policy = change.folder / "policy.toml"
    rule = '[[allow]]\ncheck = "cross-boundary"\nreason = "later"\n'
    policy.write_text('boundaries = ["dc"]\n' + rule * accepted)
    assert change.left_with_nothing("--policy", policy) == []
    states = change.old.archive(), change.new.archive()
    assert pdbaudit("diff", *states, "--policy", policy, "--fail-on", "loss").exit_code == 0
    assert pdbaudit("diff", *states).exit_code == 1


def test_a_crossing_that_is_only_info_is_wanted(change):
    for fleet, is_monitored in ((change.old, True), (change.new, False)):
        check = fleet.host("trial", "staging").export("Nagios_service", "trial")
        fleet.host("monitor").collect([check] * is_monitored)
    assert change.left_with_nothing() == ["monitor"]


def test_a_node_that_stops_applying_its_own_is_left_with_nothing(change):
    change.old.sharing(["peer one\n", "peer two\n"])
    hosts = [change.new.host(name) for name in ("n1", "n2")]
    exports = [h.export(FRAGMENT, h.name, target="/etc/app.conf", content="peer\n") for h in hosts]
    for host, taken in zip(hosts, (exports, exports[:1]), strict=True):
        host.concat("/etc/app.conf")
        host.collect(taken)
    assert change.left_with_nothing() == ["n2"]


@pytest.mark.parametrize(("fail_on", "exit_code"), [("warning", 1), ("error", 0), ("never", 0)])
def test_to_be_left_with_nothing_is_a_warning(fleet, fail_on, exit_code):
    pool(fleet)
    assert fleet.run("simulate", "--retire", "[ab]", "--fail-on", fail_on).exit_code == exit_code


@pytest.mark.parametrize(
    ("type_", "exit_code"), [("Nagios_service", 0), ("Haproxy::Balancermember", 1)]
)
def test_a_retired_hosts_checks_may_go_but_not_the_last_of_a_pool(fleet, type_, exit_code):
    balancer, _ = pool(fleet, type_=type_)
    balancer.collect([fleet.host("db").export(type_, "db", "db")])
    assert fleet.run("simulate", "--retire", "db").exit_code == exit_code


@pytest.mark.parametrize(("is_exported", "exit_code"), [(True, 0), (False, 1)])
def test_a_retired_hosts_own_file_goes_with_it(fleet, is_exported, exit_code):
    hosts, taker = [fleet.host(name) for name in "ab"], fleet.host("taker")
    for host in hosts:
        path = f"/etc/keys.d/{host.name}"
        taker.collect([host.export(FRAGMENT, host.name, target=path, content="key\n")])
        if is_exported:
            taker.collect([host.export("Concat", path, line=2)])
            at = "concat/manifests/init.pp", 122
            taker.add(taker.find("Concat", path), "Concat_file", path, {}, at)
        else:
            taker.concat(path)
    assert fleet.run("simulate", "--retire", "a").exit_code == exit_code


def test_the_proven_fix_and_the_harmful_one_read_differently():
    case, comment = SiteCase("daemon-leak"), ("--format", "markdown", "--fail-on", "loss")
    good = case.run("simulate", "--make-local", "conf/b.pp:5", *comment)
    narrower = "--with", "Concat::Fragment <<| tag == 'daemon::conf::a' |>>"
    bad = case.run("simulate", "--manifests", "site", "--replace", "conf.pp:4", *narrower, *comment)
    assert (good.exit_code, bad.exit_code) == (0, 1)
    assert "no new errors or warnings" in good.stdout and "9 leaked flows ended" in good.stdout
    assert "3 nodes left with nothing, 3 own exports lost" in bad.stdout


@pytest.mark.parametrize(("is_now_local", "nodes"), [(True, []), (False, ["n1"])])
def test_an_own_export_that_becomes_local_is_not_lost(change, is_now_local, nodes):
    for fleet in (change.old, change.new):
        host = fleet.host("n1")
        host.concat("/etc/wg0.conf")
        host.export(FRAGMENT, "peer", target="/etc/wg0.conf", content="[Peer]\n")
        interface = {"target": "/etc/wg0.conf", "content": "[Interface]\n"}
        if fleet is change.old:
            host.collect([host.export(FRAGMENT, "interface", line=2, **interface)])
        elif is_now_local:
            host.declare(FRAGMENT, "interface", "sender", **interface)
        host.include("taker")
    assert change.left_with_nothing() == nodes


@pytest.mark.parametrize(("taken", "verb", "exit_code"), [("z", "grows", 1), ("x", "shrinks", 0)])
def test_a_leak_that_reaches_a_new_node_grows_though_it_has_fewer_rows(
    change, taken, verb, exit_code
):
    for fleet, leaked in ((change.old, "xy"), (change.new, taken)):
        users = {name: fleet.host(name, "staging").export("User", name) for name in "xyz"}
        fleet.host("staging-lb", "staging").collect(users.values())
        fleet.host("lb").collect([users[name] for name in leaked])
    states = change.old.archive(), change.new.archive()
    result = pdbaudit("diff", *states, "--boundary", "environment", "--format", "json")
    verbs = [finding["change"] for finding in json.loads(result.stdout)["findings"]]
    assert (verbs, result.exit_code) == ([verb], exit_code)
