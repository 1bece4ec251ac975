"""One end is local where it should be exported: a lost `@@`, or `<| |>` for `<<| |>>`."""

import pytest

from tests.support.catalog import FRAGMENT

LOST = [("uncollected-export", "api on search", "search", "")]
EMPTY = [("empty-collector", "", "", "vault")]


def add_monitor(fleet, type_, query="tag == 'watched'"):
    """Add a monitor that collects one export, and has a resource of its own with the same tag."""
    fleet.manifest("taker", f"class taker {{ {type_} <<| {query} |>> }}")
    export = fleet.host("web").export(
        type_, "https", tag="watched", target="/etc/probes", content=""
    )
    monitor = fleet.host("monitor")
    monitor.collect([export])
    monitor.concat("/etc/probes")
    monitor.declare(type_, "self on monitor", tag="watched", target="/etc/probes")
    return fleet.host("search")


@pytest.mark.parametrize(("tag", "alarms"), [("watched", LOST), ("other", []), ([], [])])
def test_a_define_with_the_tag_that_another_node_collects(fleet, tag, alarms):
    add_monitor(fleet, "Probe").declare("Probe", "api on search", tag=tag)
    assert fleet.alarms() == alarms


@pytest.mark.parametrize("output_format", ["table", "json", "sarif", "markdown"])
def test_every_format_names_the_line(fleet, output_format):
    add_monitor(fleet, "Probe").declare("Probe", "api on search", line=7, tag="watched")
    result = fleet.run("audit", "--tag", "watched", "--format", output_format)
    assert "Write @@ before probe at local/manifests/init.pp:7" in result.stdout.replace("\\", "")


def test_a_virtual_resource_is_tagged_for_its_own_node(fleet):
    fleet.manifest("local", "class local { @probe { 'x': } Probe <| tag == 'watched' |> }")
    add_monitor(fleet, "Probe").declare("Probe", "api on search", tag="watched")
    assert fleet.alarms() == []


def test_a_node_may_both_keep_and_export_a_resource(fleet):
    search = add_monitor(fleet, "Probe")
    search.declare("Probe", "api on search", tag="watched")
    fleet.hosts[1].collect([search.export("Probe", "remote api", tag="watched")])
    assert fleet.alarms() == []


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("type_", [FRAGMENT, "Probe"])
def test_a_fragment_with_no_file_on_its_own_node(fleet, type_, has_file):
    search = add_monitor(fleet, type_, "target == '/etc/probes'")
    local = search.declare(type_, "api on search", target="/etc/probes")
    if type_ != FRAGMENT:
        at = "probe/manifests/init.pp", 2
        search.add_fragment(local, "a probe", {"target": "/etc/probes"}, at)
    if has_file:
        search.concat("/etc/probes")
    assert fleet.alarms() == ([] if has_file else LOST)


@pytest.mark.parametrize(("tag", "alarms"), [("watched", LOST), ("other", [])])
def test_a_native_resource_is_judged_by_its_manifest(fleet, tag, alarms):
    title = "api on ${trusted['hostname']}"
    fleet.manifest("search", f'class search {{ nagios_service {{ "{title}": tag => {tag} }} }}')
    add_monitor(fleet, "Nagios_service").include("search")
    assert fleet.alarms() == alarms


def test_peers_that_all_lost_it(fleet):
    fleet.manifest("ring", "class ring { Peer <<| tag == 'ring' |>> }")
    for name in ("n1", "n2"):
        fleet.host(name).declare("Peer", name, "ring", tag="ring")
    assert [title for _, title, _, _ in fleet.alarms()] == ["n1", "n2"]


@pytest.mark.parametrize(
    ("code", "is_collected_elsewhere", "alarms"),
    [
        ("Host <| tag == 'backup' |>", False, EMPTY),
        ("Host <| |>", False, EMPTY),
        ("Host <| |> ~> Service['dns']", False, EMPTY),
        ("Host <| tag == 'backup' |>", True, EMPTY),
        ("@host { 'a': } Host <| tag == 'backup' |>", False, EMPTY),
        ("@host { 'a': } Host <| tag == 'backup' |>", True, []),
        ("@host { 'a': } Host <| |>", False, []),
        ("host { 'a': } Host <| |> -> Service['dns']", False, []),
        ("Host <| |> -> Service['dns']", True, []),
        ("Host <| tag == 'other' |>", False, []),
    ],
)
def test_single_angles(fleet, code, is_collected_elsewhere, alarms):
    fleet.manifest("vault", f"class vault {{ {code} }}")
    export = fleet.host("app").export("Host", "app", tag="backup")
    fleet.host("vault").include("vault")
    if is_collected_elsewhere:
        fleet.host("other").collect([export])
    assert fleet.alarms() == alarms


def test_single_angles_among_peers_are_one_finding(fleet):
    fleet.manifest("keys", "class keys { @@sshkey { $fqdn: } Sshkey <| |> }")
    for name in "ab":
        fleet.host(name).export("Sshkey", name, "keys")
    (finding,) = fleet.json("audit")["findings"]
    assert finding["fix"] == "Write <<| |>> in place of <| |> at keys/manifests/init.pp:1."


def test_an_override_is_not_blamed_for_a_collector_that_runs_nowhere(fleet):
    fleet.manifest("vault", "class vault { host { 'a': } Host <| tag == 'x' |> { ip => '::1' } }")
    fleet.manifest("taker", "class taker { Host <<| tag == 'x' |>> }")
    fleet.host("app").export("Host", "app", tag="x")
    fleet.host("vault").include("vault")
    assert fleet.alarms() == [("uncollected-export", "app", "app", "")]


@pytest.mark.parametrize(
    ("title", "has_other_use", "is_lost"),
    [("api on search", False, True), ("api", False, False), ("api on search", True, False)],
)
def test_the_one_untagged_instance_that_is_not_exported(fleet, title, has_other_use, is_lost):
    fleet.manifest("taker", "class taker { Probe <<| |>> }")
    web = fleet.host("web")
    export = web.export("Probe", "https on web")
    if has_other_use:
        web.declare("Probe", "disk on web", line=9)
    fleet.host("search").declare("Probe", title)
    fleet.host("monitor").collect([export])
    assert fleet.alarms() == LOST * is_lost


@pytest.mark.parametrize(
    ("title", "lost"),
    [("nrpe", 0), ("api on ${trusted['hostname']}", 2), ("api on ${lookup('site')}", 2)],
)
def test_a_title_that_several_nodes_declare_was_never_an_export(fleet, title, lost):
    fleet.manifest("search", f'class search {{ file {{ "/etc/{title}": tag => watched }} }}')
    add_monitor(fleet, "File").include("search")
    fleet.host("other").include("search")
    assert len(fleet.alarms("--check", "uncollected-export")) == lost
