"""The folder that `report --dir` names: its lock, its files, and their dated copies in history/.

Files are first staged, which means written in a hidden subfolder. Once all are whole, `publish`
renames them into place, so a run that fails leaves the folder as it was.
"""

import fcntl
import filecmp
import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from pdbaudit.checks.findings import SEVERITIES
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.files import refuse_to_replace_an_input, was_read
from pdbaudit.output.destination import atomic_file, refuse_link_loop, writing
from pdbaudit.output.findings import audit_document, write_findings
from pdbaudit.output.writer import write_json
from pdbaudit.report.comparison import Report
from pdbaudit.report.page import write_page
from pdbaudit.report.state import write_state

_STAGING = ".pdbaudit-staging"
_KEY_BYTES = 32
_DATED_COPY = re.compile(r"pdbaudit-(\d{8}T\d{6}Z)(?:-(\d+))?\.(?:csv|json|html)")


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.history, self.state_file = path, path / "history", path / "state.json"
        self._staged: dict[Path, Path] = {}  # by where each is to go
        # Without the key of the state's digests, nobody can test a guessed password against them.
        self._key_file, self.key = path / ".pdbaudit-key", b""
        with suppress(OSError):
            if self._key_file.is_file():
                self.key = self._key_file.read_bytes()
        self._is_key_new = len(self.key) != _KEY_BYTES
        if self._is_key_new:
            self.key = secrets.token_bytes(_KEY_BYTES)

    def stage_report(
        self, report: Report, audit_seconds: float, show_values: bool, by: str, dated_stem: str
    ) -> None:
        """Stage all files, the state last. With an empty `dated_stem`, make no dated copies."""
        with self._stage("summary.csv") as stream:
            write_findings(stream, report.audit, "summary-csv", show_values)
        with self._stage("latest.csv") as stream:
            write_findings(stream, report.audit, "csv", show_values)
        with self._stage("latest.json") as stream:
            write_json(stream, audit_document(report.audit, show_values, **report.json_keys()))
        with self._stage("latest.html") as stream:
            write_page(stream, report, show_values, by)
        if dated_stem:
            for kind in ("csv", "json", "html"):
                self._stage_dated_copy(f"latest.{kind}", self.history / f"{dated_stem}.{kind}")
        with self._stage("metrics.prom") as stream:
            _write_metrics(stream, report, audit_seconds)
        with self._stage(self.state_file.name) as stream:
            write_state(stream, report.state)

    def publish(self) -> None:
        if self._is_key_new:
            with atomic_file(self._key_file, private=True) as stream:
                stream.write(self.key)
        for target, staged in self._staged.items():
            with writing(target):
                staged.replace(target)

    def clear_staging(self) -> None:
        for folder in (self.path, self.history):
            shutil.rmtree(folder / _STAGING, ignore_errors=True)

    @contextmanager
    def _stage(self, name: str) -> Iterator[TextIO]:
        target = self.path / name
        staged = self._add_staged_path(target)
        with (
            writing(target),
            staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
        ):
            if target.exists():
                shutil.copymode(target, staged)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())

    def _stage_dated_copy(self, name: str, target: Path) -> None:
        source, staged = self._staged[self.path / name], self._add_staged_path(target)
        with writing(target):
            if not _link_to_last_copy(source, staged, self.history):
                shutil.copy(source, staged)
                with staged.open("rb") as stream:
                    os.fsync(stream.fileno())

    def _add_staged_path(self, target: Path) -> Path:
        """Return where to stage a file: beside it, since a rename cannot cross filesystems."""
        refuse_to_replace_an_input(target)
        staging = target.parent / _STAGING
        with writing(target.parent):
            refuse_link_loop(target.parent)
            staging.mkdir(parents=True, exist_ok=True)
        with writing(target):
            if target.is_dir():
                raise CannotAuditError(f"Cannot write {target}: it is a directory.")
        self._staged[target] = staging / target.name
        return self._staged[target]


@contextmanager
def locked_folder(path: Path) -> Iterator[ReportFolder]:
    """Create and lock the folder. The kernel holds the lock, so a killed run leaves none."""
    with writing(path):
        refuse_link_loop(path)
        if path.exists() and not path.is_dir():
            raise CannotAuditError(f"{path} is not a directory. Give --dir a directory.")
        path.mkdir(parents=True, exist_ok=True)
        lock = (path / ".pdbaudit-lock").open("a")
    with lock:
        with writing(path):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CannotAuditError(
                    f"Another pdbaudit report is still running, and holds the lock on {path}. "
                    "This run did nothing."
                ) from None
            folder = ReportFolder(path)
            folder.clear_staging()
            (path / _STAGING).mkdir()  # A read-only folder fails here, before the audit.
        try:
            yield folder
        finally:
            folder.clear_staging()


def _link_to_last_copy(source: Path, link: Path, history: Path) -> bool:
    """Hard-link to the last dated copy if it equals `source`. Return whether that was done."""
    runs = _dated_copies(history)
    if not runs:
        return False
    last = runs[max(runs)][0].with_suffix(source.suffix)
    with suppress(OSError):
        if last.lstat().st_mode == source.stat().st_mode and filecmp.cmp(source, last, False):
            # Whatever clears away old files by their age must not take the newest report.
            os.utime(last)
            link.hardlink_to(last)
            return True
    return False


def next_stem(history: Path, now: datetime) -> str:
    """Return the name of this run's dated copies. Later runs in one second are numbered from 2."""
    stamp = f"{now:%Y%m%dT%H%M%SZ}"
    numbers = [number for second, number in _dated_copies(history) if second == stamp]
    return f"pdbaudit-{stamp}-{max(numbers) + 1}" if numbers else f"pdbaudit-{stamp}"


def prune(history: Path, keep: int, newest_stem: str) -> None:
    """Delete the copies of all but `keep` runs. The newest stays even if the clock was set back."""
    runs = _dated_copies(history)
    order = sorted(runs, key=lambda run: (runs[run][0].stem == newest_stem, run), reverse=True)
    for run in order[keep:]:
        for path in runs[run]:
            if not was_read(path):
                path.unlink()


def _dated_copies(history: Path) -> dict[tuple[str, int], list[Path]]:
    """Return the files of each run, by its time and its number within that second."""
    runs: dict[tuple[str, int], list[Path]] = {}
    for path in history.glob("pdbaudit-*"):
        match = _DATED_COPY.fullmatch(path.name)
        if match and path.is_file() and not path.is_symlink():
            runs.setdefault((match[1], int(match[2] or 1)), []).append(path)
    return runs


def _write_metrics(stream: TextIO, report: Report, audit_seconds: float) -> None:
    """Write metrics.prom, in the Prometheus text format that node_exporter reads."""

    def gauge(name: str, help_text: str, values: float | dict[str, int]) -> None:
        stream.write(f"# HELP pdbaudit_{name} {help_text}\n# TYPE pdbaudit_{name} gauge\n")
        by_labels = values if isinstance(values, dict) else {"": values}
        for labels, value in by_labels.items():
            stream.write(f"pdbaudit_{name}{labels} {value}\n")

    audit = report.audit
    numbers = Counter((finding.check, finding.severity) for finding in audit.findings)
    # No label holds text from the fleet, so none needs escaping. Zeros keep each series alive.
    findings = {}
    for check in audit.checks:
        for severity in SEVERITIES:
            findings[f'{{check="{check}",severity="{severity}"}}'] = numbers[check, severity]
    changes = {
        '{change="new"}': len(report.changed("new")),
        '{change="grown"}': len(report.changed("grown")),
        '{change="resolved"}': len(report.resolved),
    }
    last_success = round(report.now.timestamp(), 3)
    gauge("last_success_timestamp_seconds", "When a report last succeeded.", last_success)
    gauge("audit_duration_seconds", "How long its audit took.", round(audit_seconds, 3))
    gauge("findings", "Open findings.", findings)
    gauge("changed_findings", "Findings that changed since the run before.", changes)
    gauge("accepted_findings", "Findings that the policy accepts.", len(audit.accepted))
    gauge("unseen_findings", "Earlier findings that were not rechecked.", len(report.not_rechecked))
    gauge("blind_spots", "Things that could not be checked.", len(audit.unchecked))
    collapsed = {collapse.route.declaration for collapse in report.sharing.collapses}
    gauge("collapsed_families", "Declarations of which a node has nothing left.", len(collapsed))
    for name, number in audit.totals.items():
        gauge(f"audited_{name}", f"The {name} that were audited.", number)
