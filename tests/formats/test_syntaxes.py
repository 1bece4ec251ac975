"""No text may crash a reader, or keep it busy."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.formats.dialect import Dialect
from pdbaudit.formats.programs import Program, knowledge
from pdbaudit.formats.structure import Structure
from pdbaudit.formats.syntaxes import SYNTAXES, guess_syntax

MARKS = [*"{}[]()<>/\"'\\#;:=-&*|,.$ \t\n\0\ud800a1", "---\n", "<a>", "</a>", "a: ", "<!--", "/* "]


def read(syntax, text):
    dialect = Dialect("/f", [text], [Program(paths=("/f",), syntax=syntax)])
    structure = Structure(dialect)
    return [*structure.add(text), *structure.add(text)]


@settings(deadline=None)
@given(st.lists(st.sampled_from(MARKS)).map("".join))
def test_any_text_can_be_read(text):
    for syntax in SYNTAXES:
        read(syntax, text)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_long_run_of_one_mark_is_read_quickly(syntax):
    for mark in (*MARKS, "a.", "a {", "<a ", "${", "[a", "a=(", '"a":{', "\n ["):
        text, start = mark * 20_000, time.process_time()
        guess_syntax([text])
        read(syntax, text)
        assert time.process_time() - start < 2, mark


def test_an_entity_is_never_expanded():
    assert read("xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>') == []


def test_each_bundled_program_is_complete():
    for program in knowledge().program:
        assert program.name
        assert program.paths
        assert program.syntax in ("", *SYNTAXES)
