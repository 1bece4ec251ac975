"""Holds --compile to its limits, on a generated site. It needs Puppet, and no server.

Every node sends one query that returns them all, and one that returns its cluster. The classes are
as few as they can be, so the compiles are quick and pdbaudit's own share is as large as it gets.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tabulate import tabulate

from benchmarks.preview import MEASURED
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.snapshot import write_snapshot
from pdbaudit.sources.whole_catalogs import CatalogsBuilder, WireCatalog, WireFacts, WireResource

MOST_CPU, MOST_MIB = 1.2, 500
CLUSTER = 10
SITE = """
function addresses($filter) {
  puppetdb_query("inventory[certname, facts.address] { ${filter} }").map |$row| {
    "${row['facts.address']} ${row['certname']}"
  }
}
class base {
  file { '/etc/hosts': content => addresses('').join("\\n") }
  file { '/etc/peers': content => addresses("facts.cluster = ${facts['cluster']}").join("\\n") }
}
include base
"""


def save_fleet(path, size):
    now, builder = datetime.now(UTC), CatalogsBuilder(Needs(everything=True))
    for number in range(size):
        name = f"node{number:05}.example.com"
        facts = {"cluster": number // CLUSTER, "address": f"10.0.{number // 256}.{number % 256}"}
        builder.add_facts(WireFacts(name, facts, "production"))
        resources = [WireResource("Class", "Base", False, {}, ["class", "base"])]
        builder.add_catalog(WireCatalog(name, now.isoformat(), resources, [], "production"))
    with path.open("wb") as stream:
        write_snapshot(builder.build("generated", now), stream)


def measure(folder, size, *arguments):
    """Return the command's own CPU seconds, those of its Rubies, and its peak MiB."""
    # The CPU time of a process in the sandbox would not be counted.
    command = [sys.executable, "-c", MEASURED, *arguments, "--compile", "--no-sandbox"]
    command += ["--from", folder / "fleet.snapshot", "--manifests", folder / "code"]
    variables = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=variables)
    flows = size * (size - 1) + size * (CLUSTER - 1)
    if done.returncode or f"{flows:,}" not in done.stdout:
        sys.exit(f"Expected {flows:,} flows:\n{done.stdout}{done.stderr}")
    own, rubies, kib = map(float, done.stderr.splitlines()[-1].split())
    return own, rubies, kib / 1024


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile", description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=2000, help="a multiple of ten")
    size = parser.parse_args().nodes
    with tempfile.TemporaryDirectory(prefix="pdbaudit-benchmark-") as scratch:
        folder = Path(scratch)
        manifests = folder / "code/environments/production/manifests"
        manifests.mkdir(parents=True)
        (manifests / "site.pp").write_text(SITE)
        save_fleet(folder / "fleet.snapshot", size)
        # `report` does all that `audit` does, and compares and draws the flows too.
        own, rubies, mib = measure(folder, size, "report", "--all", "--dir", folder / "report")
    cpu = 1 + own / rubies
    rows = [[size, rubies, own, cpu, mib], ["limit", None, None, MOST_CPU, MOST_MIB]]
    headers = ["Nodes", "Ruby's CPU, s", "Own CPU, s", "CPU x Ruby's", "Peak MiB"]
    print(tabulate(rows, headers, floatfmt=".2f"))
    sys.exit(cpu > MOST_CPU or mib > MOST_MIB)


if __name__ == "__main__":
    main()
