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
