"""A small fleet that has some of everything that a query can ask about."""

import json
import random
import re
from pathlib import Path

from tests.support.catalog import FRAGMENT

QUERIES = Path(__file__).parents[1] / "puppet" / "queries"
RECORDED = QUERIES / "answers.json"
_NOT_KEPT = re.compile("timestamp|report|cached_catalog_status")
_PARAMETERS = {
    "hue": ["red", "Red", "blue", "", None],
    "port": [80, "80", 443, None],
    "on": [True, False, "true", None],
    "list": [["x", "y"], "x", None],
    "deep": [{"key": "v"}, {"key": 1}, None],
    "tag": ["a", "A", ["a", "b"], None],
}


def add_things(fleet):
    """Six nodes export five Things each. All but n0 have facts of every type."""
    chance = random.Random(1)
    for number in range(6):
        side, environment = ("east", "west")[number % 2], "staging" if number > 3 else "production"
        facts = {
            "side": side,
            "rack": {"row": number % 3},
            "cores": [None, 2, "2", 8, 2.5, 16][number],
            "virtual": [None, True, False, "true", True, False][number],
            "disks": ["sda", "sdb"][: number % 3],
            "motd": f"web{number}.example.com\nsecond line",
            "a.b": number,
            "trusted": {"certname": f"n{number}", "domain": None},
        }
        host = fleet.host(f"n{number}", environment, facts=facts if number else {})
        host.include(side)
        for line in range(5):
            given = {name: chance.choice(values) for name, values in _PARAMETERS.items()}
            parameters = {name: value for name, value in given.items() if value is not None}
            host.export("Thing", f"n{number}-{line}", line=line + 1, **parameters)


def add_other_resources(fleet):
    """The nodes of `add_things` get node blocks, native resources, fragments and copies."""
    fragments = []
    for host in fleet.hosts[:3]:
        host.add(host.include("main"), "Node", "default")
        host.declare("User", "deploy", shell="/bin/sh", tag="a")
        host.declare("Concat_fragment", "native", target="/etc/pool", content="native\n")
        host.declare(FRAGMENT, "head", target="/etc/pool", content="head\n", order="01")
        fragments.append(host.export(FRAGMENT, host.name, target="/etc/pool", content="é\x1b\n"))
    fleet.hosts[0].collect(fragments)
    fleet.hosts[1].collect([fleet.hosts[2].find("Thing", "n2-0")], hue="green")
    fleet.hosts[1].add(fleet.hosts[1].include("taker"), "Thing", "of-a-purged-node")
    fleet.hosts[1].include("mounts")["parameters"] = {"at": {"/var/a": 1, "z": 2, "/": 3, "a/b": 4}}
    fleet.host("factless").facts = None
    fleet.host("uncompiled", facts={"side": "east"}).compiled = None


def queries(name):
    """Return the lines of a file in tests/puppet/queries."""
    lines = (QUERIES / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def as_sent(line):
    return json.loads(line) if line.startswith("[") else line


def local_answer(answers, query):
    """Return the rows that a compiler is given, or else "rejected" or "unanswerable"."""
    answer = answers.answer("n0", b"query " + json.dumps(query).encode())
    if answer.refusal:
        return "unanswerable"
    rows = json.loads(answer.line).get("rows")
    return "rejected" if rows is None else comparable(query, rows)


def comparable(query, rows):
    """Return the rows without times and reports, and sorted wherever their order is not defined."""
    kept = []
    for row in rows:
        kept.append({column: row[column] for column in sorted(row) if not _NOT_KEPT.search(column)})
        if "tags" in row:
            kept[-1]["tags"] = sorted(row["tags"])
    return kept if re.search("order.by", str(query)) else sorted(kept, key=json.dumps)
