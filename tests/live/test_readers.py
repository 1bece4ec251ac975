"""The evaluator of `puppetdb_query` against a real PuppetDB, on listed and seeded queries."""

import json
import os
import random

import pytest

from pdbaudit.audit.loading import load_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.compiler.answers import Answers
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions
from pdbaudit.sources.puppetdb.server import Server
from tests.lab import LabError
from tests.live.previewing import Preview, edited, write_files
from tests.support.catalog import store
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.queried_fleet import (
    RECORDED,
    add_other_resources,
    add_things,
    as_sent,
    comparable,
    local_answer,
    queries,
)

pytestmark = pytest.mark.live

TRIALS = 250
# Each is a field, an operator and a value.
TESTS = [
    *(("parameters.hue", "=", hue) for hue in ("red", "RED", "")),
    *(("parameters.port", "=", port) for port in (80, "80")),
    *(("parameters.on", "=", on) for on in (True, False, "true")),
    ("parameters.list", "=", "x"),
    ("parameters.deep.key", "=", "v"),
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
    add_things(fleet)
    fleet.host("monitor").include("reader")
    seeded = list(map(query, range(TRIALS)))
    calls = "".join(f"puppetdb_query({in_puppet(each)})\n" for each in seeded)
    fleet.manifest("reader", f"class reader {{ {calls} }}")
    lab.reset()
    store(lab, fleet.hosts)

    source = *lab.connection_args, "--manifests", fleet.code()
    result = pdbaudit("flows", "--via", "query", *source, "--format", "csv")
    said = [set() for _ in seeded]
    for row in csv_rows(result.stdout):
        said[int(row["collector_at"].rpartition(":")[2]) - 1].add(row["title"])
    true = [{row["title"] for row in lab.query(each)} for each in seeded]
    assert [each for each, one, other in zip(seeded, said, true, strict=True) if one != other] == []
    assert "Left out" not in result.stderr
    assert len(set(map(frozenset, true))) > TRIALS / 3


THINGS = 'type = "Thing" and exported = true'
COLUMNS = ["certname", "line", "file", "environment", "exported", "parameters"]
COLUMNS += [f"parameters.{name}" for name in ("hue", "port", "on", "list", "deep", "deep.key")]
KEYS = ["certname", "line", "environment", "file"]


def shaped_query(number):
    chance = random.Random(number)
    keys = chance.sample(KEYS, chance.randrange(3))
    columns = dict.fromkeys(["title", *keys, *chance.sample(COLUMNS, 2)])
    order = ", ".join(key + chance.choice(["", " asc", " desc"]) for key in [*keys, "title"])
    paging = chance.choice(["", "limit 4", "offset 3", "limit 5 offset 2"])
    test, _ = condition(chance, 1)
    return f"resources[{', '.join(columns)}] {{ {THINGS} and {test} order by {order} {paging} }}"


def real_answer(lab, query):
    try:
        return comparable(query, lab.query(query))
    except LabError:
        return "rejected"


def without_tags(rows):
    """From a server, pdbaudit reads the tags of exports alone."""
    if isinstance(rows, str):
        return rows
    return [row if row.get("exported") else row | {"tags": []} for row in rows]


def read_from_server(lab):
    return Answers(load_fleet(Server(ConnectionOptions(urls=lab.url)), Needs(everything=True)))


def test_listed_queries_get_puppetdbs_answers(lab, fleet):
    add_things(fleet)
    add_other_resources(fleet)
    lab.reset()
    store(lab, fleet.hosts)
    from_archive, from_server = Answers(fleet.whole()), read_from_server(lab)

    answered = queries("answered") + queries("answered-from-whole-catalogs")
    real = {line: real_answer(lab, as_sent(line)) for line in answered}
    if os.environ.get("RECORD_PUPPETDB"):
        lines = [f"{json.dumps(line)}: {json.dumps(rows)}" for line, rows in real.items()]
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert real == json.loads(RECORDED.read_text())
    for line in queries("answered"):
        assert without_tags(local_answer(from_server, as_sent(line))) == without_tags(real[line]), (
            line
        )
    for line in queries("answered-from-whole-catalogs"):
        assert local_answer(from_server, as_sent(line)) == "unanswerable", line
    for line in queries("rejected"):
        assert real_answer(lab, as_sent(line)) == "rejected", line
    for line in queries("unanswerable"):
        assert real_answer(lab, as_sent(line)) != "rejected", line
    for each in map(shaped_query, range(80)):
        assert local_answer(from_archive, each) == real_answer(lab, each) != "rejected", each


def test_with_a_deactivated_node_an_answer_is_puppetdbs_or_none(lab, fleet):
    add_things(fleet)
    add_other_resources(fleet)
    lab.reset()
    store(lab, fleet.hosts)
    lab.deactivate("n2")
    answers = read_from_server(lab)
    for line in queries("answered"):
        said, real = local_answer(answers, as_sent(line)), real_answer(lab, as_sent(line))
        assert without_tags(said) == without_tags(real), line
    of_any_node = 'resources[certname] { type = "Class" and node_state = "any" }'
    assert local_answer(answers, of_any_node) == "unanswerable"


ROW_USES = {
    "indexes": "$row['report_timestamp']",
    "digs": "$row.get('latest_report_status')",
    "renders": """inline_template("<%= @row['catalog_timestamp'] %>")""",
    "knows": "[$row['certname'], $row['nosuch'], $row.dig('nosuch'), $row + {'a' => 1}]",
    "copies": """inline_template("<% Marshal.dump(@row); fail if @row.to_yaml['!'] %>")""",
}


def test_code_that_uses_an_unknown_column_is_not_checked(lab, tmp_path):
    main = "environments/production/manifests/site.pp"
    nodes = json.dumps([{"certname": name} for name in ROW_USES])
    deployed = write_files(tmp_path / "deployed", {"nodes.yaml": nodes, main: "# change"})
    lab.reset()
    lab.compile(deployed, passes=1)
    change = """$row = puppetdb_query('nodes { certname = "knows" }')[0]\n"""
    for name, use in ROW_USES.items():
        change += f"if $trusted['certname'] == '{name}' {{ $used = {use} }}\n"
    proposed = edited(deployed, tmp_path / "proposed", (main, "# change", change))
    said = Preview(lab, deployed, proposed, *lab.connection_args)
    assert (sorted(said.unchecked), said.stops) == (["digs", "indexes", "renders"], {})
    assert "report_timestamp" in said.unchecked["indexes"]
