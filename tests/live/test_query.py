"""`pdbaudit query` against a real PuppetDB."""

import json
from pathlib import Path

import pytest

from pdbaudit.sources.puppetdb.named_queries import named_queries
from tests.support.machine import Machine, pdbaudit

pytestmark = pytest.mark.live
SITE = Path(__file__).parents[1] / "sites/daemon-leak/puppetdb.tgz"
ONE, TWO, THREE, ONLY_A = (
    f"{host}.example.com" for host in ("hostname1", "hostname2", "hostname3", "only-a")
)
EXPORTERS = [ONE, ONE, TWO, TWO, THREE, THREE, ONLY_A]
# The name, its values, and one column of the right answer.
NAMED = [
    ("export-counts", [], "count", [7]),
    ("exports-by-type", ["type=concat::fragment"], "certname", EXPORTERS),
    ("exports-by-tag", ["tag=Daemon.conf"], "certname", EXPORTERS),
    ("exports-by-node", [f"node={ONE}"], "title", ["hostname1", "hostname1.daemon.conf"]),
    (
        "who-holds",
        ["type=Concat::Fragment", "title=hostname2"],
        "exported",
        [False, True, False, False],
    ),
    (
        "concat-fragments",
        [f"node={ONLY_A}", "target=/etc/daemon/config"],
        "parameters.order",
        ["01", "10", "20", "10", "20", "10", "20", "20"],
    ),
    ("nodes-with-class", ["class=daemon::b"], "certname", [ONE, TWO, THREE]),
    ("silent-nodes", ["since=2999-01-01"], "certname", [ONE, TWO, THREE, ONLY_A]),
    ("silent-nodes", ["since=2001-01-01"], "certname", []),
]


@pytest.fixture(scope="module", autouse=True)
def site(lab):
    lab.load(SITE)


@pytest.fixture
def query(lab, tmp_path, monkeypatch):
    Machine(tmp_path, monkeypatch)
    return lambda *args: pdbaudit("query", *lab.connection_args, *args)


@pytest.mark.parametrize(("name", "values", "column", "expected"), NAMED)
def test_named_query(query, name, values, column, expected):
    result = query(name, "--format=json", *(f"--param={value}" for value in values))
    assert result.exit_code == 0, result.stderr
    assert [row[column] for row in json.loads(result.stdout)] == expected


def test_every_named_query_is_tried():
    assert {name for name, *_ in NAMED} == set(named_queries())


def test_a_parse_error_shows_its_caret(query):
    result = query("nodes { certname == 1 }")
    assert result.exit_code == 3
    assert "\nnodes { certname == 1 }\n                  ^\n" in result.stderr


@pytest.mark.parametrize("value", ['x" or certname ~ ".', "C:\\temp\\", "é\n'$node"])
def test_a_value_cannot_change_the_query(query, value):
    result = query("exports-by-node", "--format=json", f"--param=node={value}")
    assert (result.exit_code, result.stdout) == (0, "[]\n")


def test_leading_zeros_reach_csv(query):
    pql = f'resources[parameters.order] {{ certname = "{ONE}" and type = $t and title = $n }}'
    result = query(pql, "-pt=Concat::Fragment", "-pn=daemon.conf", "--format=csv")
    assert result.stdout.split() == ["parameters.order", "01"]
