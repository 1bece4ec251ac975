"""Times pdbaudit on a generated fleet, as whole processes, and checks the planted leaks.

By default it starts a lab, loads the reference fleet, and times curl and pypuppetdb beside it.
A "floor" is the time that curl takes to download the fleet's copies, and limits are in floors.
It prints a Markdown table, and exits with 1 if a count is wrong or a limit is passed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.fleet import CONFIG, MESH_TYPES, Fleet, host
from tests.lab import Lab
from tests.support.catalog import store

PDBAUDIT = (sys.executable, "-m", "pdbaudit")
CSV = ("--format", "csv")
# The commands, with the most floors and MiB that each may take on the reference fleet.
LIVE = {
    ("leaks", "--tag", "daemon.conf"): (0.5, 250),
    ("leaks", "--tag", "daemon.conf", *CSV): (0.5, 250),
    ("leaks",): (1.5, 250),
    ("leaks", *CSV): (1.5, 250),
    ("audit",): (0.8, 150),
    ("flows", *CSV): (None, 250),
    ("blame", host(21), CONFIG): (0.3, 250),
}
SAVED = [("leaks",), ("audit",), ("flows", *CSV)]
SAVED_MIB = 2048


class Cost(NamedTuple):
    """What one process took: seconds by the clock, seconds of CPU, and its peak of memory."""

    seconds: float
    cpu: float
    mib: float


def measure(command, exit_codes=(0,)):
    """Run a command, and return its Cost. Exit if it fails."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        message = errors.read()
    # Python exits with 1 on a crash too.
    if child.returncode not in exit_codes or "Traceback" in message:
        sys.exit(f"{' '.join(command)} failed:\n{message}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def typical(costs):
    """Return the median times and the highest peak of memory."""
    seconds, cpu, mib = zip(*costs, strict=True)
    return Cost(median(seconds), median(cpu), max(mib))


class Table:
    """Times commands, prints a row for each, and lists the missed limits in `failures`."""

    def __init__(self, fleet, runs, download=None):
        self.fleet, self.runs, self.download = fleet, runs, download
        self.downloads, self.failures = [], []
        print(f"{fleet.nodes:,} nodes, {fleet.mesh:,} exchanging {fleet.shape}: ", end="")
        print(f"{fleet.copies:,} copies.\n")
        print("| Command | Seconds | x floor | Range | Limit | CPU seconds | Peak MiB |")
        print("|---|--:|--:|--:|--:|--:|--:|")

    def add(self, label, costs, ratios, floors=None, mib=None):
        """Print a row. `ratios` are the runs' times in floors; `floors` and `mib` are limits."""
        cost = typical(costs)
        ratio = f"{median(ratios):.2f}" if ratios else ""
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}" if len(ratios) > 1 else ""
        memory = f"{cost.mib:,.0f}" if cost.mib else ""
        cells = label, f"{cost.seconds:.1f}", ratio, spread, floors or "", f"{cost.cpu:.1f}", memory
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        if floors and median(ratios) > floors:
            self.failures.append(f"{label} took more than {floors} x floor.")
        if mib and cost.mib > mib:
            self.failures.append(f"{label} took more than {mib:,} MiB.")

    def run(self, command, runs, exit_codes=(0,)):
        """Return each run's Cost, and its time against a download just before, as speeds drift."""
        costs, ratios = [], []
        for _ in range(runs):
            if self.download:
                self.downloads.append(measure(self.download))
            costs.append(measure(command, exit_codes))
            if self.download:
                ratios.append(costs[-1].seconds / self.downloads[-1].seconds)
        return costs, ratios

    def time(self, args, source, floors=None, mib=None, label=None):
        """Time pdbaudit with these arguments, and print its row."""
        costs, ratios = self.run([*PDBAUDIT, *args, *source], self.runs, (0, 1))
        self.add(f"`{label or ' '.join(args)}`", costs, ratios, floors, mib)

    def add_floor(self):
        """Print the row of all the downloads that were made."""
        # A child's peak is at least this process's own, which is more than curl needs.
        costs = [cost._replace(mib=0) for cost in self.downloads]
        self.add("the floor: `curl` downloads the copies", costs, [1])
        print(f"\nThe download took {min(costs).seconds:.1f} to {max(costs).seconds:.1f} s.")

    def check_counts(self, source):
        """Note a failure unless `leaks` reports exactly the rows that the fleet has planted."""
        command = [*PDBAUDIT, "leaks", *CSV, *source]
        planted = {check: rows for check, rows in self.fleet.planted.items() if rows}
        found = Counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            child.stdout.readline()
            # Gigabytes of CSV are too slow to parse. Only the end of a row is a CRLF.
            while text := child.stdout.read(1 << 20) + child.stdout.readline():
                counts = {check: text.count(f",{check},".encode()) for check in planted}
                found.update(counts, others=text.count(b"\r\n") - sum(counts.values()))
        if found == Counter(planted):
            listed = " and ".join(f"{rows:,} `{check}`" for check, rows in planted.items())
            print(f"\n`leaks` reports exactly the planted rows: {listed or 'none'}.")
        else:
            self.failures.append(f"leaks reports {dict(found)}, but {planted} were planted.")


def time_live(fleet, url, options, folder):
    """Time the commands against a PuppetDB that holds the fleet, and return the failures."""
    types = json.dumps(sorted({"Sshkey", "Concat::Fragment", MESH_TYPES[fleet.shape]}))
    copies = f"{{ exported = false and file is null and type in {types} }}"
    query = json.dumps({"query": f"resources[certname, type, title, resource] {copies}"})
    curl = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--data", query]
    curl += ["--header", "Content-Type: application/json", f"{url}/pdb/query/v4"]
    source, is_reference = ("--urls", url), fleet == Fleet()
    # Java compiles its hot paths, and PostgreSQL fills its cache.
    measure(curl)
    measure([*PDBAUDIT, "audit", *source], (0, 1))

    table = Table(fleet, options.runs, curl)
    script = [sys.executable, str(Path(__file__).with_name("with_pypuppetdb.py")), url]
    table.add("pypuppetdb downloads the copies", *table.run([*script, f"resources {copies}"], 1))
    for args, limits in LIVE.items():
        table.time(args, source, *(limits if is_reference else ()))
    snapshot = str(folder / "fleet.snapshot")
    table.time(("snapshot", snapshot), source, label="snapshot FILE")
    table.time(("audit",), ("--from", snapshot), label="audit --from FILE")
    table.add_floor()
    table.check_counts(source)
    return table.failures


def time_saved(fleet, options, folder):
    """Time the commands on a snapshot of the fleet, and return the failures."""
    path = folder / "fleet.snapshot"
    # In a process of its own: the peak of this one would count as each child's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_save, fleet, path).result()
    table, source = Table(fleet, options.runs), ("--from", str(path))
    for args in SAVED:
        table.time(args, source, mib=SAVED_MIB)
    table.check_counts(source)
    return table.failures


def _save(fleet, path):
    # Imported here, so that numpy adds nothing to the memory of the measuring process.
    from benchmarks.saved import save

    save(fleet, path)


@contextmanager
def loaded_lab(fleet):
    """Start a PuppetDB, store the fleet in it, and stop it afterwards."""
    # Not below the other temporary folder, which the user postgres cannot enter.
    with tempfile.TemporaryDirectory(prefix="pdbaudit-lab-") as folder:
        lab = Lab.up(folder, heap="2g", shared_buffers="1GB", full_jit=True)
        try:
            print(f"Loading {fleet.nodes:,} nodes into {lab.url}.", file=sys.stderr)
            store(lab, fleet.catalogs())
            lab.psql("vacuum analyze")
            yield lab
        finally:
            lab.down()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit_fleet", description=__doc__)
    parser.add_argument("--nodes", type=int, default=Fleet.nodes, help="default: %(default)s")
    parser.add_argument("--mesh", type=int, help="nodes that exchange all-to-all (default: 36%%)")
    parser.add_argument("--shape", choices=MESH_TYPES, default="keys", help="what they exchange")
    parser.add_argument("--runs", type=int, default=5, help="of each command (default: 5)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--url", help="a PuppetDB, over plain HTTP, that holds this fleet already")
    where.add_argument("--saved", action="store_true", help="no server: read a snapshot")
    options = parser.parse_args()
    mesh = options.nodes * Fleet.mesh // Fleet.nodes if options.mesh is None else options.mesh
    if not (options.nodes >= 40 and 2 <= mesh <= options.nodes and options.runs >= 1):
        parser.error("need at least 40 nodes, a mesh of 2 or more of them, and one run")

    # An installed package has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    fleet = Fleet(options.nodes, mesh, options.shape, 0 if options.saved else Fleet.files)
    with tempfile.TemporaryDirectory(prefix="pdbaudit-benchmark-") as folder:
        if options.saved:
            failures = time_saved(fleet, options, Path(folder))
        elif options.url:
            failures = time_live(fleet, options.url.rstrip("/"), options, Path(folder))
        else:
            with loaded_lab(fleet) as lab:
                failures = time_live(fleet, lab.url, options, Path(folder))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
