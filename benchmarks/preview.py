"""Times `preview` on a generated site, and holds it to its limits. It needs Puppet, and no server.

Nodes stand in clusters of ten: a balancer, and nine members that export themselves to it. All
swap host entries. The change alters the members' port, so each balancer compiles a second time.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from tabulate import tabulate

from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.compiler.answers import Answers
from pdbaudit.sources.compiler.code import environments_in
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.sandbox import find_ruby
from pdbaudit.sources.compiler.worker import Job, PuppetSetup
from pdbaudit.sources.snapshot import write_snapshot
from pdbaudit.sources.whole_catalogs import CatalogsBuilder

MOST_CPU, LEAST_SPEED_UP, MOST_MIB = 1.2, 1.6, 250
CLUSTER, SERVICES, SETTINGS = 10, 40, 25

SITE = """
define member (Integer $port) { file { "/etc/pool/${title}": content => "${port}\\n" } }

node default {
  lookup('services').each |$service| { include $service }
  @@exec { "known ${trusted['certname']}": command => '/bin/true', tag => 'known' }
  Exec <<| tag == 'known' |>>
  if $facts['is_balancer'] {
    Member <<| tag == "cluster_${facts['cluster']}" |>>
  } else {
    @@member { $trusted['certname']: port => lookup('port'), tag => "cluster_${facts['cluster']}" }
  }
}
"""
SERVICE = """
class NAME (PARAMETERS) {
  package { 'NAME': }
  -> file { '/etc/NAME.conf': content => epp('NAME/conf.epp') }
  ~> service { 'NAME': ensure => running }
}
"""
HIERARCHY = """
version: 5
hierarchy:
  - {name: all, paths: ['%{trusted.certname}.yaml', '%{facts.cluster}.yaml', common.yaml]}
"""
# The command, with its own and its Rubies' CPU seconds and its peak KiB as a last line.
MEASURED = """
import atexit, resource, sys
from pdbaudit.cli.process import run
def report():
    own, rubies = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(sum(own[:2]), sum(rubies[:2]), own.ru_maxrss, file=sys.stderr)
atexit.register(report)
run()
"""


def write_site(folder, port):
    services = [f"service{number}" for number in range(SERVICES)]
    settings = [f"setting{number}" for number in range(SETTINGS)]
    data = {"services": services, "port": port}
    files = {"manifests/site.pp": SITE, "hiera.yaml": HIERARCHY}
    for name in services:
        parameters = ", ".join(f"String ${each} = 'default'" for each in settings)
        manifest = SERVICE.replace("NAME", name).replace("PARAMETERS", parameters)
        files[f"modules/{name}/manifests/init.pp"] = manifest
        lines = [f"{each} = <%= ${name}::{each} %>\n" for each in settings]
        files[f"modules/{name}/templates/conf.epp"] = "".join(lines)
        data[f"{name}::{settings[0]}"] = "%{trusted.certname}"
    files["data/common.yaml"] = json.dumps(data)
    for name, text in files.items():
        path = folder / "environments/production" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def save_fleet(path, code, size):
    """Two passes: the exports, and then what collects them."""
    now, nodes = datetime.now(UTC), []
    for number in range(size):
        facts = {"cluster": number // CLUSTER, "is_balancer": not number % CLUSTER}
        nodes.append(Node(f"node{number:05}.example.com", "production", True, now, facts))
    environment = environments_in(code, "--manifests", ())["production"]
    catalogs = empty = Catalogs("generated", now, nodes)
    with Compilers(PuppetSetup(find_ruby(None)), os.cpu_count(), lambda *_: None) as compilers:
        for _ in range(2):
            builder, answers = CatalogsBuilder(Needs()), Answers(build_fleet(catalogs))
            compiled = compilers.run([Job(environment, node, answers) for node in nodes])
            for node, each in zip(nodes, compiled, strict=True):
                if not each.packed:
                    sys.exit(each.error or each.unknown)
                builder.add_catalog(each.catalog(node))
            catalogs = builder.over(empty)
    with path.open("wb") as stream:
        write_snapshot(catalogs, stream)


def run_preview(folder, size, jobs):
    command = [sys.executable, "-c", MEASURED, "preview", "--from", folder / "fleet.snapshot"]
    command += ["--manifests", folder / "old", "--proposed", folder / "new", "--format", "json"]
    started = time.monotonic()
    done = subprocess.run([*command, f"--jobs={jobs}"], capture_output=True, text=True, check=False)
    seconds = time.monotonic() - started
    if done.returncode:
        sys.exit(done.stderr)
    result, balancers = json.loads(done.stdout), len(range(0, size, CLUSTER))
    compiles = int(re.search(r"([\d,]+) compiles", result["change"])[1].replace(",", ""))
    if (result["totals"]["changes"], compiles) != (size - balancers, 2 * size + balancers):
        sys.exit(f"Unexpected work or result: {result['change']} {result['totals']}")
    own, rubies, kib = map(float, done.stderr.splitlines()[-1].split())
    return {"compiles": compiles, "seconds": seconds, "ruby": rubies, "own": own, "mib": kib / 1024}


def quickest(folder, size, jobs, runs):
    return min((run_preview(folder, size, jobs) for _ in range(runs)), key=lambda r: r["seconds"])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.preview", description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[26, 200], help="default: 26 200")
    parser.add_argument("--runs", type=int, default=3, help="the quickest counts; default: 3")
    options, rows, missed = parser.parse_args(), [], False
    for size in options.nodes:
        folder = Path(tempfile.mkdtemp(prefix="pdbaudit-benchmark-"))
        try:
            write_site(folder / "old", port=80)
            write_site(folder / "new", port=8080)
            save_fleet(folder / "fleet.snapshot", folder / "old", size)
            one, two = (quickest(folder, size, jobs, options.runs) for jobs in (1, 2))
        finally:
            shutil.rmtree(folder)
        cpu = max(1 + run["own"] / run["ruby"] for run in (one, two))
        speed_up, mib = one["seconds"] / two["seconds"], max(one["mib"], two["mib"])
        missed |= cpu > MOST_CPU or speed_up < LEAST_SPEED_UP or mib > MOST_MIB
        rows.append([size, two["compiles"], one["seconds"], two["seconds"], speed_up, cpu, mib])
    rows.append(["limit", None, None, None, LEAST_SPEED_UP, MOST_CPU, MOST_MIB])
    headers = ["Nodes", "Compiles", "1 job, s", "2 jobs, s", "Speed-up", "CPU x Ruby's", "Peak MiB"]
    print(tabulate(rows, headers, floatfmt=".2f"))
    sys.exit(missed)


if __name__ == "__main__":
    main()
