"""The collectors, exports and strings that the parser finds in a manifest."""

from pathlib import Path

import pytest

from pdbaudit.common.errors import UsageError
from pdbaudit.common.verdict import NO
from pdbaudit.manifests import Scope, parse_collector, read_manifests, resolve
from pdbaudit.manifests.collectors import queries_sent
from pdbaudit.puppet.matching import comparisons
from tests.manifests.helpers import read_site

TRAPS = (Path(__file__).parent / "traps.pp").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        TRAPS.encode(),
        TRAPS.replace("\n", "\r\n").encode(),
        TRAPS.encode("utf-8-sig"),
        TRAPS.replace("trailing comment", "café").encode("latin-1"),
        TRAPS.replace("\n", " \t\n").rstrip().encode(),
    ],
    ids=["clean", "crlf", "bom", "latin-1", "stray spaces"],
)
def test_finds_what_puppet_finds_among_the_traps(tmp_path, saved):
    manifests = read_site(tmp_path, saved)
    assert manifests.warnings == []
    assert [(c.line, c.type, c.exported, c.container.kind) for c in manifests.collectors] == [
        (16, "File", True, "class"),
        (19, "File", True, "class"),
        (22, "File", True, "class"),
        (22, "Exec", False, "class"),
        (24, "File", True, "class"),
        (25, "File", True, "class"),
        (27, "File", True, "top"),
        (28, "Host", True, "node"),
    ]
    assert [(e.first_line, e.type, str(e.container)) for e in manifests.exports] == [
        (21, "Foo::Bar", "define a::inner"),
        (23, None, "class a"),
        (29, "Host", "node default"),
    ]


def test_text_is_one_line_without_comments_or_override(tmp_path):
    source = "::concat::fragment { 'x': }\nFile <<| tag == 'a  b' # why\n  or x == 1 |>> {"
    (collector,) = read_site(tmp_path, source + " mode => '0600', tag +> [$t] }").collectors
    assert collector.text == "File <<| tag == 'a  b' or x == 1 |>>"
    assert collector.query_text == "tag == 'a  b' or x == 1"
    assert [(o.name, o.text, o.appends) for o in collector.overrides] == [
        ("mode", "'0600'", False),
        ("tag", "[$t]", True),
    ]


@pytest.mark.parametrize(
    ("source", "links"),
    [
        ("File <| |> ~> Service['x']", [("notify", "Service['x']")]),
        ("Service['x'] <~ File <| |>", [("notify", "Service['x']")]),
        ("A['a'] -> File <| |>\n-> B['b']", [(None, "A['a']"), ("before", "B['b']")]),
        ("[File <| |>, A['a']] -> b { 'b': }", [("before", "b { 'b': }")]),
        ("A['a'] -> B['b']\nFile <| |>", []),
    ],
)
def test_chains_say_what_they_write(tmp_path, source, links):
    (collector,) = read_site(tmp_path, source).collectors
    assert [(link.writes, link.neighbour) for link in collector.chain] == links


def test_an_export_has_its_lines_and_tag(tmp_path):
    source = "class a {\nif $x { } else {\n@@file {\n'f':\ntag => ['a', $b],\n}\n} }"
    (export,) = read_site(tmp_path, source).exports
    assert (export.first_line, export.last_line) == (3, 6)
    assert export.tag_text == "['a', $b]"


def test_node_blocks_know_their_resources(tmp_path):
    source = r"node 'A.example', b.example, /^.db\d+\.x$/, default { Host <<| |>> }"
    container = read_site(tmp_path, source).collectors[0].container
    for title in ("a.example", "b.example", "__node_regexp__dbd.x", "default"):
        assert title.lower() in container.node_titles
    assert "db1.x" not in container.node_titles


@pytest.mark.parametrize(
    "code",
    [
        "function a::b(Variant[String, Undef] *$x) >> Array[String] { [$x] }",
        "type A = Struct[{ Optional['a'] => Integer[1, default] }]",
        "exec { default: unless => 'x'; 'a': * => $h, }",
        "$h = { if => 1, class => 2 } $l = $h.map |$k, $v| { $k }.filter |$k| { $k =~ /}/ }",
        "[$a, $b] = [1 / 2, -3.5e-2] include a, ::b realize User['x']",
    ],
)
def test_other_code_does_not_hide_a_collector(tmp_path, code):
    manifests = read_site(tmp_path, f"{code}\nFile <<| |>>")
    assert [(c.line, c.container.kind, c.conditions) for c in manifests.collectors] == [
        (2, "top", ())
    ]


def test_a_typed_collector_reads_facts_and_class_parameters():
    collector = parse_collector("::Concat::FRAGMENT <<| tag == \"${facts['a']}-${b::c}\" |>>")
    scope = Scope(facts={"a": "x"}, classes={"b": {"c": "y"}})
    assert resolve(collector, scope).text == "Concat::Fragment <<| tag == 'x-y' |>>"


def test_a_replacement_has_the_variables_and_conditions_of_its_place(tmp_path):
    (old,) = read_site(tmp_path, "class a ($on) { $t = 'x' if $on { File <<| |>> } }").collectors
    new = parse_collector("File <<| tag == $t |>>", replacing=old)
    assert new.at == old.at
    assert resolve(new, Scope(classes={"a": {"on": True}})).text == "File <<| tag == 'x' |>>"
    assert resolve(new, Scope(classes={"a": {"on": False}})).runs is NO


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a value"),
        ("File", "not one collector"),
        ("File <<| |>> Host <<| |>>", "not one collector"),
        ("File <<| tag = 'a' |>>", "'==', not '='"),
        ("File <<| tag =~ /a/ |>>", "== or !="),
        ("File <<| tag == 'a |>>", "never closed"),
        ("File <<| tag == 'a'", "found the end"),
        ("File <<| tag == ['a'] |>>", "array"),
        ("Class <<| |>>", "classes"),
    ],
)
def test_a_bad_typed_collector_is_a_usage_error(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_collector(text)


def test_comparisons_show_a_variable_in_single_quotes():
    query = parse_collector("File <<| tag == 'a_${b}' and (p != 1 or q == \"\\$c\") |>>").query
    found = [(c.field, c.operator, c.value, c.single_quoted_variable) for c in comparisons(query)]
    assert found == [("tag", "==", "a_${b}", True), ("p", "!=", 1, False), ("q", "==", "$c", False)]


@pytest.mark.parametrize(
    ("heredoc", "value"),
    [
        ("@(END)\n  a $x \\n\n  END", "  a $x \\n\n"),
        ("@(END)\n  a\n    b\n  | END", "a\n  b\n"),
        ("@(END)\n  a\n  |- END", "a"),
        ('@("END")\n"${x}" \\t $x\n-END', '"1" \\t 1'),
        ('@("END"/t$)\n\\$x\\t\\n\\\\\n-END', "$x\t\\n\\"),
        ("@(END:json/L)\n  a \\\n  b\n  |-END", "a b"),
        ("@(END/)\na\\nb$x\n-END", "a\nb$x"),
        ("@(END)\nEND", ""),
    ],
)
def test_a_heredoc_has_the_value_that_puppet_gives_it(tmp_path, heredoc, value):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/site.pp").write_text(f"$x = 1\n$q = {heredoc}\npuppetdb_query($q)\n")
    (call,) = read_manifests([tmp_path]).query_calls
    assert [query for query, _ in queries_sent(call, Scope())] == [value]
