"""How the commands end, and what they leave behind."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from pdbaudit.cli.main import COMMANDS
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit

PDBAUDIT = [sys.executable, "-m", "pdbaudit"]


@pytest.mark.parametrize(
    ("args", "exit_code"),
    [
        (["--tag", "daemon.conf"], 1),
        (["--tag", "daemon.conf", "--fail-on", "never"], 0),
        (["--tag", "shop"], 1),
        (["--tag", "shop", "--fail-on", "error"], 0),
        (["--tag", "shop", "--skip", "cross-environment"], 0),
        (["--type", "Sshkey"], 0),
        (["--type", "Sshkey", "--tag", "shop"], 3),
        (["--from", "x"], 2),
        (["--check", "host-locl"], 2),
        (["--check", "ghost-copy"], 2),
    ],
)
def test_exit_codes(args, exit_code):
    assert pdbaudit("leaks", "--demo", *args).exit_code == exit_code


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PDBAUDIT, "flows", "--demo", "--format", "csv"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("command", [["flows", "--format", "csv", "--output"], ["snapshot"]])
def test_a_full_disk_leaves_the_old_file(tmp_path, command):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    (path := tmp_path / "out").write_text("old")
    done = subprocess.run(
        [*PDBAUDIT, *command, path, "--demo"],
        capture_output=True,
        text=True,
        preexec_fn=little_room,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, done.stderr) == (
        3,
        f"pdbaudit: Cannot write {path}: File too large.\n",
    )
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    script = (
        "import sys, pdbaudit.cli.process as cli\n"
        "def on_event(event, args):\n"
        "    if event == 'os.rename':\n"
        "        raise KeyboardInterrupt\n"
        "sys.addaudithook(on_event)\n"
        "cli.run()"
    )
    command = [sys.executable, "-B", "-c", script, "flows", "--demo", "--output", path]
    assert subprocess.run(command, capture_output=True).returncode == 130
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_output_goes_to_the_file_alone(tmp_path):
    result = pdbaudit("leaks", "--demo", "--format", "csv", "--output", tmp_path / "out.csv")
    assert (result.exit_code, result.stdout) == (1, "")
    assert len(csv_rows((tmp_path / "out.csv").read_text())) == 10


def test_help_has_examples_and_loads_nothing_heavy():
    script = (
        "import sys; from pdbaudit.cli.main import main\n"
        "for args in [[], *([name] for name in main.commands)]:\n"
        "    main([*args, '--help'], standalone_mode=False)\n"
        "print({'pandas', 'numpy', 'requests'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("Examples:") == len(COMMANDS) + 1
    assert done.stdout.endswith("set()\n")


def test_a_bug_is_not_taken_for_findings():
    script = (
        "import tomllib, pdbaudit.cli.process as cli\n"
        "tomllib.loads = lambda text: {}['hunter2']\n"
        "cli.run()"
    )
    command = [sys.executable, "-c", script, "leaks", "--demo", "--policy", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    assert "internal error (KeyError)" in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("line", "exit_code"),
    [
        ("leaks --demo >&-", 3),
        ("leaks --demo --format csv 2>&- >/dev/null", 1),
        ("leaks --demo --format csv 2>/dev/full >/dev/null", 3),
        ("leaks --from absent 2>/dev/full", 3),
        ("--help >/dev/full", 3),
        ("report --demo --dir ''", 2),
        ("snapshot - --demo", 2),
        ("blame lb /f --demo --plain --format json", 2),
    ],
)
def test_odd_streams_and_paths_end_in_a_documented_exit_code(tmp_path, line, exit_code):
    command = ["sh", "-c", f'"$0" -m pdbaudit {line}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env={})
    assert done.returncode == exit_code
    assert "internal error" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_output_to_a_descriptor_keeps_the_log_behind_it(tmp_path):
    (log := tmp_path / "log").write_text("keep\n")
    with log.open("a") as stream:
        subprocess.run([*PDBAUDIT, "leaks", "--demo", "-o", "/dev/stdout"], stdout=stream)
    assert log.read_text().startswith("keep\nerror  host-local")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_snapshot_that_is_ended_leaves_nothing(tmp_path, number):
    done = snapshot_with_signal(tmp_path, number)
    assert (done.returncode, list(tmp_path.iterdir())) == (128 + number, [])


def test_under_nohup_a_hangup_ends_nothing(tmp_path):
    done = snapshot_with_signal(tmp_path, signal.SIGHUP, "nohup")
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [tmp_path / "out"])


def snapshot_with_signal(folder, number, *wrapper):
    """The signal comes while the source is read, and again as the partial file is deleted."""
    script = (
        "import os, sys, pdbaudit.cli.process as cli\n"
        "def on_event(event, args):\n"
        "    if event == 'os.remove' or event == 'open' and str(args[0]).endswith('.tgz'):\n"
        f"        os.kill(os.getpid(), {int(number)})\n"
        "sys.addaudithook(on_event)\n"
        "cli.run()"
    )
    command = [*wrapper, sys.executable, "-B", "-c", script, "snapshot", folder / "out", "--demo"]
    return subprocess.run(
        command, capture_output=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'leaks'?" in pdbaudit("leak").stderr
