"""Times `preview` on a generated site, and holds it to its limits. It needs Puppet, and no server.

Nodes stand in clusters of ten: a balancer, and nine members that export themselves to it. All
swap host entries. The change alters the members' port, so each balancer compiles a second time.

The first table is of `--all`. The second holds smaller edits against it, with a cold and a warm
cache, and octocatalog-diff if that is installed.
"""

import argparse
import json
import os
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

MOST_SHARE_COLD, MOST_SHARE_WARM = 1, 1 / 20  # of the time of --all
OCTOCATALOG_NODES = 3
MOST_CPU, LEAST_SPEED_UP, MOST_MIB = 1.2, 1.6, 250
CLUSTER, SERVICES, SETTINGS = 10, 40, 25

SITE = """
define member (Integer $port) { file { "/etc/pool/${title}": content => "${port}\\n" } }

node default {
  lookup('services').each |$service| { include $service }
  @@exec { "known ${clientcert}": command => '/bin/true', tag => 'known' }
  Exec <<| tag == 'known' |>>
  if $facts['is_balancer'] {
    Member <<| tag == "cluster_${facts['cluster']}" |>>
  } else {
    @@member { $clientcert: port => lookup('port'), tag => "cluster_${facts['cluster']}" }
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
  - {name: all, paths: ['%{clientcert}.yaml', '%{facts.cluster}.yaml', common.yaml]}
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
        data[f"{name}::{settings[0]}"] = "%{clientcert}"
    files["data/common.yaml"] = json.dumps(data)
    for name, text in files.items():
        path = folder / "environments/production" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def facts_of(number):
    name = f"node{number:05}.example.com"
    return {"clientcert": name, "cluster": number // CLUSTER, "is_balancer": not number % CLUSTER}


def save_fleet(path, code, size):
    """Two passes: the exports, and then what collects them."""
    now, nodes = datetime.now(UTC), []
    for number in range(size):
        facts = facts_of(number)
        nodes.append(Node(facts["clientcert"], "production", True, now, facts))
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


def run_preview(folder, proposed, jobs, *options):
    command = [sys.executable, "-c", MEASURED, "preview", "--from", folder / "fleet.snapshot"]
    command += ["--manifests", folder / "old", "--proposed", folder / proposed, "--format", "json"]
    variables = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    started = time.monotonic()
    done = subprocess.run(
        [*command, f"--jobs={jobs}", *options], capture_output=True, text=True, env=variables
    )
    seconds = time.monotonic() - started
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    own, rubies, kib = map(float, done.stderr.splitlines()[-1].split())
    work = {"changes": result["totals"]["changes"], "compiles": result["compiled"]["compiles"]}
    return work | {"seconds": seconds, "ruby": rubies, "own": own, "mib": kib / 1024}


def quickest(runs, folder, proposed, jobs, *options, is_cold=False, changes, compiles):
    results = []
    for _ in range(runs):
        if is_cold:
            shutil.rmtree(folder / "cache", ignore_errors=True)
        results.append(run_preview(folder, proposed, jobs, *options))
        if (results[-1]["changes"], results[-1]["compiles"]) != (changes, compiles):
            sys.exit(f"Unexpected work or result for {proposed}: {results[-1]}")
    return min(results, key=lambda result: result["seconds"])


def time_all(folder, size, runs):
    """Return the first table's row, the seconds by number of jobs, and if a limit is missed."""
    balancers = len(range(0, size, CLUSTER))
    expected = {"changes": size - balancers, "compiles": 2 * size + balancers}
    # The CPU time of a Ruby that ends with its sandbox is not counted.
    one = quickest(runs, folder, "new", 1, "--all", "--no-sandbox", **expected)
    two = quickest(runs, folder, "new", 2, "--all", **expected)
    cpu = 1 + one["own"] / one["ruby"]
    speed_up, mib = one["seconds"] / two["seconds"], max(one["mib"], two["mib"])
    row = [size, two["compiles"], one["seconds"], two["seconds"], speed_up, cpu, mib]
    whole = {1: one["seconds"], 2: two["seconds"]}
    return row, whole, cpu > MOST_CPU or speed_up < LEAST_SPEED_UP or mib > MOST_MIB


def time_edits(folder, size, runs):
    """Yield each case's name, jobs, compiles, seconds, and limit as a share of --all."""
    members = size - len(range(0, size, CLUSTER))
    edits = {"readme": ("README.md", "Read me\n")}
    edits["one"] = "data/node00001.example.com.yaml", "port: 81\n"
    for name, (file, text) in edits.items():
        shutil.copytree(folder / "old", folder / name)
        (folder / name / "environments/production" / file).write_text(text)
    # Only a large fleet outweighs the start of Ruby. More jobs shorten --all and not that start,
    # so the limit is for one job.
    warm_limit = MOST_SHARE_WARM if size >= 200 else None
    for case, proposed, jobs, changes, compiles, limit in (
        ("cold: every member's port", "new", 2, members, 2 * size, None),
        ("cold: one node's Hiera file", "one", 2, 1, size + 2, MOST_SHARE_COLD),
        ("warm: a README", "readme", 2, 0, 0, None),
        ("warm: one node's Hiera file", "one", 1, 1, 2, warm_limit),
        ("warm: one node's Hiera file", "one", 2, 1, 2, None),
    ):
        expected = {"changes": changes, "compiles": compiles}
        run = quickest(runs, folder, proposed, jobs, is_cold=case.startswith("cold"), **expected)
        yield case, jobs, compiles, run["seconds"], limit


def time_octocatalog_diff(folder):
    """Return its seconds for one node. It runs `puppet catalog compile`, here with no network."""
    command = ["unshare", "--map-root-user", "--net", "octocatalog-diff", "--no-storeconfigs"]
    command += ["--puppet-binary", shutil.which("puppet"), "--fact-file", folder / "facts.yaml"]
    for side, name in (("from", "old"), ("to", "one")):
        command += [f"--bootstrapped-{side}-dir", folder / name / "environments/production"]
    started = time.monotonic()
    for number in range(1, OCTOCATALOG_NODES + 1):
        facts = facts_of(number)
        name = facts["clientcert"]
        (folder / "facts.yaml").write_text(json.dumps({"name": name, "values": facts}))
        done = subprocess.run([*command, "-n", name], capture_output=True, text=True, cwd=folder)
        if done.returncode not in (0, 2):  # 2: the catalogs differ
            sys.exit(done.stdout + done.stderr)
    return (time.monotonic() - started) / OCTOCATALOG_NODES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.preview", description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[26, 200], help="default: 26 200")
    parser.add_argument("--runs", type=int, default=3, help="the quickest counts; default: 3")
    options, rows, edit_rows, missed = parser.parse_args(), [], [], False
    for size in options.nodes:
        with tempfile.TemporaryDirectory(prefix="pdbaudit-benchmark-") as scratch:
            folder = Path(scratch)
            write_site(folder / "old", port=80)
            write_site(folder / "new", port=8080)
            save_fleet(folder / "fleet.snapshot", folder / "old", size)
            row, whole, is_missed = time_all(folder, size, options.runs)
            rows.append(row)
            missed |= is_missed
            cases = [("--all", 2, row[1], whole[2], None), *time_edits(folder, size, options.runs)]
            if shutil.which("octocatalog-diff"):
                case = f"octocatalog-diff, reckoned from {OCTOCATALOG_NODES} nodes"
                cases.append((case, 2, 2 * size, size * time_octocatalog_diff(folder), None))
        for case, jobs, compiles, seconds, limit in cases:
            missed |= bool(limit) and seconds > limit * whole[jobs]
            shares = seconds / size, seconds / whole[jobs]
            edit_rows.append([size, case, jobs, compiles, seconds, *shares, limit])
    rows.append(["limit", None, None, None, LEAST_SPEED_UP, MOST_CPU, MOST_MIB])
    headers = ["Nodes", "Compiles", "1 job, s", "2 jobs, s", "Speed-up", "CPU x Ruby's", "Peak MiB"]
    print(tabulate(rows, headers, floatfmt=".2f"), end="\n\n")
    headers = ["Nodes", "Case", "Jobs", "Compiles", "Seconds", "For a node", "Of --all", "Limit"]
    print(tabulate(edit_rows, headers, floatfmt=".3f"))
    sys.exit(missed)


if __name__ == "__main__":
    main()
