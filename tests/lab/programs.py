"""Running the lab's programs, and waiting for them."""

import os
import subprocess
import time


class LabError(Exception):
    """The lab itself failed, as opposed to the product under test."""


def run(*command, **options):
    """The command's standard output; its standard error is the message if it fails."""
    done = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        **options,
    )
    if done.returncode:
        raise LabError(f"{command[0]} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def wait_until(condition, what, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"Waited {seconds} s for {what}.")
        time.sleep(0.1)
