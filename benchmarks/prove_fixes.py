"""Times finding a leak and proving its fix, on nodes in two environments that all swap host keys.

The same audit with a policy that joins the environments finds nothing, so the difference between
the two is the cost of the finding and its fix.
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.fleet import Fleet
from benchmarks.saved import save
from pdbaudit import api

ONE_ENVIRONMENT = api.Policy(same_environment=(("production", "staging"),))


def measure(path, policy):
    """The findings, the least CPU seconds of three audits, and the peak megabytes of a fourth."""

    def audit():
        return api.run_audit(api.SavedFile(path), checks=["cross-environment"], policy=policy)

    seconds = []
    for _ in range(3):
        started = time.process_time()
        audit()
        seconds.append(time.process_time() - started)
    tracemalloc.start()
    findings = audit().findings
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return findings, min(seconds), peak / 1e6


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prove_fixes", description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=720, help="default: %(default)s")
    nodes = parser.parse_args().nodes
    if nodes < 80:
        parser.error("need at least 80 nodes, so that a cluster is in staging")
    with tempfile.TemporaryDirectory(prefix="pdbaudit-benchmark-") as folder:
        path = Path(folder) / "fleet.snapshot"
        save(Fleet(nodes, mesh=nodes, files=0), path)
        nothing, base_seconds, base_megabytes = measure(path, ONE_ENVIRONMENT)
        findings, seconds, megabytes = measure(path, api.Policy(boundaries=("environment",)))
    if nothing or len(findings) != 1 or not findings[0].advice.remedy["effect"]:
        sys.exit("Expected one leak with a fix, and none once the environments are joined.")
    print(findings[0].fix)
    print(f"{nodes * (nodes - 1):,} flows of keys.")
    print(f"With no finding: {base_seconds:.2f} s of CPU, {base_megabytes:.0f} MB at most.")
    print(f"Added by the finding and its fix: {seconds - base_seconds:.2f} s, ", end="")
    print(f"{megabytes - base_megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
