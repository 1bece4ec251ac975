"""Damaged, random and huge manifests give a warning or an unknown value, never a crash."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.common.errors import UsageError
from pdbaudit.common.verdict import Verdict
from pdbaudit.manifests import Scope, parse_collector, read_manifests, resolve
from pdbaudit.manifests.functions import _FUNCTIONS
from pdbaudit.manifests.layout import MAX_BYTES
from pdbaudit.puppet.matching import matches
from tests.manifests.helpers import locations, read_site, write_files
from tests.manifests.test_parsing import TRAPS

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
PIECES = sorted(set(re.findall(r"[\w$]+|[<|>=~@-]+|.", TRAPS, re.DOTALL)) | {"if", "else", "?"})
random_tokens = st.lists(st.sampled_from(PIECES), max_size=25).map(" ".join)
edits = st.lists(st.tuples(st.integers(0, len(TRAPS)), st.integers(0, 9), st.sampled_from(PIECES)))
atoms = st.sampled_from(
    ["1", "-1.5", "''", "'(a'", "undef", "true", "/a*/", "$v", "$facts", "$os", "String", '"a$x"']
)
NAMES = [name for name in _FUNCTIONS if name[0].isalpha() and name != "in" and " " not in name]
OPERATORS = ["==", "=~", "in", "+", "-", "*", "<", "and", "or"]
expressions = st.recursive(
    atoms,
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds(
            "{}({})".format, st.sampled_from(NAMES), st.lists(inner, max_size=4).map(",".join)
        ),
        st.builds(
            str.format,
            st.sampled_from(["[{},{}]", "({{{}=>{}}})", "({})[{}]", "({} ? {{{}=>1}})"]),
            inner,
            inner,
        ),
    ),
    max_leaves=8,
)


def read_and_resolve(source):
    """Read a site.pp, which must give one warning, or else collectors that resolve and match."""
    with tempfile.TemporaryDirectory() as folder:
        manifests = read_site(Path(folder), source)
        assert len(manifests.warnings) <= 1
        for warning in manifests.warnings:
            assert 1 <= warning.line <= len(source.splitlines())
            assert not manifests.collectors
        manifests.facts_used()
        for collector in manifests.collectors:
            resolved = resolve(collector, Scope("a.b", "test", {"os": {"a": [1]}}, {"a": {}}))
            assert resolved.text.startswith((collector.type, "::"))
            for query in set(resolved.queries):
                for own in (True, False):
                    answer = matches(query, title="t", tags=["t"], parameters={"p": [1]}, own=own)
                    assert isinstance(answer, Verdict)
        return manifests


@seeded
@given(st.binary() | st.text().map(str.encode) | random_tokens.map(str.encode))
def test_any_bytes(data):
    read_and_resolve(data + b" File <<| |>>")


@seeded
@given(edits)
def test_any_damage_to_a_manifest(changes):
    source = TRAPS
    for position, length, piece in changes[:3]:
        source = source[:position] + piece + source[position + length :]
    read_and_resolve(source)


@seeded
@given(expressions)
def test_any_expression(expression):
    source = f"$v = {expression} if $v {{ File <<| p == $v or tag != $v |>> }} Host <| p == $v |>"
    assert len(read_and_resolve(source).collectors) == 2


@seeded
@given(random_tokens)
def test_any_typed_query(text):
    try:
        assert parse_collector(f"File <<| {text} |>>").type == "File"
    except UsageError as error:
        assert "Cannot read the collector" in str(error)


def doubling(template):
    """Return a manifest in which each variable holds the one before it twice, at each `%`."""
    steps = "".join(f"$v{n + 1} = {template.replace('%', f'$v{n}')}\n" for n in range(45))
    return f"$v0 = 'ab' {steps} File <<| p == $v45 |>>"


@pytest.mark.parametrize(
    "source",
    [
        doubling('"%%"'),
        doubling("[%, %]"),
        "class a inherits a { $x = $a::x File <<| p == $x or q == $y |>> }",
        "[1,2,3,4].each |$x| {" * 30 + "File <<| p == $x |>>" + "}" * 30,
        "$x = 1" + " + 1" * 5000 + " File <<| p == $x |>>",
        "File <<| p == 1" + " or p == 1" * 5000 + " |>>",
        "if '" + "a" * 60 + "!' =~ /^(a|a)*$/ { File <<| |>> }",
        "File <<| p == " + "9" * 5000 + " |>>",
    ],
    ids=["text", "array", "cycle", "loops", "sum", "long query", "regex", "number"],
)
def test_evaluation_is_bounded(source):
    assert len(read_and_resolve(source).collectors) == 1


@pytest.mark.parametrize(
    ("source", "line", "reason"),
    [
        ("\n$x = 'open", 2, "a string is never closed"),
        ('\n\n$x = "${a', 3, "a ${ is never closed"),
        ("/* open", 1, "a comment is never closed"),
        ("$x = @(END)\ntext", 1, "a heredoc is never closed"),
        ("@(" + "a" * 200_000, 1, "unexpected character '@'"),
        ('f(@(A), "a\nA\n")', 1, "a string runs into a heredoc"),
        ("class a {\n", 2, "expected '}', found the end"),
        ("f('secret' 'secret')", 1, "expected ',' or ')', found a string"),
        ("[" * 5000, 1, "nested more than 64 deep"),
        ("if $x {" * 5000, 1, "nested more than 64 deep"),
        ('"${' * 5000, 1, "nested more than 64 deep"),
        ("\0", 1, "not UTF-8 text"),
        (" " * MAX_BYTES, 1, "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_unreadable_manifest_is_one_warning(tmp_path, source, line, reason):
    manifests = read_site(tmp_path, "File <<| |>>", {"manifests/bad.pp": f"{source} # <<|"})
    assert list(map(str, manifests.warnings)) == [f"manifests/bad.pp:{line}: {reason}"]
    assert locations(manifests.collectors) == ["manifests/site.pp:1"]


def test_a_pipe_and_a_broken_link_are_warnings(tmp_path):
    write_files(tmp_path, {"manifests/init.pp": "class m {}"})
    os.mkfifo(tmp_path / "manifests/pipe.pp")
    (tmp_path / "manifests/loop.pp").symlink_to("loop.pp")
    assert list(map(str, read_manifests([tmp_path]).warnings)) == [
        "manifests/loop.pp:1: a broken symbolic link",
        "manifests/pipe.pp:1: not a regular file",
    ]
