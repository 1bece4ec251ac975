"""Running the `console` blocks of a page of the manual, as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_END = "--- end of a command ---\n"


class Step(NamedTuple):
    command: str
    quoted: str  # its output, in which a line of "..." stands for any lines


def steps_of(text):
    steps = []
    for block in re.findall(r"(?s)```console\n(.*?)```", text):
        for part in re.split(r"(?m)^\$ ", block)[1:]:
            command, quoted = re.split(r"(?<!\\)\n", part, maxsplit=1)
            steps.append(Step(command, quoted))
    return steps


def follow(steps, folder):
    """Types them into one shell, and compares what each prints with what the page quotes."""
    # The subshell hands a command's exit code on to a following `echo $?`.
    between = f"\n(code=$?; echo '{_END.strip()}'; exit $code)\n"
    script = "exec 2>&1\n" + "".join(step.command + between for step in steps)
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env={"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8"},
        capture_output=True,
        text=True,
    )
    for step, printed in zip(steps, done.stdout.split(_END)[:-1], strict=True):
        parts = re.split(r"(?m)^\.\.\.\n", step.quoted)
        pattern = r"(?:.*\n)+".join(map(re.escape, parts))
        assert re.fullmatch(pattern, printed), f"{step.command} printed:\n{printed}"


def tutorial(folder):
    """Its steps, with the folder laid out as the clone that it starts in."""
    text = (ROOT / "docs/tutorial.md").read_text("utf-8")
    (folder / "sample_data").symlink_to(ROOT / "sample_data")
    policy = re.search(r"(?s)```toml\n(.*?)```", text)
    write_policy = Step(f"cat > policy.toml <<'END'\n{policy[1]}END", "")
    return [*steps_of(text[: policy.start()]), write_policy, *steps_of(text[policy.end() :])]
