"""The way to make a small fleet, for cases that need no compiler to be believed."""

import json
from datetime import UTC, datetime, timedelta

from pdbaudit.audit.loading import load_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.files import SavedFile
from tests.support.catalog import FRAGMENT, Catalog, manifest_path, write_archive
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit

START = datetime(2026, 1, 1, tzinfo=UTC)


class FleetBuilder:
    """Writes an export archive, and any manifests, into a folder, and runs pdbaudit on them."""

    def __init__(self, folder):
        self.folder = folder
        self.hosts = []
        self._manifests = []

    def host(self, certname, environment="production", minute=None, facts=None):
        """Unless `minute` is given, hosts compile a minute apart, in the order of these calls."""
        host = Catalog(certname, environment, facts)
        host.compiled = START + timedelta(minutes=len(self.hosts) if minute is None else minute)
        self.hosts.append(host)
        return host

    def sharing(self, texts, path="/etc/app.conf", local="", **more):
        """A host for each text, which exports it as a fragment and collects them all."""
        hosts, exports = [], []
        for number, text in enumerate(texts, 1):
            host = self.host(f"n{number}")
            hosts.append(host)
            exports.append(host.export(FRAGMENT, host.name, target=path, content=text, **more))
        for host in hosts:
            host.concat(path)
            host.declare(FRAGMENT, "head", target=path, content=local, order="01")
            host.collect(exports)
        return hosts

    def manifest(self, name, text, environment=None):
        """The file of a class or define: by default, in every environment that has a host."""
        self._manifests.append((environment, f"modules/{manifest_path(name)}", text))

    def main_manifest(self, text, environment=None):
        self._manifests.append((environment, "manifests/site.pp", text))

    def archive(self):
        return write_archive(self.folder / "fleet.tgz", self.hosts, exported_at=START)

    def whole(self):
        """The product's own Fleet, with all that the archive holds."""
        return load_fleet(SavedFile(self.archive()), Needs(everything=True))

    def code(self):
        """Write the manifests, and return their folder."""
        folder = self.folder / "code"
        in_use = {host.environment for host in self.hosts} or {"production"}
        for environment, file, text in self._manifests:
            for name in [environment] if environment else in_use:
                path = folder / "environments" / name / file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        return folder

    def write(self):
        """Write everything, and return the options that give it to pdbaudit."""
        options = ["--from", self.archive()]
        if self._manifests:
            options += ["--manifests", self.code()]
        return options

    def run(self, *args, policy=None):
        if policy is not None:
            (self.folder / "policy.toml").write_text(policy, encoding="utf-8")
            args = (*args, "--policy", self.folder / "policy.toml")
        return pdbaudit(*args, *self.write())

    def rows(self, *args, policy=None):
        return csv_rows(self._output(*args, "--format", "csv", policy=policy))

    def json(self, *args, policy=None):
        return json.loads(self._output(*args, "--format", "json", policy=policy))

    def alarms(self, *args, policy=None):
        """The whole list, so that an extra finding fails a test as a missing one does."""
        alarms = []
        for row in self.rows("audit", *args, policy=policy):
            if row["severity"] != "info":
                alarms.append((row["check"], row["title"], row["exporter"], row["receiver"]))
        return sorted(alarms)

    def guesses(self, check):
        """The reasons shown for lowering the check's findings to info."""
        reasons = []
        for finding in self.json("audit", "--check", check)["findings"]:
            for line in finding["evidence"]:
                if reason := line.partition("this may be meant: ")[2]:
                    reasons.append(reason)
        return reasons

    def _output(self, *args, policy):
        result = self.run(*args, policy=policy)
        assert result.exit_code in (0, 1), result.stderr
        return result.stdout
