"""What `blame` shows, and marks as unknown. tests/sites compares its text with real Puppet's."""

import gzip
import json

import pytest

from tests.support.machine import pdbaudit


def test_each_line_has_its_host_and_manifest():
    result = pdbaudit("blame", "only-a", "/etc/daemon/config", "--demo", "--format", "json")
    leaked = [row for row in json.loads(result.stdout) if row["text"] == "[B]\n"]
    assert [row["host"] for row in leaked] == [f"hostname{n}.example.com" for n in (1, 2, 3)]
    assert all(row["declared_at"].endswith("conf/b.pp:5") and row["collected"] for row in leaked)


@pytest.mark.parametrize(
    ("concat", "fragment", "mark"),
    [
        ({}, {"source": "/srv/motd"}, "source => /srv/motd"),
        ({}, {}, "no content is stored"),
        ({"format": "yaml"}, {"content": "a: 2\n"}, "fails on two values of 'a'"),
        ({"format": "yaml"}, {"source": "/srv/b"}, "not all of them are known"),
        ({"format": "json"}, {"content": "{}"}, "cannot be read as json"),
        ({"order": "numeric"}, {"content": "b\n", "order": "last"}, "mixes numbers and words"),
    ],
)
@pytest.mark.parametrize("style", [[], ["--plain"]])
def test_what_cannot_be_known_is_marked(fleet, concat, fragment, mark, style):
    host = fleet.host("a")
    host.concat("/f", **concat)
    host.declare("Concat::Fragment", "known", target="/f", content="a: 1\n")
    host.declare("Concat::Fragment", "other", target="/f", **fragment)
    result = fleet.run("blame", "a", "/f", *style)
    assert "a: 1" in result.stdout
    assert mark in " ".join(result.stdout.split())
    assert "This is not the file as written" in result.stderr


def test_presumed_self_collection_is_marked(fleet):
    hosts = [fleet.host(name) for name in "ab"]
    exports = [
        h.export("Concat_fragment", h.name, target="/f", content=f"{h.name}\n") for h in hosts
    ]
    for host in hosts:
        host.concat("/f")
        host.collect(exports)
    rows = fleet.rows("blame", "a", "/f")
    assert [(row["text"], "presumed" in row["note"]) for row in rows] == [
        ("a\n", True),
        ("b\n", False),
    ]


@pytest.mark.parametrize(
    ("args", "exit_code", "message"),
    [
        (["only-b", "/etc/daemon/config"], 3, "Did you mean 'only-a'?"),
        (["only-a", "/etc/daemon/conf"], 3, "Did you mean '/etc/daemon/config'?"),
        (["hostname*", "/etc/daemon/config"], 2, "Give the whole certname"),
    ],
)
def test_a_wrong_name_is_refused(args, exit_code, message):
    result = pdbaudit("blame", *args, "--demo")
    assert result.exit_code == exit_code
    assert message in result.stderr


@pytest.mark.parametrize(
    ("concat_format", "lines"),
    [
        ("yaml", "a:---|a:id: '1'|a:seeds:|a:- a|b:- b|b:path: \"/b\""),
        (
            "json-pretty",
            'a:{|a:  "id": "1",|a:  "seeds": [|a:    "a",|b:    "b"|a:  ],|b:  "path": "/b"|a:}',
        ),
    ],
)
def test_each_line_of_a_merged_file_has_its_fragment(fleet, concat_format, lines):
    host = fleet.host("a")
    host.concat("/f", format=concat_format, force=True)
    first, second = {"id": "1", "seeds": ["a"]}, {"id": "2", "seeds": ["a", "b"], "path": "/b"}
    host.declare("Concat::Fragment", "a", target="/f", content=json.dumps(first))
    host.declare("Concat::Fragment", "b", target="/f", content=json.dumps(second))
    rows = fleet.json("blame", "a", "/f")
    assert [f"{row['fragment']}:{row['text'].rstrip()}" for row in rows] == lines.split("|")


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
    [("/etc/peers/", "In that folder it has a, b."), ("b", "It has /etc/peers/a, /etc/peers/b")],
)
def test_blame_of_a_folder_or_a_bare_name(fleet, typed, hint):
    exports = [fleet.host(name).export("File", f"/etc/peers/{name}") for name in "ab"]
    fleet.host("c").collect(exports)
    assert hint in fleet.run("blame", "c", typed).stderr


def test_blame_shows_the_order_of_fragments(fleet):
    fleet.sharing(["one\n", "two\n"], local="head\n", order="20-pool")
    assert [row["order"] for row in fleet.rows("blame", "n1", "/etc/app.conf")] == [
        "01",
        *["20-pool"] * 2,
    ]
    assert "20-pool" in fleet.run("blame", "n1", "/etc/app.conf").stdout


@pytest.mark.parametrize(("ensure", "is_removed"), [("absent", True), ("file", False)])
def test_the_plain_text_of_an_absent_file_is_not_passed_off_as_written(fleet, ensure, is_removed):
    export = fleet.host("a").export("File", "/etc/a", content="x\n", ensure=ensure)
    fleet.host("b").collect([export])
    result = fleet.run("blame", "b", "/etc/a", "--plain")
    assert ("so the agent removes it" in result.stderr) == is_removed
