"""The manual keeps up with the product."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from pdbaudit import api
from pdbaudit.cli.main import main
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.transcript import (
    README,
    TUTORIAL,
    compare,
    follow_tutorial,
    requoted,
    run,
    steps_of,
)

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def page(name):
    return PAGES[ROOT / "docs" / name]


def code_block(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def commands():
    for name in main.commands:
        command = main.get_command(None, name)
        if isinstance(command, click.Group):
            yield from ((f"{name} {inner}", each) for inner, each in command.commands.items())
        else:
            yield name, command


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=[n for n, _ in commands()])
def test_every_command_is_listed_and_every_option_has_help(name, command):
    assert f"| `pdbaudit {name}` |" in page("commands.md")
    options = [each for each in command.params if isinstance(each, click.Option)]
    assert [option.name for option in options if not option.help] == []


def test_every_command_that_the_manual_shows_has_those_options():
    by_name, checked = dict(commands()), 0
    for path, text in PAGES.items():
        for name, rest in re.findall(r"\bpdbaudit (policy init|\w+)([^`|\n]*)", text):
            flags = set(re.findall(r"(?<= )--[\w-]+", rest)) - {"--help"}
            if name in by_name:
                known = {flag for each in by_name[name].params for flag in each.opts}
                assert flags <= known, f"{path.name}: pdbaudit {name}{rest}"
                checked += len(flags)
    assert checked > 30


@pytest.mark.parametrize("name", ["", "policy", *(name for name, _ in commands())])
def test_no_line_of_help_is_cut_off(name):
    # Click's width on a terminal of 80 columns, or in a pipe.
    shown = CliRunner().invoke(main, [*name.split(), "--help"], terminal_width=78)
    assert shown.exit_code == 0
    _usage, text = shown.stdout.split("\n\n", 1)
    assert [line for line in text.splitlines() if line.endswith("...")] == []


@pytest.mark.skipif(not shutil.which("git"), reason="the tutorial needs git")
def test_the_tutorial_and_the_readme_quote_what_is_printed_without_puppet(tmp_path):
    follow_tutorial(tmp_path, has_puppet=False)


def test_the_other_pages_quote_what_the_demo_prints(tmp_path):
    steps = []
    for path in sorted(PAGES.keys() - {README, TUTORIAL}):
        steps += steps_of(path)
    assert steps
    compare(run(steps, tmp_path))


def test_a_rewritten_quotation_keeps_its_gaps():
    printed = "one\ntwo\nnew\nfour\nfive\nsix\n"
    assert requoted("...\nold\nfour\n...\n", printed) == "...\nnew\nfour\n...\n"
    assert requoted("one\nold\n", printed) == printed


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    releases = re.findall(r"(?m)^## (?!Unreleased)(\S+)", PAGES[ROOT / "CHANGELOG.md"])
    assert releases[0] == version


def test_every_column_and_public_name_is_documented():
    for command in (
        "audit --format csv",
        "audit --format summary-csv",
        "flows --format csv --show-values",
        "exports --format csv --show-values",
        "blame hostname1 /etc/daemon/config --format csv",
        "collectors --format csv --show-values",
        "simulate --retire web1 --format csv",
    ):
        columns = csv_rows(pdbaudit(*command.split(), "--demo").stdout)[0]
        assert [column for column in columns if f"`{column}`" not in page("reference.md")] == []
    assert [name for name in api.__all__ if name not in page("reference.md")] == []


def test_the_policy_example_loads(tmp_path):
    (path := tmp_path / "policy.toml").write_text(code_block(page("checks.md"), "toml"))
    assert len(api.load_policy(path).allow) == 1


def test_the_python_example_runs(capsys):
    exec(code_block(page("reference.md"), "python"), {})
    assert "error host-local" in capsys.readouterr().out


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), f"{path.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{path.name} links to {name}#{anchor}"
        assert (
            path.name == "README.md" or f"({path.relative_to(ROOT)})" in PAGES[ROOT / "README.md"]
        )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("le", "leaks"), ("audit --stale", "--stale-after"), ("explain host", "host-local")],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_PDBAUDIT_COMPLETE=bash_source pdbaudit)"
        COMP_WORDS=(pdbaudit {typed}) COMP_CWORD={len(typed.split())}
        _pdbaudit_completion pdbaudit && echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    done = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, env={"PATH": path}
    )
    assert done.stdout.split() == [offered]
