"""Holds the product's output against what real Puppet did with a site, and the right findings.

Each comparison returns a list of faults. A folder in tests/sites/ has these files:

    site/           the manifests and nodes.yaml, as tests/lab/compile.rb describes them
    puppetdb.tgz    PuppetDB's export of the compiled site
    truth.json      the compiler's record of each copy, each concat's text and each error
    expected.toml   the right findings, model-labelled, with the keys below

    fails       exactly the nodes whose last compile must fail
    deactivate  nodes to deactivate first; the site's findings are then tested live only
    gone        copies, as Type[title], whose export no longer exists
    hides       text that no command may print without --show-values or --plain
    run.args    a command, which is run in the site's folder
    run.rows    [check, title, exporter, receiver, count]: exactly `count` rows match the patterns
    run.may     the same without a count; any other row above info is a false alarm
    run.info    [check, collector_at, count]: info rows name exactly `count` such collectors
    run.exit    the exit code; by default 1 with findings, and 0 without
"""

import csv
import io
import json
import tomllib
from collections import namedtuple
from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path

from click.testing import CliRunner

from pdbaudit.cli.main import main

SITES = Path(__file__).parents[1] / "sites"
SITE_NAMES = sorted(path.parent.name for path in SITES.glob("*/expected.toml"))
DEBIAN_MODULES = "/usr/share/puppet/modules"
UNREADABLE_SOURCE = "Could not retrieve source"
COLUMNS = {
    *("id", "check", "severity", "type", "title", "exporter", "receiver"),
    *("exported_at", "collected_in", "collector_at", "message"),
}

Outcome = namedtuple("Outcome", "exit_code stdout stderr")


class SiteCase:
    """A site, read from its stored archive unless `source` gives other flags."""

    def __init__(self, name, source=("--from", "puppetdb.tgz"), record=None):
        self.folder = SITES / name
        self.source = source
        self.expected = tomllib.loads((self.folder / "expected.toml").read_text("utf-8"))
        self.runs = self.expected.get("run", [])
        self.inactive = self.expected.get("deactivate", [])
        if record is None:
            record = json.loads((self.folder / "truth.json").read_text("utf-8"))
        self.record = record

    def run(self, *args):
        with chdir(self.folder):
            result = CliRunner().invoke(main, [*args, *self.source], catch_exceptions=False)
        # The result's own text would turn a fragment's CRLF into LF.
        out, err = result.stdout_bytes.decode(), result.stderr_bytes.decode()
        if not {"--plain", "--show-values"} & set(args):
            for secret in self.expected.get("hides", []):
                assert secret not in out + err, f"{args[0]} printed a secret"
        return Outcome(result.exit_code, out, err)

    def true_flows(self):
        """The collector of each (resource, exporter, receiver) whose export still exists."""
        return {
            (copy["resource"], copy["exporter"], node): copy["collector"]
            for node, known in self.record.items()
            for copy in known.get("collected", [])
            if copy["exporter"] != node and copy["resource"] not in self.expected.get("gone", [])
        }

    def true_files(self):
        """The text of each (node, path). The compiler has none where it cannot read a source."""
        return {
            (node, path): text
            for node, known in self.record.items()
            for path, text in known.get("files", {}).items()
            if path != "error" and node not in self.inactive
        }

    def compile_faults(self):
        errors = {node: known["error"] for node, known in self.record.items() if "error" in known}
        for node, known in self.record.items():
            # Else a slip in a site would quietly leave none of the node's files to compare.
            if (error := known.get("files", {}).get("error")) and UNREADABLE_SOURCE not in error:
                errors[node] = error
        must_fail = set(self.expected.get("fails", []))
        return [
            *(f"{node} compiles" for node in sorted(must_fail - errors.keys())),
            *(f"{node} fails: {errors[node]}" for node in sorted(errors.keys() - must_fail)),
        ]

    def flow_faults(self):
        true, reported = self.true_flows().keys(), self._reported_flows().keys()
        return [
            *(f"missed {flow}" for flow in sorted(true - reported)),
            *(f"invented {flow}" for flow in sorted(reported - true)),
        ]

    def collector_faults(self, debian_modules=None):
        modules = ["--manifests", str(debian_modules)] if debian_modules else []
        reported = self._reported_flows("--manifests", "site", *modules)
        faults = []
        for flow, place in self.true_flows().items():
            found = reported.get(flow, "no such flow")
            if place.startswith(DEBIAN_MODULES) and not debian_modules:
                is_right = not found
            else:
                is_right = found.endswith(place.removeprefix(f"{DEBIAN_MODULES}/"))
            if not is_right:
                faults.append(f"{flow} is collected at {place}, not {found!r}")
        return faults

    def file_faults(self):
        faults = []
        for (node, path), text in self.true_files().items():
            outcome = self.run("blame", node, path, "--plain")
            if (outcome.exit_code, outcome.stdout) != (0, text):
                faults.append(f"{path} on {node} is {text!r}, not {outcome}")
        return faults

    def finding_faults(self, run):
        """Compare one [[run]] of expected.toml."""
        outcome = self.run(*run["args"], "--format", "csv")
        table = csv.DictReader(io.StringIO(outcome.stdout, newline=""))
        rows = list(table)
        alarms = {
            (row["check"], row["title"], row["exporter"], row["receiver"])
            for row in rows
            if row["severity"] != "info"
        }
        exit_code = run.get("exit", 1 if run.get("rows") or alarms else 0)
        faults = []
        if outcome.exit_code != exit_code:
            faults.append(f"exit {outcome.exit_code}, not {exit_code}: {outcome.stderr}")
        elif exit_code > 1 and not outcome.stderr.strip():
            faults.append("a refusal without a message")
        elif exit_code <= 1:
            faults += _form_faults(table.fieldnames or [], rows)
        faults += [*_alarm_faults(run, alarms), *_info_faults(run, rows)]
        return [f"{' '.join(run['args'])}: {fault}" for fault in faults]

    def _reported_flows(self, *args):
        outcome = self.run("flows", "--format", "json", *args)
        assert outcome.exit_code == 0, outcome.stderr
        flows = {}
        for row in json.loads(outcome.stdout):
            resource = f"{row['type']}[{row['title']}]"
            if not row["exporter"] and resource in self.expected.get("gone", []):
                continue
            flow = (resource, row["exporter"] or "", row["receiver"])
            assert flow not in flows, f"{flow} is listed twice"
            assert row["collected_in"], f"{flow} has no collected_in"
            flows[flow] = row["collector_at"] or ""
        return flows


def _form_faults(columns, rows):
    if missing := COLUMNS - set(columns):
        yield f"missing columns {sorted(missing)}"
        return
    for row in rows:
        if not (row["id"] and row["message"] and row["severity"] in ("error", "warning", "info")):
            yield f"no id, message or known severity in {row}"
    if len({tuple(row.values()) for row in rows}) != len(rows):
        yield "a row is listed twice"


def _alarm_faults(run, alarms):
    explained = set()
    for *patterns, count in run.get("rows", []):
        matched = _matching(alarms, patterns)
        explained |= matched
        if len(matched) != count:
            yield f"{len(matched)} rows like {patterns}, not {count}"
    for patterns in run.get("may", []):
        explained |= _matching(alarms, patterns)
    yield from (f"false alarm {alarm}" for alarm in sorted(alarms - explained))


def _info_faults(run, rows):
    places = {(row["check"], row["collector_at"]) for row in rows if row["severity"] == "info"}
    for *patterns, count in run.get("info", []):
        if len(matched := _matching(places, patterns)) != count:
            yield f"info like {patterns} at {sorted(matched)}, not at {count} collectors"


def _matching(rows, patterns):
    return {row for row in rows if all(map(fnmatchcase, row, patterns))}
