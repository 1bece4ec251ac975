"""Runs the `console` blocks of the manual as its reader would, and compares what they print.

With REWRITE_DOCS=1 in the environment, output that differs is written into the page instead.
"""

import os
import re
import shlex
import subprocess
import sys
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
_GAP = "...\n"
_END = "--- end of a command ---\n"
_STEP = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")


class Step(NamedTuple):
    command: str
    quoted: str  # its output, in which a line of "..." stands for any lines
    page: Path
    start: int  # where `quoted` starts in the page


def steps_of(page):
    text, steps = page.read_text("utf-8"), []
    for block in re.finditer(r"(?s)```console\n(.*?)```", text):
        for step in _STEP.finditer(text, *block.span(1)):
            steps.append(Step(step[1], step[2], page, step.start(2)))
    return steps


def run(steps, folder):
    """Type the steps into one shell, and return what each one prints."""
    # This runs the code of this checkout, whichever pdbaudit is installed.
    python = f"PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)}"
    script = f'exec 2>&1\npdbaudit() {{ {python} -P -m pdbaudit "$@"; }}\n'
    for step in steps:
        # The subshell hands a command's exit code on to a following `echo $?`.
        script += f"{step.command}\n(code=$?; echo '{_END.strip()}'; exit $code)\n"
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
    done = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, text=True
    )
    return dict(zip(steps, done.stdout.split(_END)[:-1], strict=True))


def compare(printed_by_step):
    """Assert that each step's page quotes what it printed."""
    # Going backwards, a rewrite does not move the steps that are still to come.
    for step in sorted(printed_by_step, key=lambda step: step.start, reverse=True):
        printed = printed_by_step[step]
        parts = re.split(r"(?m)^\.\.\.\n", step.quoted)
        if re.fullmatch(r"(?:.*\n)+".join(map(re.escape, parts)), printed):
            continue
        assert os.environ.get("REWRITE_DOCS"), f"{step.page}: {step.command} printed:\n{printed}"
        text = step.page.read_text("utf-8")
        before, after = text[: step.start], text[step.start + len(step.quoted) :]
        step.page.write_text(before + requoted(step.quoted, printed) + after, "utf-8")


def requoted(quoted, printed):
    """Return what was printed, with gaps in about the places where the old quotation has them."""
    old, new, lines = quoted.splitlines(keepends=True), printed.splitlines(keepends=True), []
    for _, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        was, now = old[old_start:old_end], new[start:end]
        if _GAP in was:
            above, below = was.index(_GAP), was[::-1].index(_GAP)
            if len(now) > above + below:
                now[above : len(now) - below] = [_GAP]
        lines += now
    return "".join(lines)


def follow_tutorial(folder, *, has_puppet):
    """Follow the tutorial in a stand-in for the clone. The README quotes some of its commands."""
    (folder / "sample_data").symlink_to(ROOT / "sample_data")
    steps = steps_of(TUTORIAL)
    if not has_puppet:
        (preview,) = (at for at, step in enumerate(steps) if "pdbaudit preview" in step.command)
        del steps[preview : preview + 2]  # with its exit code
    policy = re.search(r"(?s)```toml\n(.*?)```", TUTORIAL.read_text("utf-8"))
    steps.append(Step(f"cat > policy.toml <<'END'\n{policy[1]}END", "", TUTORIAL, policy.start()))
    printed_by_step = run(sorted(steps, key=lambda step: step.start), folder)

    by_command = {step.command: printed for step, printed in printed_by_step.items()}
    for step in steps_of(README):
        if has_puppet or "pdbaudit preview" not in step.command:
            printed_by_step[step] = by_command[step.command]
    compare(printed_by_step)
