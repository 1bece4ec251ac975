"""A folder that `report` runs in again and again, and a fleet that is easy to vary."""

import html
import json
import re
from dataclasses import dataclass, field
from datetime import date, timedelta

from pdbaudit.api import CHECKS, LEAK_CHECKS
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit

NO_LEAKS = ",".join(check for check in CHECKS if check not in LEAK_CHECKS)


@dataclass
class Keys:
    """Nodes n0, n1... that authorize each other's keys. Those in `staging` make that a leak."""

    nodes: int = 4
    staging: tuple = ()
    collecting: int | None = None  # how many of the nodes collect; all by default
    exporting: bool = True
    module: str = "keys"
    titles: dict = field(default_factory=dict)
    dc: dict = field(default_factory=dict)  # "east" by default; None: the node lacks the fact
    no_catalog: tuple = ()
    no_facts: tuple = ()
    prefix: str = "n"
    edges: bool = True
    type: str = "Ssh_authorized_key"

    def archive(self, folder):
        fleet, keys = FleetBuilder(folder), []
        for node in range(self.nodes):
            environment = "staging" if node in self.staging else "production"
            facts = {"kernel": "Linux", "dc": self.dc.get(node, "east")}
            host = fleet.host(f"{self.prefix}{node}.example.com", environment, 0, facts)
            host.include(self.module)
            if node in self.no_facts:
                host.facts = None
            if node in self.no_catalog:
                host.compiled = None
            elif self.exporting:
                title = self.titles.get(node, f"key {node}")
                keys.append(host.export(self.type, title, self.module, 2, user="root"))
        for host in fleet.hosts[: self.collecting]:
            host.collect(keys, inside=self.module)
        if not self.edges:
            for host in fleet.hosts:
                host.edges = []
        return fleet.archive()


class Reports:
    def __init__(self, tmp_path):
        self.scratch, self.folder = tmp_path, tmp_path / "reports"

    def args(self, source, *args):
        if isinstance(source, Keys):
            source = source.archive(self.scratch)
        checks = [] if "--check" in args else ["--skip", NO_LEAKS]
        return ["report", "--dir", self.folder, "--from", source, *checks, *args]

    def run(self, source, *args):
        return pdbaudit(*self.args(source, *args))

    def policy(self, text):
        path = self.scratch / "policy.toml"
        path.write_text(text)
        return "--policy", path

    def state(self):
        return json.loads((self.folder / "state.json").read_text())

    def let_pass(self, days):
        """Move every time in the state back, as if the last run were that long ago."""

        def earlier(match):
            return str(date.fromisoformat(match[0]) - timedelta(days=days))

        path = self.folder / "state.json"
        path.write_text(re.sub(r"\d{4}-\d\d-\d\d(?=T)", earlier, path.read_text()))

    def files(self):
        return contents(self.folder)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def text_of(page, section):
    markup = re.search(f'(?s)<section id="{section}">.*?</section>', page)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def headline(result):
    """The exit code, and what the first line says has changed."""
    assert result.stderr == "", result.stderr
    first = " ".join(result.stdout.split("\n\n")[0].split())
    return result.exit_code, first.partition(": ")[2].rstrip(".")


SILENT = (0, "")
