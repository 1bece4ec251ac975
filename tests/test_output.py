"""What the commands print, and how they end."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys

import pytest

from pdbaudit.cli.main import COMMANDS
from pdbaudit.output.destination import destination
from tests.support.machine import pdbaudit
from tests.support.made_up import csv_rows
from tests.support.site_case import SITES

PDBAUDIT = [sys.executable, "-m", "pdbaudit"]
HOSTILE = '=HYPERLINK("x") é\x1b[2J\x07\x9b\u202e\nsecond, line'


def on_a_terminal(*args, **environment):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "80", **environment}
    with subprocess.Popen([*PDBAUDIT, *args], stdout=theirs, env=environment):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as screen:
            shown = b""
            try:
                while chunk := screen.read(4096):
                    shown += chunk
            except OSError:
                pass
    return shown.decode()


@pytest.fixture
def hostile(fleet):
    export = fleet.host("a", "staging").export(
        "Concat::Fragment", HOSTILE, target="/f", content=HOSTILE
    )
    taker = fleet.host("b")
    taker.concat("/f")
    taker.collect([export])
    return fleet


@pytest.mark.parametrize("command", ["leaks", "audit", "exports", "flows"])
def test_titles_stay_text_in_every_format(hostile, command):
    assert hostile.rows(command)[0]["title"] == f"'{HOSTILE}"
    assert json.dumps(HOSTILE) in hostile.run(command, "--format", "json").stdout
    assert set("\x1b\x07\x9b\u202e").isdisjoint(hostile.run(command).stdout)


@pytest.mark.parametrize(
    "args", [["leaks", "--format", "csv"], ["blame", "b", "/f"], ["blame", "b", "/f", "--plain"]]
)
def test_control_characters_never_reach_a_terminal(hostile, args):
    shown = on_a_terminal(*args, "--from", hostile.archive(), NO_COLOR="1")
    assert "é" in shown
    assert set("\x1b\x07\x9b\u202e").isdisjoint(shown)


def test_colour_is_for_terminals_that_want_it():
    assert "\x1b[1;31merror" in on_a_terminal("leaks", "--demo")
    assert "\x1b" not in on_a_terminal("leaks", "--demo", NO_COLOR="1")
    assert "\x1b" not in pdbaudit("leaks", "--demo").stdout


@pytest.mark.parametrize("site", ["demo", "broken-exports", "duplicates", "healthy", "backups"])
@pytest.mark.parametrize("command", [["audit", "--info"], ["exports"], ["flows"]])
def test_tables_fit_80_columns(site, command):
    source = "--from", SITES / site / "puppetdb.tgz", "--manifests", SITES / site / "site"
    lines = pdbaudit(*command, *source).stdout.split("\n")
    assert len(lines) > 3
    assert [line for line in lines if len(line) > 80] == []


def test_a_finding_with_thousands_of_flows_stays_short(fleet):
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(50)])
    assert len(fleet.run("leaks").stdout.split("\n")) < 30
    assert len(fleet.rows("leaks")) == 50 * 49


def test_an_id_survives_moved_lines_and_added_hosts(fleet):
    fleet.sharing(["[B]\nloc = 1\n", "[B]\nloc = 2\n"])
    before = {row["id"] for row in fleet.rows("leaks")}
    fleet.hosts.clear()
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(3)], line=40)
    assert {row["id"] for row in fleet.rows("leaks")} == before


def test_rows_come_in_the_same_order_whatever_the_sources_order(fleet):
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(4)])
    before = fleet.rows("audit"), fleet.rows("flows")
    fleet.hosts.reverse()
    for host in fleet.hosts:
        host.resources = dict(reversed(host.resources.items()))
    assert (fleet.rows("audit"), fleet.rows("flows")) == before


def test_a_copy_that_cannot_be_traced_says_so(fleet):
    exports = [fleet.host(name).export("Notify", "leader") for name in "ab"]
    fleet.host("r").collect(exports[:1])
    (row,) = fleet.rows("flows")
    assert (row["exporter"], row["provenance"]) == ("", "undecided between a, b")
    assert "cannot be told from another's" in " ".join(fleet.run("leaks").stdout.split())


def test_missing_edges_and_facts_are_listed_as_not_checked(fleet):
    fleet.sharing(["[B]\nloc = 1\n", "[B]\nloc = 2\n"])[0].facts = None
    fleet.with_edges = False
    report = json.loads(fleet.run("leaks", "--format", "json").stdout)
    assert [finding["check"] for finding in report["findings"]] == ["host-local"]
    facts, edges = report["not_checked"]
    assert (facts["nodes"], "no facts" in facts["reason"]) == (["n1"], True)
    assert "no edges" in edges["reason"]


@pytest.mark.parametrize(
    ("args", "suggestion"),
    [
        (["--tag", "deamon.conf"], "daemon.conf"),
        (["--tag", "daemon.conf", "--tag", "shoop"], "shop"),
        (["--type", "sshkeys"], "Sshkey"),
        (["--target", "/etc/daemon/conf"], "/etc/daemon/config"),
        (["--node", "only_a"], "only-a"),
        (["--environment", "stagin"], "staging"),
        (["--boundary", "hostgruop"], "hostgroup"),
        (["--boundary", "os.familly"], "os.family"),
        (["--local", "daemon::cnof::b"], "daemon::conf::b"),
    ],
)
def test_a_typo_exits_3_with_the_nearest_name(args, suggestion):
    result = pdbaudit("leaks", "--demo", *args)
    assert (result.exit_code, result.stdout) == (3, "")
    assert f"Did you mean '{suggestion}'?" in result.stderr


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


def test_info_findings_are_counted_and_shown_on_request():
    quiet, asked = (pdbaudit("audit", "--demo", *flag).stdout for flag in ([], ["--info"]))
    assert "broad-collector" not in quiet
    assert "info (--info shows them)" in " ".join(quiet.split())
    assert "broad-collector" in asked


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
    with pytest.raises(KeyboardInterrupt), destination(path) as stream:
        stream.write("new")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_output_goes_to_the_file_alone(tmp_path):
    result = pdbaudit("leaks", "--demo", "--format", "csv", "--output", tmp_path / "out.csv")
    assert (result.exit_code, result.stdout) == (1, "")
    assert len(csv_rows((tmp_path / "out.csv").read_text())) == 10


def test_help_has_examples_and_loads_nothing_heavy():
    script = (
        "import sys; from pdbaudit.cli.main import COMMANDS, main\n"
        "for args in [[], *([name] for name in COMMANDS)]:\n"
        "    main([*args, '--help'], standalone_mode=False)\n"
        "print({'pandas', 'numpy', 'requests'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("Examples:") == len(COMMANDS) + 1
    assert done.stdout.endswith("set()\n")


def test_a_bug_is_not_taken_for_findings():
    script = (
        "import pdbaudit.audit.running, pdbaudit.cli.process as cli\n"
        "pdbaudit.audit.running.run_audit = lambda *args, **more: {}['hunter2']\n"
        "cli.run()"
    )
    command = [sys.executable, "-c", script, "leaks", "--demo"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    assert "internal error (KeyError)" in done.stderr
    assert "hunter2" not in done.stderr


def test_an_id_never_passes_to_another_declaration_in_the_class(fleet):
    sender = fleet.host("a", "staging")
    exports = [sender.export("Notify", name, line=n) for n, name in enumerate("xyz", 1)]
    taker = fleet.host("b")
    taker.collect(exports)
    before = {row["title"]: row["id"] for row in fleet.rows("leaks")}
    for host in (sender, taker):
        del host.resources["Notify", "x"]
    assert len(set(before.values())) == 3
    assert {row["title"]: row["id"] for row in fleet.rows("leaks")}.items() < before.items()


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


@pytest.mark.parametrize(
    "args",
    [
        ["flows", "--from", "input", "-o", "./input"],
        ["leaks", "--demo", "--policy", "input", "-o", "input"],
        ["query", "input", "-u", "http://127.0.0.1:1", "-o", "input"],
        ["snapshot", "input", "--from", "input"],
    ],
)
def test_an_input_is_never_written_over(tmp_path, monkeypatch, args):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").write_text("# mine")
    result = pdbaudit(*args)
    assert (result.exit_code, (tmp_path / "input").read_text()) == (2, "# mine")
    assert "would replace" in result.stderr


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'leaks'?" in pdbaudit("leak").stderr
