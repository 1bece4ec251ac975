"""Small fleets written as export archives, for cases that need no compiler to be believed."""

import csv
import io
import json
import tarfile
from datetime import UTC, datetime, timedelta

from tests.support.machine import pdbaudit

START = datetime(2026, 1, 1, tzinfo=UTC)


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def read_tar(path):
    with tarfile.open(path) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


class Host:
    def __init__(self, name, environment, minute, facts):
        self.name, self.environment, self.minute, self.facts = name, environment, minute, facts
        self.resources, self.edges = {}, []

    def _add(self, type_, title, parameters, inside, **more):
        tags = parameters.get("tag", [])
        tags = {type_.lower(), inside.lower(), *([tags] if isinstance(tags, str) else tags)}
        resource = {"type": type_, "title": title, "parameters": parameters, "tags": sorted(tags)}
        self.resources[type_, title] = {"exported": False, **resource, **more}
        container = {"type": "Class", "title": inside, "parameters": {}, "tags": []}
        self.resources["Class", inside] = {"exported": False, **container}
        ends = {"source": container, "target": resource}
        self.edges.append({"relationship": "contains", **ends})
        return self.resources[type_, title]

    def declare(self, type_, title, inside="Local", line=1, exported=False, **parameters):
        file = f"/code/modules/{inside.lower()}/manifests/init.pp"
        return self._add(type_, title, parameters, inside, file=file, line=line, exported=exported)

    def export(self, type_, title, inside="Sender", **more):
        return self.declare(type_, title, inside, exported=True, **more)

    def concat(self, path, **parameters):
        self.declare("Concat_file", path, **{"order": "alpha", **parameters})

    def collect(self, exports, inside="Taker", **overrides):
        for each in exports:
            key = each["type"], each["title"]
            if self.resources.get(key) is not each:
                self._add(*key, each["parameters"] | overrides, inside)
            elif each["type"] == "Concat::Fragment":
                inner = self.declare("Concat_fragment", each["title"])
                inner["tags"].append("concat::fragment")


class MadeUpFleet:
    """Hosts compile a minute apart, in the order in which they are added."""

    def __init__(self, folder):
        self.folder, self.hosts, self.with_edges = folder, [], True

    def host(self, name, environment="production", minute=None, facts=()):
        minute = len(self.hosts) if minute is None else minute
        self.hosts.append(Host(name, environment, minute, None if facts is None else dict(facts)))
        return self.hosts[-1]

    def sharing(self, texts, path="/etc/app.conf", local="", **more):
        """A host for each text, which exports it as a fragment and collects them all."""
        hosts = [self.host(f"n{number}") for number in range(1, len(texts) + 1)]
        exports = [
            host.export("Concat::Fragment", host.name, target=path, content=text, **more)
            for host, text in zip(hosts, texts, strict=True)
        ]
        for host in hosts:
            host.concat(path)
            host.declare("Concat::Fragment", "head", target=path, content=local, order="01")
            host.collect(exports)
        return hosts

    def archive(self):
        members = {"puppetdb-bak/export-metadata.json": {"timestamp": START.isoformat()}}
        for host in self.hosts:
            common = {"certname": host.name, "environment": host.environment}
            members[f"puppetdb-bak/catalogs/{host.name}.json"] = common | {
                "producer_timestamp": (START + timedelta(minutes=host.minute)).isoformat(),
                "resources": list(host.resources.values()),
                "edges": host.edges if self.with_edges else [],
            }
            if host.facts is not None:
                members[f"puppetdb-bak/facts/{host.name}.json"] = common | {"values": host.facts}
        return write_tar(self.folder / "made-up.tgz", members)

    def run(self, *args, policy=None):
        if policy is not None:
            (self.folder / "policy.toml").write_text(policy, encoding="utf-8")
            args = (*args, "--policy", self.folder / "policy.toml")
        return pdbaudit(*args, "--from", self.archive())

    def rows(self, *args, **more):
        result = self.run(*args, "--format", "csv", **more)
        assert result.exit_code in (0, 1), result.stderr
        return csv_rows(result.stdout)

    def alarms(self, *args, **more):
        """The whole list, so that an extra finding fails a test as a missing one does."""
        return sorted(
            (row["check"], row["title"], row["exporter"], row["receiver"])
            for row in self.rows("audit", *args, **more)
            if row["severity"] != "info"
        )
