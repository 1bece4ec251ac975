"""The simulator against real Puppet: predict from the stored catalogs, then compile and compare."""

import json
import random
import shutil

import pytest

from tests.support.machine import pdbaudit
from tests.support.site_case import SITES, SiteCase

pytestmark = pytest.mark.live

TRIALS = 210
# Each simulation audits the whole site twice, so the trials are spread over small sites.
TRIALS_IN_A_SITE = 30
HOSTS = ("first", "second", "probe")
PROBE = "probe.example.com"
MAIN = "environments/production/manifests/site.pp"
# What the probe asks for, and what is exported, by the kind of attribute.
ASKED = {
    "text": ["'red'", "'RED'", "'blue'", "$hue", "$facts['hue']", '"r${rest}"', "undef", "''"],
    "number": ["80", "'80'", "443", "$port", "undef"],
    "array": ["'x'", "'X'", "'y'", "$pair", "$single", "undef"],
    "flag": ["true", "false", "'true'", "undef"],
    "tag": ["'a'", "'A'", "'b'", "'c'", "'supply'", "'supply::all'", "'class'", "$letter"],
    "require": ["Class['base']", "undef"],
    "name": ["'none'", "undef"],
}
GIVEN = {
    "text": ["'red'", "'Red'", "'blue'", "''", None, None],
    "number": ["80", "'80'", "443", None],
    "array": ["['x', 'y']", "['x']", "'x'", "['Y']", "[]", None],
    "flag": ["true", "false", "'true'", None],
    "tag": ["'a'", "'A'", "['a', 'b']", "['b']", "'c'", None],
    "require": ["Class['base']", None, None],
}
OF_USER = {"text": "comment", "number": "uid", "array": "groups", "flag": "system"}


class Trial:
    """Exports of their own, and a query. Two in three replace an older query."""

    def __init__(self, number):
        self.random = random.Random(number)
        self.number, self.is_define = number, number % 5 != 0
        self.type = f"Thing{number}" if self.is_define else "User"
        self.titles = [f"{host}-{number}-{letter}" for host in HOSTS for letter in "pqR"]
        self.exports = {title: self.attributes() for title in self.titles}
        self.old = self.collector() if number % 3 else ""
        self.new = self.collector()

    def name(self, kind):
        return kind if self.is_define else OF_USER.get(kind, kind)

    def attributes(self):
        given = {self.name(kind): self.random.choice(values) for kind, values in GIVEN.items()}
        given["shell"] = None if self.is_define else f"'/bin/{self.number}'"
        return ", ".join(f"{name} => {value}" for name, value in given.items() if value)

    def query(self, depth):
        if depth and self.random.random() < 0.5:
            operator = self.random.choice(["and", "or"])
            joined = f"{self.query(depth - 1)} {operator} {self.query(depth - 1)}"
            return f"({joined})" if self.random.random() < 0.5 else joined
        operator = self.random.choice(["==", "==", "!="])
        kind = self.random.choice([*ASKED, "text", "tag", "title"])
        if kind == "title":
            title = self.random.choice(self.titles)
            return f"title {operator} '{self.random.choice([title, title.upper()])}'"
        return f"{self.name(kind)} {operator} {self.random.choice(ASKED[kind])}"

    def collector(self):
        query = self.query(2)
        scoped = query if self.is_define else f"shell == '/bin/{self.number}' and ({query})"
        return f"{self.type} <<| {scoped} |>>"

    def supply(self):
        for title, attributes in self.exports.items():
            export = f"@@{self.type.lower()} {{ '{title}': {attributes} }}"
            yield f"if $trusted['hostname'] == '{title.partition('-')[0]}' {{ {export} }}"
        if self.is_define:
            # So that the defaults are stored with this node's exports, and not with the second's.
            yield f"if $trusted['hostname'] == 'first' {{ {self.type} <| |> }}"


def write_site(site, trials, collectors):
    """The collectors stand one to a line, from line 2."""
    parameters = "$text = 'red', $number = 443, $array = undef, $flag = false"
    lines = [
        "class probe ($hue = 'blue', $port = 80, $pair = ['x', 'y'], $single = ['x']) {"
        " $rest = 'ed' $letter = 'B'",
        *collectors,
        "}",
        "class base {}",
        *(
            f'define thing{trial.number} ({parameters}) {{ notify {{ "in ${{title}}": }} }}'
            for trial in trials
            if trial.is_define
        ),
        "class supply::all {",
        *(line for trial in trials for line in trial.supply()),
        "}",
        "include base, supply::all",
        "if $trusted['hostname'] == 'probe' { include probe }",
    ]
    (site / MAIN).parent.mkdir(parents=True, exist_ok=True)
    (site / MAIN).write_text("\n".join(lines) + "\n")
    nodes = [{"certname": f"{host}.example.com", "facts": {"hue": "Red"}} for host in HOSTS]
    (site / "nodes.yaml").write_text(json.dumps(nodes))


def collected(record, trial):
    assert "error" not in record[PROBE], record[PROBE]["error"]
    resources = {each["resource"] for each in record[PROBE]["collected"]}
    return {title for title in trial.titles if f"{trial.type}[{title}]" in resources}


def predicted(source, site, trial, line):
    """Each (change, title) that `simulate` lists, stops and doubts included."""
    if trial.old:
        change = "--replace", f"{MAIN}:{line}", "--with", trial.new
    else:
        change = "--add", trial.new, "--class", "probe"
    result = pdbaudit("simulate", *change, "--manifests", site, *source, "--format", "json")
    assert result.exit_code in (0, 1), result.stderr
    rows = json.loads(result.stdout)["rows"]
    return {(row["change"], row["title"]) for row in rows if row["change"] != "left with nothing"}


def predicted_and_true(lab, folder, trials):
    site, snapshot = folder / "site", folder / "before.snapshot"
    write_site(site, trials, [trial.old for trial in trials])
    lab.reset()
    before = lab.compile(site, passes=1)
    assert pdbaudit("snapshot", snapshot, *lab.connection_args).exit_code == 0
    predictions = []
    for line, trial in enumerate(trials, 2):
        predictions.append(predicted(("--from", snapshot), site, trial, line))

    write_site(site, trials, [trial.new for trial in trials])
    after = lab.compile(site, passes=1, only=[PROBE])
    for trial, said in zip(trials, predictions, strict=True):
        old, new = collected(before, trial), collected(after, trial)
        gains = {("gains", title) for title in new - old}
        losses = {("loses", title) for title in old - new}
        yield trial, said, gains | losses


@pytest.mark.thorough
def test_seeded_queries_take_what_puppet_takes(lab, tmp_path):
    disagreements, moves = [], set()
    for first in range(0, TRIALS, TRIALS_IN_A_SITE):
        trials = [Trial(number) for number in range(first, first + TRIALS_IN_A_SITE)]
        for trial, said, true in predicted_and_true(lab, tmp_path / str(first), trials):
            if said != true:
                disagreements.append((trial.old, trial.new, said, true, trial.exports))
            moves |= {(change, title.partition("-")[0]) for change, title in true}
    assert disagreements == []
    assert moves == {(change, host) for change in ("gains", "loses") for host in HOSTS}


ADDITIONS = {
    "aliases": ("File <<| tag == 'banner' |>>", True),
    "titles": ("File <<| title == '/etc/primary' |>>", True),
    "children": ("Pool_member <<| |>>", True),
    "harmless": ("File <<| title == 'banner of first' |>>", False),
    "not a string": ("File <<| tag == 1 |>>", True),
}


def test_a_compile_stops_where_puppet_stops(lab, tmp_path):
    site = shutil.copytree(SITES / "duplicates" / "site", tmp_path / "site")
    original, node = (site / MAIN).read_text(), "left.example.com"
    lab.load(SITES / "duplicates" / "puppetdb.tgz")
    case = SiteCase("duplicates", lab.connection_args)
    for name, (collector, stops) in ADDITIONS.items():
        outcome = case.run("simulate", "--add", collector, "--node", node, "--format", "json")
        predicted = json.loads(outcome.stdout)["totals"]["stops"]
        (site / MAIN).write_text(f"{original}if $facts['side'] == 'left' {{ {collector} }}\n")
        failed = "error" in lab.compile(site, passes=1, only=[node])[node]
        assert (predicted, failed) == (stops, stops), name


@pytest.mark.thorough
def test_an_override_of_a_dependency_decides_whether_the_compile_stops(lab, tmp_path):
    site = shutil.copytree(SITES / "broken-exports" / "site", tmp_path / "site")
    original, node = (site / MAIN).read_text(), "alerts.example.com"
    collector = "Notify <<| tag == 'alert' |>>"
    overrides = {
        "": True,
        "{ require => undef }": False,
        "{ require => Package['nope'] }": True,
        "{ require => Stage['main'] }": False,
    }
    for override, stops in overrides.items():
        lab.load(SITES / "broken-exports" / "puppetdb.tgz")
        change = "--replace", "site.pp:48", "--with", f"{collector} {override}"
        outcome = SiteCase("broken-exports", lab.connection_args).run(
            "simulate", "--manifests", "site", *change, "--format", "json"
        )
        predicted = json.loads(outcome.stdout)["totals"]["stops"]
        (site / MAIN).write_text(original.replace(collector, f"{collector} {override}"))
        failed = "error" in lab.compile(site, passes=1, only=[node])[node]
        assert (predicted, failed) == (stops, stops), override
