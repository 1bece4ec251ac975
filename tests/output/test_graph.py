"""What `graph` counts and draws."""

import pytest

from tests.support.machine import pdbaudit


def edges(fleet, *args):
    """Run `graph`, and return the ends, the kind and the two counts of each edge."""
    graph = fleet.json("graph", *args)
    return [(e["source"], e["target"], e["via"], e["flows"], e["leaked"]) for e in graph["edges"]]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("role", [("web", "(unknown)", "collector", 2, 2), ("web", "lb", "collector", 2, 0)]),
        (
            "environment",
            [
                ("production", "production", "collector", 2, 0),
                ("production", "staging", "collector", 2, 2),
            ],
        ),
        ("class", [("sender", "taker", "collector", 4, 2)]),
    ],
)
def test_the_graph(hosts, by, expected):
    assert edges(hosts, "--by", by) == expected


def test_the_role_may_be_a_trusted_fact(fleet):
    sender = fleet.host("a", facts={"trusted": {"extensions": {"pp_role": "web"}}})
    fleet.host("b").collect([sender.export("Host", "a")])
    assert edges(fleet, "--by", "role") == [("web", "(unknown)", "collector", 1, 0)]
    assert "trusted.extensions.pp_role" in fleet.run("graph", "--by", "pp_role").stderr


def test_the_graph_counts_a_flow_of_two_findings_once(hosts):
    assert edges(hosts, "--local", "sender") == [("sender", "taker", "collector", 4, 4)]


def test_the_graph_has_readers(hosts):
    hosts.hosts[2].include("reader")
    query = 'resources { type = "Host" and exported = true }'
    hosts.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    assert ("sender", "reader", "query", 2, 0) in edges(hosts)
    assert "style=dashed" in hosts.run("graph").stdout
    assert "-.->" in hosts.run("graph", "--format", "mermaid").stdout


def test_types_that_go_the_same_way_share_an_arrow_but_a_leak_has_its_own():
    drawn = pdbaudit("graph", "--demo", "--by", "role").stdout
    assert r'n1 -> n2 [label="Concat::Fragment: 3\nSshkey: 3"];' in drawn
    assert 'n2 -> n1 [label="Sshkey: 3"];' in drawn
    assert r'n2 -> n1 [label="Concat::Fragment: 6\n3 leaked: host-local", color=' in drawn


def test_a_fact_stays_text_in_the_graph(hosts):
    hosts.hosts[2].facts["role"] = 'x"]; <b>\\\n'
    assert r'label="x\"]; <b>\\\\n\n1 node"' in hosts.run("graph", "--by", "role").stdout
    mermaid = hosts.run("graph", "--by", "role", "--format", "mermaid").stdout
    assert '["x#34;#93;#59; #60;b#62;#92;#92;n<br>1 node"]' in mermaid
    assert hosts.run("graph", "--by", "rol").exit_code == 3


def test_facts_that_differ_only_in_odd_characters_are_different_groups(fleet):
    roles = {"a": "x\0a", "b": "x\0b", "c": "x\ud800"}
    exports = [fleet.host(n, facts={"role": role}).export("Host", n) for n, role in roles.items()]
    fleet.host("d").collect(exports)
    assert [source for source, *_ in edges(fleet, "--by", "role")] == list(roles.values())
