"""One end of a flow, blame for files that are no concats, the graph, and a row for each finding."""

import gzip
import json

import pytest

from tests.support.files import csv_rows
from tests.support.machine import pdbaudit


@pytest.fixture
def hosts(fleet):
    """a and b send an entry each to both c and d. d is in staging."""
    senders = [fleet.host(name, facts={"role": "web"}) for name in "ab"]
    exports = [host.export("Host", host.name, ip=f"192.0.2.{n}") for n, host in enumerate(senders)]
    fleet.host("c", facts={"role": "lb"}).collect(exports, comment="invented")
    fleet.host("d", "staging").collect(exports)
    return fleet


def ends(fleet, *args):
    return [(row["exporter"], row["receiver"]) for row in fleet.rows(*args)]


def test_one_end_of_a_flow(hosts):
    assert ends(hosts, "flows", "--exporter", "a") == [("a", "c"), ("a", "d")]
    assert ends(hosts, "flows", "--receiver", "c") == [("a", "c"), ("b", "c")]
    assert ends(hosts, "flows", "--exporter", "c") == []
    assert ends(hosts, "leaks", "--exporter", "b", "--receiver", "d") == [("b", "d")]
    assert ends(hosts, "leaks", "--receiver", "c") == []
    assert hosts.run("flows", "--receiver", "nobody").exit_code == 3


@pytest.mark.parametrize(
    ("option", "name", "titles"),
    [
        ("--exporter", "a", ["a"]),
        ("--exporter", "c", []),
        ("--receiver", "c", ["a", "b"]),
        ("--receiver", "a", []),
    ],
)
def test_the_exports_of_one_end(hosts, option, name, titles):
    assert [row["title"] for row in hosts.rows("exports", option, name)] == titles


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_flows_show_the_copies_values_on_request(hosts, output_format):
    assert "invented" not in hosts.run("flows", "--format", output_format).stdout
    assert "invented" in hosts.run("flows", "--format", output_format, "--show-values").stdout


def test_blame_for_entries(hosts):
    hosts.manifest("taker", "class taker { Host <<| |>> }")
    rows = hosts.rows("blame", "c", "/etc/hosts")
    assert [(row["line"], row["text"], row["host"], row["collector"]) for row in rows] == [
        ("", "192.0.2.0 a\n", "a", "taker/manifests/init.pp:1"),
        ("", "192.0.2.1 b\n", "b", "taker/manifests/init.pp:1"),
    ]
    assert rows[0]["declared_at"].endswith("sender/manifests/init.pp:1")
    for options in ([], ["--plain"], ["--format", "json"]):
        output = " ".join(hosts.run("blame", "c", "/etc/hosts", *options).output.split())
        assert "the rest of the file is unknown" in output
    assert hosts.run("blame", "a", "/etc/hosts").exit_code == 3


@pytest.mark.parametrize(("purge", "is_noted"), [(None, True), (False, True), (True, False)])
def test_blame_notes_where_nothing_purges(hosts, purge, is_noted):
    hosts.hosts[3].declare("Resources", "host", purge=True)
    if purge is not None:
        hosts.hosts[2].declare("Resources", "host", purge=purge)
    assert ("nothing here purges" in hosts.run("blame", "c", "/etc/hosts").stdout) == is_noted


def test_blame_follows_a_collectors_override_of_the_path(fleet):
    fleet.host("b").collect([fleet.host("a").export("Sshkey", "a", key="AAAA")], target="/etc/keys")
    assert [row["host"] for row in fleet.rows("blame", "b", "/etc/keys")] == ["a"]
    assert fleet.run("blame", "b", "/etc/ssh/ssh_known_hosts").exit_code == 3


def test_blame_for_a_collected_file(fleet):
    text = "user = a\npassword = Invented-4711x\n"
    fleet.host("b").collect([fleet.host("a").export("File", "login", path="/etc/a", content=text)])
    assert fleet.run("blame", "b", "/etc/a", "--plain").stdout == text
    assert [row["line"] for row in fleet.rows("blame", "b", "/etc/a")] == ["1", "2"]
    assert "Invented" not in fleet.run("blame", "b", "/etc/a").output


def test_blame_for_a_line_inside_a_collected_define(fleet):
    receiver = fleet.host("b")
    receiver.collect([fleet.host("a").export("Peer", "a")])
    values = {"path": "/etc/peers", "line": "peer a"}
    receiver.add(receiver.find("Peer", "a"), "File_line", "peer a", values, ("peer/init.pp", 2))
    (row,) = fleet.rows("blame", "b", "/etc/peers")
    assert (row["text"], row["host"], row["inside"]) == ("peer a\n", "a", "Peer[a]")


@pytest.mark.parametrize("is_saved", [False, True])
def test_blame_for_a_file_inside_a_collected_define(fleet, is_saved):
    receiver = fleet.host("b")
    receiver.collect([fleet.host("a").export("Peer", "a")])
    values = {"path": "/etc/peers/a", "content": "peer a\n"}
    receiver.add(receiver.find("Peer", "a"), "File", "peer a", values, ("peer/init.pp", 2))
    receiver.declare("File", "/etc/own", content="not kept")
    source = fleet.archive()
    if is_saved:
        pdbaudit("snapshot", fleet.folder / "saved", "--from", source)
        source = fleet.folder / "saved"
        assert b"not kept" not in gzip.decompress(source.read_bytes())
    assert pdbaudit("blame", "b", "/etc/peers/a", "--plain", "--from", source).stdout == "peer a\n"


@pytest.mark.parametrize(
    ("type_", "values", "path", "text"),
    [
        ("Host", {"ip": "::2", "host_aliases": ["x", "y"]}, "/etc/hosts", "::2 a x y"),
        (
            "Sshkey",
            {"host_aliases": ["x", "y"], "type": "ssh-rsa", "key": "AAAA"},
            "/etc/ssh/ssh_known_hosts",
            "a,x,y ssh-rsa AAAA",
        ),
        (
            "Ssh_authorized_key",
            {"user": "root", "type": "ssh-rsa", "key": "AAAA"},
            "/root/.ssh/authorized_keys",
            "ssh-rsa AAAA a",
        ),
        ("Mailalias", {"recipient": ["x", "{y}"]}, "/etc/aliases", "a: x,{y}"),
    ],
)
def test_an_entry_reads_as_in_its_file(fleet, type_, values, path, text):
    fleet.host("b").collect([fleet.host("a").export(type_, "a", **values)])
    assert [row["text"] for row in fleet.rows("blame", "b", path)] == [text + "\n"]


@pytest.mark.parametrize(
    ("typed", "hint"),
    [("/etc/peers/", "In that folder it has a, b."), ("b", "Did you mean '/etc/peers/b'?")],
)
def test_blame_of_a_folder_or_a_bare_name(fleet, typed, hint):
    exports = [fleet.host(name).export("File", f"/etc/peers/{name}") for name in "ab"]
    fleet.host("c").collect(exports)
    assert hint in fleet.run("blame", "c", typed).stderr


def test_lists_do_not_hide_that_a_query_reads_an_export(hosts):
    assert [row["readers"] for row in hosts.rows("exports")] == ["", ""]
    hosts.hosts[2].include("reader")
    query = 'resources { type = "Host" and exported = true and title = "a" }'
    hosts.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    assert [row["readers"] for row in hosts.rows("exports")] == ["1", "0"]
    assert "2; 1 by query" in hosts.run("exports").stdout
    assert "--via all" in hosts.run("flows").stderr
    assert "--via all" not in hosts.run("flows", "--format", "csv").stderr


def test_blame_shows_the_order_of_fragments(fleet):
    fleet.sharing(["one\n", "two\n"], local="head\n", order="20-pool")
    assert [row["order"] for row in fleet.rows("blame", "n1", "/etc/app.conf")] == [
        "01",
        *["20-pool"] * 2,
    ]
    assert "20-pool" in fleet.run("blame", "n1", "/etc/app.conf").stdout


def edges(fleet, *args):
    found = fleet.json("graph", *args)["edges"]
    return [(e["source"], e["target"], e["via"], e["flows"], e["leaked"]) for e in found]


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


def test_one_row_for_each_finding(hosts):
    (row,) = csv_rows(hosts.run("leaks", "--format", "summary-csv").stdout)
    (finding,) = json.loads(hosts.run("leaks", "--format", "json").stdout)["findings"]
    assert (row["id"], row["fix"]) == (finding["id"], finding["fix"])
    assert (row["rows"], row["exporters"], row["receivers"]) == ("2", "a, b", "d")
    hosts.run("report", "--dir", hosts.folder / "reports")
    assert row in csv_rows((hosts.folder / "reports/summary.csv").read_text())
