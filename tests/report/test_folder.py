"""The folder of reports, and what a failing run does to it."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pdbaudit.report.folder import next_stem, prune
from tests.support.machine import pdbaudit
from tests.support.reports import NO_LEAKS, SILENT, Keys, headline

STAGED = Keys(staging=(0,))


def command(args, before=""):
    code = f"{before}\nfrom pdbaudit.cli.process import run\nrun()"
    return [sys.executable, "-X", "utf8=0", "-B", "-c", code, *map(str, args)]


def process(args, before="", **options):
    """pdbaudit as cron runs it: no terminal, no locale and no PATH."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    environment = {"LC_ALL": "C"}
    return subprocess.run(
        command(args, before), env=environment, stdin=subprocess.DEVNULL, **options
    )


def test_the_files_are_those_of_audit_with_dated_copies(reports):
    reports.run(STAGED)
    files = reports.files()
    for kind in "csv", "json":
        args = "--from", reports.scratch / "fleet.tgz", "--skip", NO_LEAKS, "--format", kind
        assert files[f"latest.{kind}"] == pdbaudit("audit", *args).stdout_bytes
    dated = {name.rpartition(".")[2]: files[name] for name in files if name.startswith("history/")}
    assert dated == {kind: files[f"latest.{kind}"] for kind in ("csv", "json", "html")}
    metrics = files["metrics.prom"].decode()
    assert 'pdbaudit_findings{check="cross-environment",severity="warning"} 1\n' in metrics
    assert "pdbaudit_audited_flows 12\n" in metrics


def dated(reports, kind):
    return list((reports.folder / "history").glob(f"*.{kind}"))


def test_an_unchanged_run_stores_no_second_copy(reports):
    for fleet in (STAGED, STAGED, STAGED, Keys(staging=(0, 1))):
        reports.run(fleet)
    for kind in ("csv", "json"):
        assert sorted(path.stat().st_nlink for path in dated(reports, kind)) == [1, 3, 3, 3]
        (reports.folder / f"latest.{kind}").write_text("edited")
        assert "edited" not in [path.read_text() for path in dated(reports, kind)]


def test_an_edited_dated_copy_is_not_passed_on(reports):
    reports.run(STAGED)
    (first,) = dated(reports, "csv")
    first.write_bytes(first.read_bytes().swapcase())
    reports.run(STAGED, "--keep", "1")
    assert [path.read_bytes() for path in dated(reports, "csv")] == [reports.files()["latest.csv"]]


def test_history_may_be_on_another_filesystem_without_hard_links(reports, monkeypatch):
    def rename(source, target):
        if ("history" in source.parts) != ("history" in target.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        os.replace(source, target)  # noqa: PTH105

    def link(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "replace", rename)
    monkeypatch.setattr(Path, "hardlink_to", link)
    assert headline(reports.run(STAGED)) == (1, "1 new")
    assert headline(reports.run(STAGED)) == SILENT
    assert len(list((reports.folder / "history").iterdir())) == 6


@pytest.mark.parametrize("name", ["latest.csv", "latest.html", "metrics.prom"])
def test_a_report_never_takes_the_place_of_its_source(reports, name):
    reports.folder.mkdir()
    source = STAGED.archive(reports.scratch).rename(reports.folder / name)
    before = source.read_bytes()
    result = reports.run(source)
    assert (result.exit_code, result.stdout, source.read_bytes()) == (2, "", before)


def test_retention_passes_over_an_input(reports):
    (reports.folder / "history").mkdir(parents=True)
    source = reports.folder / "history/pdbaudit-20200101T000000Z.json"
    STAGED.archive(reports.scratch).rename(source)
    assert headline(reports.run(source, "--keep", "0")) == (1, "1 new")
    assert source.exists()


def test_retention_deletes_only_its_own_oldest_files(reports):
    dated = reports.folder / "history"
    dated.mkdir(parents=True)
    others = {"notes.csv", "pdbaudit-20200101T000000Z.csv.bak", "pdbaudit-keep.html"}
    for name in *others, "pdbaudit-20200101T000000Z.csv":
        (dated / name).touch()
    for _ in range(3):
        reports.run(STAGED, "--keep", "2")
    names = {path.name for path in dated.iterdir()}
    assert others < names and len(names - others) == 6
    assert "pdbaudit-20200101T000000Z.csv" not in names
    reports.run(STAGED, "--keep", "0")
    assert {path.name for path in dated.iterdir()} == others


def test_runs_in_one_second_keep_their_order_and_the_newest_outlives_a_wrong_clock(tmp_path):
    (tmp_path / "pdbaudit-20990101T000000Z.csv").touch()
    for _ in range(11):
        stem = next_stem(tmp_path, datetime(2026, 1, 1, tzinfo=UTC))
        (tmp_path / f"{stem}.csv").touch()
        prune(tmp_path, 1, stem)
    assert [path.name for path in tmp_path.iterdir()] == ["pdbaudit-20260101T000000Z-11.csv"]


def test_a_failed_audit_changes_nothing(reports):
    reports.run(STAGED)
    before = reports.files()
    failed = reports.run(reports.scratch / "absent.tgz")
    assert (failed.exit_code, failed.stdout, reports.files()) == (3, "", before)


def test_a_second_run_finds_the_lock_held(reports):
    with subprocess.Popen(command(reports.args(STAGED), signalled(signal.SIGSTOP))) as first:
        try:
            os.waitpid(first.pid, os.WUNTRACED)
            second = reports.run(STAGED)
        finally:
            first.kill()
    assert second.exit_code == 3 and "still running" in second.stderr
    assert headline(reports.run(STAGED)) == (1, "1 new")


def test_a_file_is_no_folder(reports):
    reports.folder.touch()
    result = reports.run(STAGED)
    assert result.exit_code == 3 and "is not a directory" in result.stderr


def without(*path):
    def damage(text):
        record = state = json.loads(text)
        for step in path[:-1]:
            record = record[step]
        del record[path[-1]]
        return json.dumps(state)

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "damaged"),
        (lambda text: text[:200], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"warning"', '"dire"'), ".severity"),
        (lambda text: text.replace('"n0.example.com"', "0"), ".nodes"),
        (without("findings", 0, "conditions", "selection"), "`selection`"),
        (without("caveats"), "`caveats`"),
        (lambda text: '{"version": 4}', "newer pdbaudit"),
    ],
)
def test_a_damaged_or_newer_state_is_refused_and_kept(reports, damage, words):
    reports.run(STAGED)
    path = reports.folder / "state.json"
    path.write_text(damage(path.read_text()))
    before = reports.files()
    result = reports.run(STAGED)
    assert (result.exit_code, reports.files()) == (3, before)
    assert words in result.stderr and str(path) in result.stderr


def test_a_state_that_an_editor_saved_still_opens(reports):
    reports.run(STAGED)
    path = reports.folder / "state.json"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert headline(reports.run(STAGED)) == SILENT


def test_a_bare_environment_gets_the_same_text(reports):
    result = process(reports.args(Keys(staging=(0,), titles={0: "clé 鍵"})))
    assert (result.returncode, result.stderr) == (1, b"")
    assert "clé 鍵".encode() in result.stdout
    assert "clé 鍵".encode() in reports.files()["latest.html"]


def signalled(number):
    """Code that sends its own process the signal once three of the reports are written."""
    return (
        "import os, sys\n"
        "def on_event(event, args):\n"
        "    if event == 'open' and 'metrics.prom' in str(args[0]):\n"
        f"        os.kill(os.getpid(), {int(number)})\n"
        "sys.addaudithook(on_event)"
    )


def only_small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))


@pytest.mark.parametrize(
    ("fault", "exit_code", "words"),
    [
        ({"before": signalled(signal.SIGINT)}, 130, b"Interrupted"),
        ({"preexec_fn": only_small_files}, 3, b"Cannot write"),
    ],
    ids=["ctrl-c", "no room"],
)
def test_a_fault_while_writing_leaves_all_as_it_was(reports, fault, exit_code, words):
    reports.run(Keys())
    before = reports.files()
    result = process(reports.args(STAGED), **fault)
    assert (result.returncode, result.stdout, reports.files()) == (exit_code, b"", before)
    assert words in result.stderr and b"Traceback" not in result.stderr
    assert headline(reports.run(STAGED)) == (1, "1 new")


def test_a_killed_run_leaves_no_lock_and_the_next_tidies_up(reports):
    reports.run(Keys())
    before = reports.files()
    assert process(reports.args(STAGED), signalled(signal.SIGKILL)).returncode == -signal.SIGKILL
    assert before.items() < reports.files().items()
    assert headline(reports.run(STAGED)) == (1, "1 new")
    assert not [name for name in reports.files() if "staging" in name]


def test_news_that_could_not_be_printed_is_printed_next_time(reports):
    reader, writer = os.pipe()
    os.close(reader)
    assert process(reports.args(STAGED), stdout=writer).returncode == 141
    os.close(writer)
    assert headline(reports.run(STAGED)) == (1, "1 new")
