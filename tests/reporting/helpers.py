"""Small fleets as export archives, and a folder that `report` runs in again and again."""

import io
import json
import tarfile
from dataclasses import dataclass, field

from pdbaudit.checks import LEAK_CHECKS
from tests.support.machine import pdbaudit

LEAKS = ",".join(LEAK_CHECKS)


@dataclass
class Keys:
    """Nodes n0, n1... that swap host keys. Those in `staging` make that a leak."""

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

    def save(self, path):
        members = {"export-metadata.json": {"timestamp": "2026-01-01T00:00:00Z"}}
        for node in range(self.nodes):
            head = {
                "certname": self.name(node),
                "environment": "staging" if node in self.staging else "production",
                "producer_timestamp": "2026-01-01T00:00:00Z",
            }
            if node not in self.no_catalog:
                members[f"catalogs/{node}.json"] = head | self._catalog(node)
            if node not in self.no_facts:
                facts = {"kernel": "Linux", "dc": self.dc.get(node, "east")}
                members[f"facts/{node}.json"] = head | {"values": facts}
        with tarfile.open(path, "w:gz") as archive:
            for name, record in members.items():
                content = json.dumps(record).encode()
                member = tarfile.TarInfo(f"puppetdb-bak/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return path

    def name(self, node):
        return f"{self.prefix}{node}.example.com"

    def _catalog(self, node):
        def key(owner):
            return {
                "type": "Sshkey",
                "title": self.titles.get(owner, f"key {owner}"),
                "exported": owner == node,
                "file": f"/code/modules/{self.module}/manifests/init.pp" if owner == node else None,
                "line": 2 if owner == node else None,
                "tags": ["sshkey", self.module],
                "parameters": {"type": "ssh-ed25519"},
            }

        collects = self.collecting is None or node < self.collecting
        owners = [n for n in range(self.nodes) if n not in self.no_catalog] if collects else [node]
        keys = [key(owner) for owner in owners if self.exporting]
        class_ = {"type": "Class", "title": self.module.capitalize()}
        edges = [
            {
                "source": class_,
                "target": {"type": "Sshkey", "title": each["title"]},
                "relationship": "contains",
            }
            for each in keys
        ]
        stage = {"type": "Stage", "title": "main"}
        edges.append({"source": stage, "target": class_, "relationship": "contains"})
        resources = [class_ | {"exported": False, "tags": [], "parameters": {}}, *keys]
        return {"resources": resources, "edges": edges}


class Reports:
    def __init__(self, tmp_path):
        self.scratch, self.folder = tmp_path, tmp_path / "reports"

    def args(self, source, *args):
        if isinstance(source, Keys):
            source = source.save(self.scratch / "fleet.tgz")
        checks = [] if "--check" in args else ["--check", LEAKS]
        return ["report", "--dir", self.folder, "--from", source, *checks, *args]

    def run(self, source, *args):
        return pdbaudit(*self.args(source, *args))

    def policy(self, text):
        path = self.scratch / "policy.toml"
        path.write_text(text)
        return "--policy", path

    def state(self):
        return json.loads((self.folder / "state.json").read_text())

    def files(self):
        return contents(self.folder)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def headline(result):
    """The exit code, and what the first line says has changed."""
    assert result.stderr == ""
    first = " ".join(result.stdout.split("\n\n")[0].split())
    return result.exit_code, first.partition(": ")[2].rstrip(".")


SILENT = (0, "")
