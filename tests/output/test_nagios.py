"""--format nagios: one line, whatever happens."""

import re
from enum import IntEnum

import pytest

from tests.support.machine import pdbaudit
from tests.support.reports import Keys


class Status(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def status(result):
    """Check that the output is one line that agrees with the exit code, and return the status."""
    assert result.stderr == ""
    (line,) = result.stdout.splitlines()
    assert line.startswith(f"PDBAUDIT {Status(result.exit_code).name} - ")
    return Status(result.exit_code)


@pytest.mark.parametrize(
    ("fleet", "args", "expected"),
    [
        (Keys(), [], Status.OK),
        (Keys(staging=(0,)), [], Status.WARNING),
        (Keys(staging=(0,)), ["--fail-on", "error"], Status.OK),
        (Keys(), ["--local", "keys"], Status.CRITICAL),
        (Keys(), ["--local", "keys", "--fail-on", "never"], Status.OK),
        (Keys(module="a|b\nc", staging=(0,)), [], Status.WARNING),
    ],
)
def test_findings_set_the_status(tmp_path, fleet, args, expected):
    result = pdbaudit("leaks", "--from", fleet.archive(tmp_path), "--format", "nagios", *args)
    assert status(result) == expected
    _, data = result.stdout.split("|")
    assert re.fullmatch(r"( \w+=\d+;;;0)+\n", data) and " flows=12;" in data


@pytest.mark.parametrize("command", ["leaks", "audit"])
@pytest.mark.parametrize(
    "args",
    [
        "--from absent.tgz --format nagios",
        "--demo --format nagios --tag no|such",
        "--demo --no-such-option --format=NAGIOS",
        "--demo --format nagios --fail-on sometimes",
        "--demo --format nagios --policy absent.toml",
        "--demo --format nagios --check hostlocal",
        "--demo --format nagios --tag",
        "--demo --format nagios --output absent/status",
    ],
)
def test_every_failure_is_unknown(command, args):
    result = pdbaudit(command, *args.split())
    assert status(result) == Status.UNKNOWN
    assert "|" not in result.stdout


def test_other_formats_fail_as_usual():
    result = pdbaudit("leaks", "--demo", "--tag", "nagios", "--no-such-option")
    assert (result.exit_code, result.stdout) == (2, "")


def test_output_gets_a_copy_of_the_line(tmp_path):
    result = pdbaudit("leaks", "--demo", "--format", "nagios", "--output", tmp_path / "status")
    assert status(result) == Status.CRITICAL
    assert (tmp_path / "status").read_text() == result.stdout


def test_a_long_text_is_cut_between_characters():
    result = pdbaudit("leaks", "--demo", "--tag", "鍵" * 2_000, "--format", "nagios")
    assert status(result) == Status.UNKNOWN
    line = result.stdout.rstrip("\n")
    assert line.endswith("鍵...") and len(line.encode()) < 850
