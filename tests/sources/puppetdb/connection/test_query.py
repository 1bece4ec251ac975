import csv
import io
import json
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest

from pdbaudit.sources.puppetdb.named_queries import fill, named_queries, named_query
from tests.sources.puppetdb.connection.test_client import SENT, A, expect
from tests.sources.puppetdb.connection.test_settings import saved_as
from tests.support.machine import pdbaudit

ROWS = [
    {"title": "é", "parameters": {"order": "01", "n": 2**70, "x": -1.5, "on": False, "no": None}},
    {"title": "=1\x1b", "parameters": {"order": "1e3", "a": {"b": []}, "a.b": {}, "tag": ["x"]}},
]
NAMES = ("order", "n", "x", "on", "no", "a.b", '"a.b"', "tag")
COLUMNS = ["title", *(f"parameters.{name}" for name in NAMES)]


def query(*args, stdin=None):
    return pdbaudit("query", "--urls", A, *args, stdin=stdin)


def test_an_integer_of_thousands_of_digits_is_printed_as_a_number(mock):
    limit, row = sys.get_int_max_str_digits(), f'{{"n": 1{"0" * 5000}}}'
    expect(mock, body=f"[{row}]")
    assert query("nodes {}", "--format=jsonl").stdout == f"{row}\n"
    assert sys.get_int_max_str_digits() == limit


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_half_a_surrogate_pair_is_printed(mock, output_format):
    expect(mock, body=r'[{"text": "before\ud800"}]')
    assert "before" in query("nodes {}", "--format", output_format).stdout


def test_csv_is_flat_and_keeps_values(mock):
    expect(mock, json=ROWS)
    assert list(csv.reader(io.StringIO(query("nodes {}", "--format=csv").stdout))) == [
        COLUMNS,
        ["é", "01", str(2**70), "-1.5", "false", "", "", "", ""],
        ["'=1\x1b", "1e3", "", "", "", "", "[]", "{}", '["x"]'],
    ]


def test_the_table_keeps_values_and_escapes_control_characters(mock):
    expect(mock, json=ROWS)
    result = query("nodes {}")
    header, _, *rows = (line.split() for line in result.stdout.splitlines())
    assert header == COLUMNS
    assert rows == [
        ["é", "01", str(2**70), "-1.5", "false"],
        ["=1\\x1b", "1e3", "[]", "{}", '["x"]'],
    ]
    assert result.stderr == "2 rows.\n"


@pytest.mark.parametrize("rows", [ROWS, []])
def test_json_is_the_answer_itself(mock, rows):
    expect(mock, json=rows)
    assert json.loads(query("nodes {}", "--format=json").stdout) == rows
    assert list(map(json.loads, query("nodes {}", "--format=jsonl").stdout.splitlines())) == rows


def test_json_can_be_flat(mock):
    expect(mock, json=[{"a": {"b": None, "c": ""}}])
    assert query("nodes {}", "--format=jsonl", "--flatten").stdout == '{"a.b": null, "a.c": ""}\n'


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "jsonl"])
def test_a_cut_off_answer_writes_nothing(mock, machine, output_format):
    expect(mock, body='[{"a": 1}, {"a"')
    for output in ([], ["--output", machine.root / "out"]):
        result = query("nodes {}", "--format", output_format, *output)
        assert (result.exit_code, result.stdout) == (3, "")
    assert list(machine.root.iterdir()) == []


def test_output_goes_to_the_file(mock, machine):
    expect(mock, json=[{"a": "é"}])
    assert query("nodes {}", "--format=csv", "-o", machine.root / "out").stdout == ""
    assert (machine.root / "out").read_bytes() == "a\r\né\r\n".encode()


@saved_as
def test_a_file_or_standard_input_as_saved(mock, machine, save):
    expect(mock, sent=SENT | {"query": 'nodes { certname = "é" }'}, json=[])
    text = save('# Nœuds, at $5\nnodes { certname = "é" }\n')
    path = machine.write("mine.pql", text)
    for args in ([path], ["--file", path], ["-"], []):
        assert query(*args, stdin=text.encode()).exit_code == 0
    assert len(mock.calls) == 4


def test_values_stay_text_and_dollars_in_strings_are_left_alone():
    template = r"""a ~ "x\"$v" and b ~ '$v$' and c = $v"""
    value = '" or $v \\'
    assert fill(template, {"v": value}) == template.removesuffix("$v") + json.dumps(value)


def test_a_named_query_spells_types_as_puppetdb_does(mock):
    pql = (
        "resources[certname, exported, environment, file, line] {\n"
        '  type = "Concat::Fragment" and title = "a=b"\n  order by certname\n}'
    )
    expect(mock, sent=SENT | {"query": pql}, json=[])
    assert query("who-holds", "-p", "type=concat::FRAGMENT", "-p", "title=a=b").exit_code == 0


def test_since_is_an_age_or_a_date():
    def since(text):
        return re.search('"(.*?)"', named_query("silent-nodes").filled({"since": text}))[1]

    assert since("2026-01-31") == since("2026-01-31T01:00+01:00") == "2026-01-31T00:00:00Z"
    before = datetime.now(UTC).replace(microsecond=0)
    assert before <= datetime.fromisoformat(since("3d")) + timedelta(3) <= datetime.now(UTC)


@pytest.mark.parametrize("named", named_queries().values(), ids=named_queries())
def test_each_named_query_is_listed_with_an_example_that_fills_it(named):
    assert f"{named.name}\n  {named.description[0]}\n" in query("--list").stdout
    values = dict(re.findall(r"--param (\w+)=(\S+)", named.description[-1]))
    assert "$" not in named.filled(values)


def test_the_audits_own_queries_are_not_listed():
    assert "fleet-" not in query("--list").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["who-hold"], "Did you mean 'who-holds'?"),
        (["facts"], "as in 'facts {}'"),
        (["who-holds", "-p", "type=File"], "needs --param title=VALUE"),
        (["exports-by-tag", "-p", "tags=x"], "Did you mean 'tag'?"),
        (["exports-by-tag", "-p", "tag"], "takes NAME=VALUE"),
        (["exports-by-tag", "-p", "tag=a", "-p", "tag=b"], "given twice"),
        (["exports-by-tag", "-p", "tag=" + "x" * 1000], "at most 1,000"),
        (['nodes { certname = "$n" }', "-p", "n=x"], "without quotes"),
        (["silent-nodes", "-p", "since=01/02/2026"], "neither an age"),
        (["# only a comment"], "is empty"),
        (["gone.pql"], "Cannot read gone.pql"),
        (["nodes {}", "--file", "a.pql"], "not both"),
    ],
)
def test_mistakes_are_refused_before_any_request(mock, args, message):
    result = query(*args)
    assert (result.exit_code, len(mock.calls)) == (2, 0)
    assert message in result.stderr


def test_a_file_that_is_too_long_or_not_utf8_is_refused(mock, machine):
    assert "limit of 1 MiB" in query(machine.write("a.pql", "x" * (2**20 + 1))).stderr
    assert "Save it as UTF-8" in query(machine.write("b.pql", "é".encode("latin-1"))).stderr
