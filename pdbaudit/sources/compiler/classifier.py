"""Runs the external node classifier, which is the operator's own program, outside the sandbox."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Classified(NamedTuple):
    """What the classifier prints for a node, or why it gave nothing."""

    output: str = ""
    failure: str = ""


class Classifier:
    """Asks about each node once, so that all its compiles get one answer. Threads may share it."""

    def __init__(self, program: Path, time_limit: float) -> None:
        self._program, self._time_limit = program.absolute(), time_limit
        self._known: dict[str, Classified] = {}
        self._running: set[subprocess.Popen[bytes]] = set()

    def classify(self, certname: str) -> Classified:
        return self._known.get(certname) or self._known.setdefault(certname, self._run(certname))

    def _run(self, certname: str) -> Classified:
        try:
            process = subprocess.Popen(
                [self._program, certname],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            return Classified(failure=f"--enc does not start: {error.strerror}")
        self._running.add(process)
        with process:
            try:
                output, _ = process.communicate(timeout=self._time_limit)
            except subprocess.TimeoutExpired:
                kill_session(process)
                return Classified(failure=f"--enc took over {self._time_limit:g} s on it")
            finally:
                self._running.remove(process)
        if process.returncode:
            return Classified(failure=f"--enc fails on it, with exit code {process.returncode}")
        return Classified(output.decode(errors="replace"))

    def kill(self) -> None:
        for process in list(self._running):
            kill_session(process)


def kill_session(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process that leads a session, with all that it started."""
    # Until a process is waited for, no other can have its id.
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
