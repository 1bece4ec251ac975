"""Holds pdbaudit to proportion: ten times the input may cost at most 15 times the work.

Each command runs as a process on a generated fleet with manifests, at a size and at ten times
that. It prints a Markdown table of CPU seconds beyond start-up, and exits with 1 if a ratio is too
high, an answer is wrong, or a run passes the time limit. It needs no server.
"""

import argparse
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.growth_axes import AXES, REMOVE_FIRST_COLLECTOR
from tests.support.fleet_builder import FleetBuilder

COMMANDS = ("audit", "collectors", "simulate", "report")
FACTOR, MOST_GROWTH = 10, 15
# Below this, the smaller run's time is mostly noise.
FLOOR_SECONDS = 0.2
FINDING_NAMES = ("check", "type", "declared_in", "target", "collected_by")


class FailedRun(Exception):
    """A run that gave no answer, or a wrong one, and so must not pass as fast."""


class Processes:
    """Runs pdbaudit, and keeps the CPU seconds of the last run."""

    def __init__(self, time_limit):
        self.time_limit, self.seconds = time_limit, 0.0

    def run(self, *args):
        command = [sys.executable, "-m", "pdbaudit", *map(str, args)]
        before = _cpu_of_children()
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=self.time_limit)
        except subprocess.TimeoutExpired:
            raise FailedRun(f"over {self.time_limit:g} s") from None
        self.seconds = _cpu_of_children() - before
        return done.returncode, done.stdout, done.stderr


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Trial:
    """One axis at one size. Each command's method raises FailedRun unless the answer is right.

    `run` takes pdbaudit's arguments, and returns its exit code, standard output and standard error.
    """

    def __init__(self, axis, size, folder, run):
        fleet = FleetBuilder(folder)
        self._planted = axis.build(fleet, size)
        self._source = fleet.write()
        self._reports = folder / "reports"
        self._run = run

    def audit(self):
        exit_code = 1 if self._planted.findings else 0
        self._check_audit(self._output(exit_code, "audit", "--format", "json"))

    def collectors(self):
        listed = json.loads(self._output(0, "collectors", "--format", "json"))
        _expect("flows", sum(each["flows"] for each in listed), self._planted.flows)

    def simulate(self):
        options = "--fail-on", "never", "--format", "json"
        totals = json.loads(self._output(0, "simulate", *REMOVE_FIRST_COLLECTOR, *options))[
            "totals"
        ]
        _expect("flows lost", totals["loses"], self._planted.lost)

    def report(self):
        """The second run is the one that counts: it has a state to compare with."""
        shutil.rmtree(self._reports, ignore_errors=True)  # an earlier try's state
        self._output(1 if self._planted.findings else 0, "report", "--dir", self._reports)
        _expect("news", self._output(0, "report", "--dir", self._reports), "")
        self._check_audit((self._reports / "latest.json").read_text("utf-8"))

    def _output(self, exit_code, *args):
        found, output, errors = self._run(*args, *self._source)
        # Python exits with 1 on a crash too.
        if found != exit_code or "Traceback" in errors:
            last_line = errors.strip().rpartition("\n")[2]
            raise FailedRun(f"exit {found}, not {exit_code}: {last_line}")
        return output

    def _check_audit(self, text):
        audit, planted = json.loads(text), self._planted
        names, rows = set(), Counter()
        for finding in audit["findings"]:
            if finding["severity"] != "info":
                names.add(tuple(finding[key] for key in FINDING_NAMES))
                rows[finding["check"]] += len(finding["rows"])
        _expect("flows", audit["audited"]["flows"], planted.flows)
        _expect("rows", dict(rows), {planted.check: planted.rows} if planted.check else {})
        _expect("findings", len(names), planted.findings)


def _expect(what, found, planted):
    if found != planted:
        raise FailedRun(f"{what}: {found!r:.200}, not {planted!r}")


def start_up_seconds(processes):
    """What a run costs with next to nothing to audit. The first may have to compile the code."""
    seconds = []
    for _ in range(3):
        exit_code, _, errors = processes.run("audit", "--demo", "--fail-on", "never")
        if exit_code:
            sys.exit(errors)
        seconds.append(processes.seconds)
    return min(seconds)


def growth(seconds):
    return seconds[1] / max(seconds[0], FLOOR_SECONDS)


def least_seconds(trials, command, processes, start_up):
    """A busy machine only ever adds time, so what looks too steep gets two more tries."""
    seconds = [math.inf] * len(trials)
    for _ in range(3):
        for number, trial in enumerate(trials):
            getattr(trial, command)()
            seconds[number] = min(seconds[number], max(processes.seconds - start_up, 0))
        if growth(seconds) <= MOST_GROWTH:
            break
    return seconds


def time_axis(axis, size, commands, processes, start_up):
    """Print a row for each command, and return whether all of them pass."""
    passed = True
    with (
        tempfile.TemporaryDirectory(prefix="pdbaudit-growth-") as small_folder,
        tempfile.TemporaryDirectory(prefix="pdbaudit-growth-") as large_folder,
    ):
        small = Trial(axis, size, Path(small_folder), processes.run)
        large = Trial(axis, size * FACTOR, Path(large_folder), processes.run)
        for command in commands:
            seconds, ratio = [], ""
            try:
                seconds = least_seconds([small, large], command, processes, start_up)
                verdict = "ok" if growth(seconds) <= MOST_GROWTH else "too steep"
                ratio = f"{growth(seconds):.1f}"
            except FailedRun as failure:
                verdict = str(failure).replace("|", "\\|")
            times = [f"{each:.2f}" for each in seconds] + [""] * (2 - len(seconds))
            cells = axis.name, f"`{command}`", f"{size:,}", *times, ratio, verdict
            print(f"| {' | '.join(cells)} |", flush=True)
            passed = passed and verdict == "ok"
    return passed


def parse_options():
    axes = [f"  {axis.name} ({axis.size:,}): {axis.build.__doc__}" for axis in AXES.values()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.growth",
        description=__doc__,
        epilog="\n".join(["axes, with their smaller sizes:", *axes]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--axis", nargs="+", choices=AXES, metavar="AXIS", help="default: all")
    parser.add_argument("--command", nargs="+", choices=COMMANDS, help="default: all")
    parser.add_argument("--size", type=int, help="the smaller size, instead of each axis's own")
    parser.add_argument(
        "--time-limit", type=float, default=120, help="seconds for each run (default: 120)"
    )
    options = parser.parse_args()
    if options.size is not None and options.size < 2:
        parser.error("--size must be at least 2")
    return options


def main():
    options = parse_options()
    # An installed package has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    processes = Processes(options.time_limit)
    try:
        start_up = start_up_seconds(processes)
    except FailedRun as failure:
        sys.exit(f"The demo took {failure}.")
    print(f"CPU seconds beyond a start-up of {start_up:.2f}.\n")
    print("| Axis | Command | Size | Seconds | At ten times | Ratio | Result |")
    print("|---|---|--:|--:|--:|--:|---|")
    failed = []
    for name in options.axis or AXES:
        axis, commands = AXES[name], options.command or COMMANDS
        if not time_axis(axis, options.size or axis.size, commands, processes, start_up):
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else None)


if __name__ == "__main__":
    main()
