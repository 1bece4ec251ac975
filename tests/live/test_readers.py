"""The evaluator of `puppetdb_query` against a real PuppetDB, on seeded queries."""

import json
import random

import pytest

from pdbaudit.change.preview.answers import Answers
from tests.lab import LabError
from tests.support.catalog import store
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

TRIALS = 250
VALUES = {
    "hue": ["red", "Red", "blue", "", None],
    "port": [80, "80", 443, None],
    "on": [True, False, "true", None],
    "list": [["x", "y"], "x", None],
    "deep": [{"key": "v"}, {"key": 1}, None],
    "tag": ["a", "A", ["a", "b"], None],
}
# Each is a field, an operator and a value.
TESTS = [
    *(("parameters.hue", "=", hue) for hue in ("red", "RED", "")),
    *(("parameters.port", "=", port) for port in (80, "80")),
    *(("parameters.on", "=", on) for on in (True, False, "true")),
    ("parameters.list", "=", "x"),
    ("parameters.deep.key", "=", "v"),
    ("parameters.hue", "~", "^r"),
    *(("tag", "=", tag) for tag in ("a", "B", "sender")),
    ("tag", "~", "^[ab]$"),
    ("title", "=", "n1-0"),
    ("title", "~", "-[01]$"),
    ("certname", "in", ["n0", "n3"]),
    ("environment", "=", "staging"),
    ("line", ">", 2),
    ("file", "~", "sender"),
]
SUBQUERIES = [
    ("inventory", ("facts.side", "=", "east")),
    ("inventory", ("facts.rack.row", "=", 1)),
    ("facts", ("name", "=", "side"), ("value", "=", "west")),
    ("nodes", ("catalog_environment", "=", "production")),
    ("resources", ("type", "=", "Class"), ("title", "=", "East")),
]


def comparison(field, operator, value):
    """As PQL and as an AST."""
    ast = [operator, field, ["array", value] if operator == "in" else value]
    return f"{field} {operator} {json.dumps(value)}", ast


def joined(operator, parts):
    return "(" + f" {operator} ".join(pql for pql, _ in parts) + ")", [
        operator,
        *(a for _, a in parts),
    ]


def condition(chance, depth):
    roll = chance.random()
    if depth and roll < 0.45:
        return joined(chance.choice(["and", "or"]), [condition(chance, depth - 1) for _ in "ab"])
    if depth and roll < 0.65:
        pql, ast = condition(chance, depth - 1)
        return f"!({pql})", ["not", ast]
    if chance.random() < 0.2:
        entity, *tests = chance.choice(SUBQUERIES)
        pql, ast = joined("and", [comparison(*test) for test in tests])
        inner = ["extract", "certname", [f"select_{entity}", ast]]
        return f"certname in {entity}[certname] {{ {pql} }}", ["in", "certname", inner]
    return comparison(*chance.choice(TESTS))


def query(number):
    """Every other one is an AST."""
    things = [comparison("type", "=", "Thing"), comparison("exported", "=", True)]
    pql, ast = joined("and", [*things, condition(random.Random(number), 3)])
    return ["from", "resources", ast] if number % 2 else f"resources {{ {pql} }}"


def in_puppet(value):
    if isinstance(value, list):
        return f"[{', '.join(map(in_puppet, value))}]"
    return f"'{value}'" if isinstance(value, str) else json.dumps(value)


def add_things(fleet):
    chance = random.Random(1)
    for number in range(6):
        side, environment = ("east", "west")[number % 2], "staging" if number > 3 else "production"
        facts = {"side": side, "rack": {"row": number % 3}} if number else {}
        host = fleet.host(f"n{number}", environment, facts=facts)
        host.include(side)
        for line in range(5):
            given = {name: chance.choice(values) for name, values in VALUES.items()}
            parameters = {name: value for name, value in given.items() if value is not None}
            host.export("Thing", f"n{number}-{line}", line=line + 1, **parameters)


def test_seeded_queries_return_what_puppetdb_returns(lab, fleet):
    add_things(fleet)
    fleet.host("monitor").include("reader")
    queries = list(map(query, range(TRIALS)))
    calls = "".join(f"puppetdb_query({in_puppet(each)})\n" for each in queries)
    fleet.manifest("reader", f"class reader {{ {calls} }}")
    lab.reset()
    store(lab, fleet.hosts)

    source = *lab.connection_args, "--manifests", fleet.code()
    result = pdbaudit("flows", "--via", "query", *source, "--format", "csv")
    said = [set() for _ in queries]
    for row in csv_rows(result.stdout):
        said[int(row["collector_at"].rpartition(":")[2]) - 1].add(row["title"])
    true = [{row["title"] for row in lab.query(each)} for each in queries]
    assert [
        each for each, one, other in zip(queries, said, true, strict=True) if one != other
    ] == []
    assert "Left out" not in result.stderr
    assert len(set(map(frozenset, true))) > TRIALS / 3


THINGS = 'type = "Thing" and exported = true'
COLUMNS = ["certname", "line", "file", "environment", "exported", "parameters"]
COLUMNS += [f"parameters.{name}" for name in ("hue", "port", "on", "list", "deep", "deep.key")]
KEYS = ["certname", "line", "environment", "file"]
SHAPED = [
    f"resources[count()] {{ {THINGS} }}",
    'resources[count()] { type = "Thing" and title = "none" }',
    f"resources[count(certname)] {{ {THINGS} }}",
    f"resources[certname, count()] {{ {THINGS} and line > 2 group by certname }}",
    f"resources[environment] {{ {THINGS} group by environment }}",
    f"resources[parameters.hue, count()] {{ {THINGS} group by parameters.hue }}",
    'resources[certname, title] { type = "Class" and title = "East" order by certname }',
    "nodes[certname, catalog_environment] { order by certname desc limit 2 }",
    "inventory[certname, facts.rack.row, facts.side] { order by certname offset 1 }",
    "inventory[certname, facts.rack] { facts.side = 'east' order by certname }",
    'resources[count(file)] { type = "Class" }',
    'facts[certname, value] { name = "rack" order by certname }',
    'facts { name = "side" order by value, certname }',
    'facts[value, count()] { name = "side" group by value }',
    ["from", "nodes", ["extract", [["function", "count"]]]],
    ["from", "nodes", ["extract", "certname"], ["order_by", [["certname", "desc"]]], ["limit", 3]],
]
REJECTED = [
    "nodes[certname, count()] { group by certname order by certname }",
    "inventory[certname, facts.side] { order by facts.side }",
    f"resources[title] {{ {THINGS} order by parameters.port }}",
    f"resources[title, count()] {{ {THINGS} }}",
]


def shaped_query(number):
    chance = random.Random(number)
    keys = chance.sample(KEYS, chance.randrange(3))
    columns = dict.fromkeys(["title", *keys, *chance.sample(COLUMNS, 2)])
    order = ", ".join(key + chance.choice(["", " asc", " desc"]) for key in [*keys, "title"])
    paging = chance.choice(["", "limit 4", "offset 3", "limit 5 offset 2"])
    test, _ = condition(chance, 1)
    return f"resources[{', '.join(columns)}] {{ {THINGS} and {test} order by {order} {paging} }}"


def test_fields_order_limit_and_count_are_puppetdbs(lab, fleet):
    add_things(fleet)
    lab.reset()
    store(lab, fleet.hosts)
    answers = Answers(fleet.whole())
    faults = []
    for each in [*SHAPED, *map(shaped_query, range(80))]:
        said = json.loads(answers.answer("n0", b"query " + json.dumps(each).encode()).line)
        said, true = said.get("rows", [said]), lab.query(each)
        if "order" not in str(each):
            said, true = (
                sorted(rows, key=lambda row: str(sorted(row.items()))) for rows in (said, true)
            )
        if said != true:
            faults.append((each, said, true))
    assert faults == []
    for each in REJECTED:
        with pytest.raises(LabError):
            lab.query(each)
        assert answers.answer("n0", b"query " + json.dumps(each).encode()).refusal
