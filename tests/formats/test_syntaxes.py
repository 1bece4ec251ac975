"""No text may crash the reader of any syntax, or keep it busy."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.formats.dialect import SYNTAXES, Dialect, FileStructure
from pdbaudit.formats.programs import Program, load_knowledge

TOKENS = [*"{}[]()<>/\"'\\#;:=-&*|,.$ \t\n\0\ud800a1", "---\n", "<a>", "</a>", "a: ", "<!--", "/* "]


def read_twice(syntax, text):
    """Return the settings of a file that holds the text twice. A syntax of "" is guessed."""
    dialect = Dialect("/f", [text], [Program(paths=("/f",), syntax=syntax)])
    structure = FileStructure(dialect)
    return [*structure.add(text), *structure.add(text)]


@settings(deadline=None)
@given(st.lists(st.sampled_from(TOKENS)).map("".join))
def test_any_text_can_be_read(text):
    for syntax in SYNTAXES:
        read_twice(syntax, text)


@pytest.mark.parametrize("syntax", ["", *SYNTAXES])
def test_a_long_run_of_one_token_is_read_quickly(syntax):
    for token in (*TOKENS, "a.", "a {", "<a ", "${", "[a", "a=(", '"a":{', "\n ["):
        start = time.process_time()
        read_twice(syntax, token * 20_000)
        assert time.process_time() - start < 2, token


def test_an_entity_is_never_expanded():
    assert read_twice("xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>') == []


def test_each_bundled_program_is_complete():
    for program in load_knowledge().program:
        assert program.name
        assert program.paths
        assert program.syntax in ("", *SYNTAXES)
