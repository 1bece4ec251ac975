"""A crossing of environments is a warning only where something shows that it is not meant."""

import json

import pytest

from tests.support.catalog import FRAGMENT

BOUNDARY = "--boundary", "environment"


def crossings(fleet, *args, policy=None):
    """Return the severity, the exporter and the receiver of each crossing."""
    rows = fleet.rows("leaks", "--check", "cross-environment", *args, policy=policy)
    return sorted((row["severity"], row["exporter"], row["receiver"]) for row in rows)


def export_to_vault(fleet, *environments, type_="File", title="/srv/archive/{}", **parameters):
    """One host in each environment exports to the server `vault`, in production."""
    exports = []
    for name in environments:
        exports.append(fleet.host(name, name).export(type_, title.format(name), **parameters))
    fleet.host("vault").collect(exports)
    return exports


def test_the_only_server_is_info_and_the_boundary_makes_it_a_warning_with_the_same_id(fleet):
    export_to_vault(fleet, "production", "staging")
    (info,), (warning,) = (
        fleet.json("leaks")["findings"],
        fleet.json("leaks", *BOUNDARY)["findings"],
    )
    assert (info["severity"], warning["severity"]) == ("info", "warning")
    assert warning["check"] == "cross-environment"
    assert info["id"] == warning["id"]
    assert "this may be meant: staging has no receiver of its own for them" in info["evidence"]


def test_only_the_environment_with_a_receiver_of_its_own_is_warned_of(fleet):
    exports = export_to_vault(fleet, "staging", "lab")
    fleet.host("trial-vault", "staging").collect(exports[:1], inside="another")
    assert crossings(fleet) == [("info", "lab", "vault"), ("warning", "staging", "vault")]


@pytest.mark.parametrize(("condition", "severity"), [("true", "warning"), ("false", "info")])
def test_a_collector_that_gets_nothing_is_a_receiver_of_its_own(fleet, condition, severity):
    export_to_vault(fleet, "staging", tag="production")
    fleet.host("trial-vault", "staging").include("taker")
    collector = "File <<| tag == $::environment |>>"
    fleet.manifest("taker", f"class taker {{ {collector} }}", "production")
    fleet.manifest("taker", f"class taker {{ if {condition} {{ {collector} }} }}", "staging")
    assert crossings(fleet) == [(severity, "staging", "vault")]


@pytest.mark.parametrize(
    ("export", "severity"),
    [
        ({"type_": "Haproxy::Balancermember"}, "warning"),
        ({"type_": "Postgresql::Server::Pg_hba_rule"}, "warning"),
        ({"type_": FRAGMENT, "target": "/etc/haproxy/haproxy.cfg", "content": "x"}, "warning"),
        ({"title": "/etc/sudoers.d/{}"}, "warning"),
        ({"type_": "Ssh_authorized_key", "tag": "backup"}, "warning"),
        ({"type_": "Ssh_authorized_key", "tag": "vault"}, "info"),
        ({"type_": "Haproxy::Balancermember", "tag": "vault"}, "warning"),
        ({"type_": "Nagios_host"}, "info"),
        ({"type_": FRAGMENT, "target": "/etc/bind/db.example", "content": "x"}, "info"),
    ],
)
def test_a_pool_or_a_grant_needs_no_other_evidence(fleet, export, severity):
    export_to_vault(fleet, "staging", **export)
    assert crossings(fleet) == [(severity, "staging", "vault")]


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("  server 192.0.2.19:8080;\n", "warning"),
        ("# app9\nserver app9.example max_fails=3 backup;\n", "warning"),
        ("  server app9 192.0.2.19:8080 check\n", "warning"),
        ("BalancerMember http://192.0.2.19:8080\n", "warning"),
        ("real_server 192.0.2.19 80 {\n  weight 1\n}\n", "warning"),
        ('backend app9\n{\n  .host = "192.0.2.19";\n}\n', "warning"),
        ("  pool.add_backend(app9);\n", "warning"),
        ("server.9=192.0.2.19:2888:3888\n", "warning"),
        ("# server 192.0.2.19:8080;\n", "info"),
        ("server 192.0.2.19 iburst\n", "info"),
        ("server 192.0.2.19 { keys { transfer; }; };\n", "info"),
        ("server {\n  server_name app9.example;\n}\n", "info"),
        ("upstream app9 {\n  server 192.0.2.19:8080;\n}\n", "info"),
        ("backend app9\n  server app9 192.0.2.19:8080\n", "info"),
    ],
)
@pytest.mark.parametrize("type_", [FRAGMENT, "File"])
def test_a_line_of_text_can_join_a_pool_in_any_file(fleet, type_, text, severity):
    export_to_vault(
        fleet, "staging", type_=type_, target="/etc/nginx/conf.d/app.conf", content=text
    )
    assert crossings(fleet) == [(severity, "staging", "vault")]


@pytest.mark.parametrize(
    ("policy", "severity"),
    [
        ("", "info"),
        ('boundaries = ["environment"]', "warning"),
        ('[[boundary]]\nfact = "environment"\ntype = "Sshkey"', "warning"),
        ('[[boundary]]\nfact = "environment"\ntitle = "other"', "info"),
    ],
)
def test_host_keys_are_info_unless_the_policy_holds_them(fleet, policy, severity):
    exports = export_to_vault(fleet, "staging", type_="Sshkey")
    fleet.host("trial", "staging").collect(exports)
    assert crossings(fleet, policy=policy) == [(severity, "staging", "vault")]


def test_a_concat_of_host_keys_is_info_too(fleet):
    exports = export_to_vault(fleet, "staging", type_="Concat", title="/etc/ssh/known_hosts.d/{}")
    fleet.host("trial", "staging").collect(exports)
    assert crossings(fleet) == [("info", "staging", "vault")]


def test_a_grant_to_a_named_node_warns_if_its_environment_has_a_receiver(fleet):
    export_to_vault(fleet, "staging", type_="Ssh_authorized_key", tag="vault")
    own = fleet.host("other", "staging").export("Ssh_authorized_key", "other", tag="trial")
    fleet.host("trial", "staging").collect([own])
    assert crossings(fleet) == [("warning", "staging", "vault")]


def test_a_fact_called_environment_is_still_a_boundary(fleet):
    export = fleet.host("a", facts={"environment": "live"}).export("Notify", "a")
    fleet.host("b", facts={"environment": "trial"}).collect([export])
    assert fleet.alarms(*BOUNDARY) == [("cross-boundary", "a", "a", "b")]


def test_what_a_query_reads_counts_only_with_the_boundary(fleet):
    fleet.host("trial", "staging").export("User", "trial")
    fleet.host("live").include("reader")
    query = 'resources[title] { type = "User" and exported = true }'
    fleet.manifest("reader", f"class reader {{ $users = puppetdb_query('{query}') }}")
    assert crossings(fleet) == []
    assert crossings(fleet, *BOUNDARY) == [("warning", "trial", "live")]
    report = json.loads(fleet.run("leaks", *BOUNDARY, "--format", "json").stdout)
    assert [finding["inferred"] for finding in report["findings"]] == [False]
