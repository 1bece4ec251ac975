"""What blame marks as unknown. tests/sites compares its text with real Puppet's."""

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
        ({"format": "yaml"}, {"content": "b: 2\n"}, "merged as yaml"),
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
