"""`simulate --retire`, and a changed collector in one environment."""

import pytest

from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit


@pytest.fixture
def pools(fleet):
    """One balancer has two members. The other, in staging, has one."""
    for environment, balancer, members in (("production", "lb", "ab"), ("staging", "trial", "c")):
        hosts = [fleet.host(name, environment) for name in members]
        exports = [host.export("Host", host.name, tag=environment) for host in hosts]
        fleet.host(balancer, environment).collect(exports)
    return fleet


def changes(fleet, *args):
    """Return the node, the change and the title of each row of a simulation."""
    rows = fleet.rows("simulate", *args)
    return [(row["node"], row["change"], row["title"]) for row in rows if row["node"]]


def test_one_member_of_two(pools):
    assert changes(pools, "--retire", "a") == [("lb", "loses", "a")]
    assert pools.run("simulate", "--retire", "a").exit_code == 0
    assert pools.run("simulate", "--retire", "a", "--fail-on", "loss").exit_code == 1


@pytest.mark.parametrize("output_format", ["table", "json", "markdown", "sarif"])
def test_the_last_members(pools, output_format):
    result = pools.run("simulate", "--retire", "a", "--retire", "b", "--format", output_format)
    assert (result.exit_code, "gets no Host" in result.stdout) == (1, True)
    assert changes(pools, "--retire", "[ab]")[0] == ("lb", "left with nothing", "")


def test_a_receiver_that_goes_too_loses_nothing(pools):
    assert changes(pools, "--retire", "c", "--retire", "trial") == []


def test_a_peer_that_keeps_its_own_is_not_left_with_nothing(fleet):
    fleet.sharing(["peer one\n", "peer two\n"])
    result = fleet.run("simulate", "--retire", "n2", "--diff")
    assert (result.exit_code, "-peer two" in result.stdout) == (0, True)


def test_what_a_query_reads_is_lost_too(pools):
    pools.host("monitor").include("reader")
    query = 'resources { type = "Host" and exported = true and title = "a" }'
    pools.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    assert changes(pools, "--retire", "a") == [
        ("monitor", "left with nothing", ""),
        ("lb", "loses", "a"),
        ("monitor", "loses", "a"),
    ]


@pytest.mark.parametrize(("retired", "is_lost"), [("a", True), ("b", False)])
def test_a_query_of_facts_loses_the_node_that_it_returns(pools, retired, is_lost):
    pools.host("monitor").include("reader")
    query = 'inventory[certname] { certname = "a" }'
    pools.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    lost = [change for change in changes(pools, "--retire", retired) if change[0] == "monitor"]
    assert lost == [("monitor", "left with nothing", ""), ("monitor", "loses", "a")] * is_lost


def test_a_count_is_no_flow_and_is_noted(pools):
    pools.host("monitor").include("reader")
    pools.manifest("reader", "class reader { $rows = puppetdb_query('nodes[count()] {}') }")
    notices = pools.json("simulate", "--retire", "a")["notices"]
    assert any("On monitor, the query at" in notice for notice in notices)


def test_the_rarest_loss_is_shown_first_among_many(pools):
    key = pools.hosts[0].export("Sshkey", "a")
    for number in range(15):
        pools.host(f"b{number}").collect([key])
    lines = [line.split() for line in pools.run("simulate", "--retire", "a").stdout.splitlines()]
    rarest = lines.index(["Host", "1", "lost", "lb"])
    assert lines[rarest + 1][:3] == ["Sshkey", "15", "lost"]


def test_a_receiver_that_needs_what_it_loses_stops(pools):
    needy = pools.host("d").export("Notify", "d", require="Host[a]")
    pools.hosts[2].collect([needy])
    assert ("lb", "stops", "d") in changes(pools, "--retire", "a")


@pytest.mark.parametrize(
    ("title", "outcome"),
    [
        ("'/etc/targets/a'", "stops"),
        ("\"/etc/targets/${lookup('peer')}\"", "may stop"),
        ("lookup('certificate')", None),
        ("\"/etc/${lookup('certificate')}\"", None),
    ],
)
def test_a_computed_reference_in_another_class_predicts_no_stop(fleet, title, outcome):
    exports = [fleet.host(name).export("File", f"/etc/targets/{name}") for name in "ab"]
    hub = fleet.host("hub")
    hub.collect(exports)
    hub.include("portal")
    fleet.manifest("taker", "class taker { File <<| |>> }")
    fleet.manifest("portal", f"class portal {{ service {{ 's': require => File[{title}] }} }}")
    answer = fleet.json("simulate", "--retire", "a")
    stops = [row["change"] for row in answer["rows"] if "stop" in row["change"]]
    assert stops == ([outcome] if outcome else [])
    assert fleet.run("simulate", "--retire", "a").exit_code == (1 if outcome else 0)


def hub_with_computed_reference(fleet, code, edge, collector="File <<| |>>"):
    """The hub collects the files /a and /b, and its catalog has one (source, kind, target) edge."""
    exports = [fleet.host(name).export("File", f"/{name}") for name in "ab"]
    hub = fleet.host("hub")
    hub.collect(exports)
    hub.declare("Exec", "sync", inside="portal")
    source, kind, target = edge.split()
    ends = [{"type": "File" if "/" in end else "Exec", "title": end} for end in (source, target)]
    hub.edges.append({"source": ends[0], "target": ends[1], "relationship": kind})
    fleet.manifest("taker", f"class taker {{ {collector} }}")
    fleet.manifest("portal", f"class portal {{ $seed = lookup('seed')\n {code} }}")


SUBSCRIBES = "exec { 'sync': subscribe => File[$seed] }"


@pytest.mark.parametrize(
    ("code", "edge", "stops"),
    [
        (SUBSCRIBES, "/a subscription-of sync", True),
        (SUBSCRIBES, "/b subscription-of sync", False),
        (SUBSCRIBES, "/a notifies sync", False),
        ("$file = File[$seed]\n exec { 'sync': require => $file }", "/a required-by sync", True),
        ("exec { 'sync': before => File[$seed] }", "sync before /a", True),
        ("Exec['sync'] -> File[$seed]", "sync before /a", True),
        ("File[$seed] ~> Exec['sync']", "/b notifies sync", False),
    ],
)
def test_the_stored_catalog_tells_what_a_computed_reference_names(fleet, code, edge, stops):
    hub_with_computed_reference(fleet, code, edge)
    assert (("hub", "stops", "/a") in changes(fleet, "--retire", "a")) == stops
    assert fleet.run("simulate", "--retire", "a").exit_code == (1 if stops else 0)


@pytest.mark.parametrize(
    ("code", "edge", "collector", "exit_code"),
    [
        ("Exec['sync'] -> File[$seed]", "sync before /a", "Exec['sync'] -> File <<| |>>", 3),
        ("File[$seed] ~> Exec['sync']", "/a notifies sync", "File <<| |>>", 3),
        ("File[$seed] ~> User[x]", "/a notifies sync", "File <<| |>> { notify => Exec[sync] }", 0),
    ],
)
def test_an_arrow_may_have_another_origin(fleet, code, edge, collector, exit_code):
    hub_with_computed_reference(fleet, code, edge, collector)
    assert fleet.run("simulate", "--retire", "a").exit_code == exit_code


@pytest.mark.parametrize(("retired", "exit_code"), [("a", 3), ("idle", 0)])
def test_a_snapshot_cannot_tell_what_a_computed_reference_names(fleet, retired, exit_code):
    hub_with_computed_reference(fleet, SUBSCRIBES, "/a subscription-of sync")
    fleet.host("idle")
    saved = fleet.folder / "fleet.snapshot"
    pdbaudit("snapshot", "--from", fleet.archive(), saved)
    result = pdbaudit("simulate", "--retire", retired, "--from", saved, "--manifests", fleet.code())
    assert result.exit_code == exit_code
    assert ("portal/manifests/init.pp:2" in result.stderr) == (exit_code == 3)


@pytest.mark.parametrize("name", ["nobody", "*"])
def test_no_node_or_every_node(pools, name):
    assert pools.run("simulate", "--retire", name).exit_code == 3


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_collector_is_removed_in_one_environment(pools, is_shared):
    code = FleetBuilder(pools.folder)
    for environment in ("production", "staging"):
        code.manifest("taker", "class taker { Host <<| tag == $::environment |>> }", environment)
    folder = code.code() / "environments/production/modules" if is_shared else code.code()
    removal = "--manifests", folder, "--remove", "taker/manifests/init.pp:1"
    assert [change for _, change, _ in changes(pools, *removal)].count("loses") == 3
    assert changes(pools, *removal, "--environment", "staging") == [
        ("trial", "left with nothing", ""),
        ("trial", "loses", "c"),
    ]
    replacement = *removal[:2], "--replace", removal[3], "--with", "Host <<| |>>"
    gains = changes(pools, *replacement, "--environment", "production")
    assert gains == [("lb", "gains", "c")]
