"""Exports that their receiver refuses. tests/sites/rejections holds these against the compiler."""

import pytest

from tests.support.catalog import FRAGMENT

REJECTED = [("rejected-export", "a", "a", "")]


def add_exported_job(fleet, parameters, collector="Job <<| |>>", body="", **given):
    """Export a define with these parameters. Return its receiver, which compiled long before."""
    fleet.manifest("job", f"define job ({parameters}) {{ {body} }}")
    fleet.manifest("taker", f"class taker {{ {collector} }}")
    receiver = fleet.host("server", minute=-14400)
    receiver.include("taker")
    fleet.host("a").export("Job", "a", **given)
    return receiver


def rejected(fleet):
    return fleet.alarms("--check", "rejected-export")


@pytest.mark.parametrize(
    ("parameters", "given", "alarms"),
    [
        ("$port = 1", {"retention": 7}, REJECTED),
        ("$port = 1", {"port": 7, "noop": True, "tag": "x", "name": "n"}, []),
        ("Optional[String] $port", {}, REJECTED),
        ("Optional[String] $port = undef", {}, []),
    ],
)
def test_parameters_are_held_against_the_define(fleet, parameters, given, alarms):
    add_exported_job(fleet, parameters, **given)
    assert rejected(fleet) == alarms


@pytest.mark.parametrize(
    ("collector", "alarms"),
    [
        ("Job <<| |>> { port => 1 }", []),
        ("Job <<| |>> { * => $more }", []),
        ("Job { port => 1 } Job <<| |>>", []),
        ("::Job['a'] { port => 1 } Job <<| |>>", []),
        ("Resource['job'] { port => 1 } Job <<| |>>", []),
        ("Other['job'] { port => 1 } Job <<| |>>", REJECTED),
        ("Job <<| tag == 'other' |>>", []),
        ("Job { noop => true } Other { port => 1 } Job <<| |>> { tag => 'x' }", REJECTED),
    ],
)
def test_a_receiver_may_supply_what_is_required(fleet, collector, alarms):
    add_exported_job(fleet, "$port", collector)
    assert rejected(fleet) == alarms


def test_many_overrides_for_other_exports_supply_nothing(fleet):
    titles = [f"other{number}" for number in range(30)]
    overrides = f"{titles}.each |$each| {{ Job <<| title == $each |>> {{ port => 1 }} }}"
    add_exported_job(fleet, "$port", f"Job <<| |>> {overrides}")
    assert rejected(fleet) == REJECTED


def test_it_is_the_receivers_environment_that_counts(fleet):
    fleet.manifest("job", "define job ($new = 1) {}", "next")
    fleet.manifest("job", "define job {}", "production")
    fleet.manifest("taker", "class taker { Job <<| |>> }")
    fleet.host("old").include("taker")
    fleet.host("new", "next").include("taker")
    fleet.host("a", "next").export("Job", "a", new=2)
    (finding,) = fleet.json("audit", "--check", "rejected-export")["findings"]
    assert finding["stops_compiling"] == ["old"]
    assert "one version of the define" in finding["fix"]


def test_a_stopped_compile_explains_why_the_receiver_is_stale(fleet):
    receiver = add_exported_job(fleet, "", retention=7)
    receiver.collect([fleet.host("b").export("Job", "b")])
    assert fleet.alarms() == REJECTED


@pytest.mark.parametrize(
    ("body", "given", "alarms"),
    [
        ("file { $path: }", {}, REJECTED),
        ("file { '/etc/x': path => $path }", {}, REJECTED),
        ("file { $path: }", {"path": "/srv/a"}, []),
        ("file { $path: }", {"path": "C:\\srv\\a"}, []),
        ("file { $title: path => \"${facts['root']}/${path}\" }", {}, []),
        ("if $path =~ /^\\// { file { $path: } }", {}, []),
    ],
)
def test_a_file_is_foreseen_before_anything_collects_it(fleet, body, given, alarms):
    add_exported_job(fleet, "$path = $title", body=body, **given)
    assert rejected(fleet) == alarms


@pytest.mark.parametrize(("path", "alarms"), [({}, REJECTED), ({"path": "/srv/a"}, [])])
def test_an_exported_file_needs_an_absolute_path(fleet, path, alarms):
    file = fleet.host("a").export("File", "a", **path)
    fleet.host("server").collect([file])
    assert fleet.alarms() == alarms


@pytest.mark.parametrize(("target", "alarms"), [("/etc/a,b", REJECTED), ("/etc/a b@c", [])])
def test_tags_show_who_would_take_a_bad_target(fleet, target, alarms):
    fine = fleet.host("b").export(FRAGMENT, "b", target="/etc/b", content="b", tag="jobs")
    fleet.host("server").collect([fine])
    fleet.host("a").export(FRAGMENT, "a", target=target, content="a", tag="jobs")
    assert rejected(fleet) == alarms


def test_the_fix_names_the_parameter_that_fell_back_on_the_title(fleet):
    add_exported_job(fleet, "$mountpoint = $title", body="file { $mountpoint: }")
    (finding,) = fleet.json("audit", "--check", "rejected-export")["findings"]
    assert "set mountpoint to an absolute path" in finding["fix"]
    assert finding["stops_compiling"] == [] and finding["stops_applying"] == ["server"]


@pytest.mark.parametrize(
    ("body", "team", "alarms"),
    [
        ("notify { $title: tag => $team }", "shop front", REJECTED),
        ("file { '/etc/x': tag => ['job', \"team-${team}\"] }", "shop/front", REJECTED),
        ("notify { $title: tag => $team }", "Shop::front-1.b", []),
        ("notify { $team: }", "shop front", []),
        ("notify { $title: tag => regsubst($team, ' ', '_') }", "shop front", []),
        ("if $team !~ / / { notify { $title: tag => $team } }", "shop front", []),
    ],
)
def test_a_define_may_make_an_invalid_tag_of_what_it_is_given(fleet, body, team, alarms):
    add_exported_job(fleet, "$team", body=body, team=team)
    assert rejected(fleet) == alarms


@pytest.mark.parametrize(
    ("type_", "title", "good", "bad"),
    [
        ("Sshkey", "a", {"type": "rsa"}, {"type": "ecdsa"}),
        ("Host", "a", {"ip": "192.0.2.1"}, {"ip": "192.0.2.1/24"}),
        ("Cron", "a", {"minute": [0, 30]}, {"minute": "0,30"}),
        ("File", "/a", {"mode": "0644"}, {"mode": 420}),
        ("Nagios_host", "a", {"ensure": "absent"}, {"ensure": "disabled"}),
    ],
)
def test_a_core_type_refuses_a_value(fleet, type_, title, good, bad):
    fine = fleet.host("b").export(type_, f"{title}2", **good)
    refused = fleet.host("a").export(type_, title, **bad)
    fleet.host("server").collect([fine, refused])
    assert fleet.alarms() == [("rejected-export", title, "a", "server")]
    (finding,) = fleet.json("audit", "--check", "rejected-export")["findings"]
    assert finding["stops_compiling"] == [] and finding["stops_applying"] == ["server"]
    assert repr(*bad.values()) in finding["evidence"][0]


def test_a_refused_value_is_foreseen_before_the_receiver_runs(fleet):
    fine = fleet.host("b").export("Sshkey", "b", type="rsa")
    fleet.host("server").collect([fine])
    fleet.host("a").export("Sshkey", "a", type="ecdsa")
    assert rejected(fleet) == REJECTED
    assert "ecdsa-sha2-nistp256" in fleet.rows("audit")[0]["fix"]


def test_a_refused_value_does_no_harm_if_overridden_or_never_collected(fleet):
    sender = fleet.host("a")
    sender.export("Host", "a", ip="unknown")
    fleet.host("server").collect([sender.export("File", "/a", mode=420)], mode="0644")
    assert rejected(fleet) == []


@pytest.mark.parametrize(("hour", "alarms"), [(24, REJECTED), (23, [])])
def test_a_define_passes_a_refused_value_on(fleet, hour, alarms):
    add_exported_job(fleet, "$hour", body="cron { $title: hour => $hour }", hour=hour)
    assert rejected(fleet) == alarms


def test_a_refused_password_is_not_printed(fleet):
    user = fleet.host("a").export("User", "a", password="one:two")
    fleet.host("server").collect([user])
    output = fleet.run("audit", "--check", "rejected-export").stdout
    assert "a value in password" in output and "one:two" not in output
