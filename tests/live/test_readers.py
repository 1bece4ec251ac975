"""The evaluator of `puppetdb_query` against a real PuppetDB, on seeded queries."""

import json
import random

import pytest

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


def test_seeded_queries_return_what_puppetdb_returns(lab, fleet):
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
