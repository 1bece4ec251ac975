"""A compiler's queries get the answers that tests/live/test_readers.py saw a real PuppetDB give."""

import json

import msgspec
import pytest

from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.compiler.answers import Answers
from pdbaudit.sources.files import SavedFile
from pdbaudit.sources.whole_catalogs import CatalogsBuilder, WireCatalog
from tests.support.fleet_builder import FleetBuilder
from tests.support.queried_fleet import (
    RECORDED,
    add_other_resources,
    add_things,
    as_sent,
    local_answer,
    queries,
)


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    fleet = FleetBuilder(tmp_path_factory.mktemp("queried"))
    add_things(fleet)
    add_other_resources(fleet)
    return Answers(fleet.whole())


@pytest.mark.parametrize("line", queries("answered") + queries("answered-from-whole-catalogs"))
def test_the_rows_are_puppetdbs(answers, line):
    recorded = json.loads(RECORDED.read_text())[line]
    # As text, because Python holds true and 1 to be equal.
    assert json.dumps(local_answer(answers, as_sent(line))) == json.dumps(recorded)


@pytest.mark.parametrize("line", queries("rejected"))
def test_what_puppetdb_refuses_stops_the_compile(answers, line):
    assert local_answer(answers, as_sent(line)) == "rejected"


@pytest.mark.parametrize("line", queries("unanswerable"))
def test_what_is_not_known_leaves_the_node_unchecked(answers, line):
    assert local_answer(answers, as_sent(line)) == "unanswerable"


def test_a_query_nested_without_end_is_no_crash(answers):
    assert local_answer(answers, "nodes { " + "!(" * 5000) == "unanswerable"
    assert local_answer(answers, "[" * 5000) == "unanswerable"


def test_an_error_shows_no_value(answers):
    for query in ('nodes { certname = "hunter2" hunter2 }', 'nodes { certname ~ "hunter2(" }'):
        line = answers.answer("n0", b"query " + json.dumps(query).encode()).line
        assert b"PuppetDB refuses" in line and b"hunter2" not in line


def test_a_fresh_catalog_replaces_the_stored_tags(fleet):
    for name in ("a", "b"):
        fleet.host(name).declare("User", "deploy", tag="old")
    stored = SavedFile(fleet.archive()).read(Needs(everything=True))
    fleet.hosts[0].find("User", "deploy")["tags"] = ["new"]
    fresh = CatalogsBuilder(Needs(everything=True))
    fresh.add_catalog(msgspec.convert(fleet.hosts[0].records()["replace_catalog"], WireCatalog))
    answers = Answers(build_fleet(fresh.over(stored)))
    assert local_answer(answers, 'resources[certname] { tag = "new" }') == [{"certname": "a"}]
    assert local_answer(answers, 'resources[certname] { tag = "old" }') == [{"certname": "b"}]


@pytest.mark.parametrize("exported", ["true", "false"])
def test_a_type_that_is_tried_in_two_spellings_gives_each_row_once(fleet, exported):
    fleet.host("b").collect([fleet.host("a").export("Host", "a")])
    query = f'resources[title] {{ type in ["Host", "host"] and exported = {exported} }}'
    assert local_answer(Answers(fleet.whole()), query) == [{"title": "a"}]


def test_an_ast_in_a_string_may_start_with_white_space(answers):
    query = '\n  ["from", "nodes", ["extract", "certname", ["=", "certname", "n1"]]]\n'
    assert local_answer(answers, query) == [{"certname": "n1"}]
