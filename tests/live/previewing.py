"""Running `preview` with the lab's Puppet, and finding what a real fleet does with the change."""

import json
import shutil
from pathlib import Path

from tests.support.machine import pdbaudit


def write_files(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if text.startswith("#!"):
            path.chmod(0o755)
    return folder


def edited(site, folder, *edits):
    """A copy of the site. Each edit is a file, some text in it, and what replaces that."""
    shutil.copytree(site, folder, symlinks=True)
    for name, old, new in edits:
        text = (folder / name).read_text(encoding="utf-8")
        assert old in text, name
        (folder / name).write_text(text.replace(old, new), encoding="utf-8")
    return folder


def puppet_options(lab):
    """The lab's Puppet, with Debian's modules."""
    return "--ruby", lab.ruby, "--setting", f"basemodulepath=$codedir/modules:{lab.modules}"


class Preview:
    def __init__(self, lab, deployed, proposed, *options):
        folders = "--manifests", deployed, "--proposed", proposed
        result = pdbaudit("preview", *folders, *puppet_options(lab), "--format=json", *options)
        assert result.stdout, result.stderr
        self.exit_code, self.stderr = result.exit_code, result.stderr
        self.json = json.loads(result.stdout)
        self.unchecked = {each["node"]: each["reason"] for each in self.json["not_checked"]}
        self.pauses = {each["node"]: each["reason"] for each in self.json["passing_failures"]}
        self.stops, self.moves = {}, set()
        for row in self.json["rows"]:
            if row["change"] == "stops":
                self.stops[row["node"]] = row["reason"]
            elif row["title"] and row["via"] != "query" and not row["own"]:
                copy = row["node"], f"{row['type']}[{row['title']}]", row["exporter"]
                parameters = row["reason"] if row["change"] == "changes" else ""
                self.moves.add((row["change"], *copy, parameters))


class RealFleet:
    """The lab once every node has run the site's code, on top of what was stored."""

    def __init__(self, lab, site, passes=3):
        record = lab.compile(site, passes)
        self.stops = {node for node in record if "error" in record[node]}
        stored = {}
        for row in lab.query("resources { exported = false }"):
            stored[row["certname"], f"{row['type']}[{row['title']}]"] = row["parameters"]
        self.copies = {}
        for node in record.keys() - self.stops:
            for taken in record[node]["collected"]:
                if taken["exporter"] != node:
                    copy = node, taken["resource"]
                    self.copies[*copy, taken["exporter"]] = stored[copy]

    def moves_since(self, before):
        """In the form of `Preview.moves`."""
        old = {copy: each for copy, each in before.copies.items() if copy[0] not in self.stops}
        new = self.copies
        moves = {("gains", *copy, "") for copy in new.keys() - old.keys()}
        moves |= {("loses", *copy, "") for copy in old.keys() - new.keys()}
        for copy in old.keys() & new.keys():
            names = sorted(old[copy].keys() | new[copy].keys())
            if altered := [name for name in names if old[copy].get(name) != new[copy].get(name)]:
                moves.add(("changes", *copy, ", ".join(altered)))
        return moves


def with_a_new_comment(site, folder):
    """A copy in which every environment differs, in nothing that matters."""
    edited(site, folder)
    for environment in Path(folder, "environments").iterdir():
        with max(environment.rglob("*.pp")).open("a", encoding="utf-8") as manifest:
            manifest.write("\n# A comment.\n")
    return folder
