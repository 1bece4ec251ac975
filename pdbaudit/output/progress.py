"""A status line for long work. It appears only on a terminal, and is wiped when the work ends."""

import threading
import time
from typing import Self, TextIO

from pdbaudit.common.escaping import for_message
from pdbaudit.output.terminal import Terminal

PATIENCE = 1.0
_TICK = 0.25


class Progress:
    def __init__(self, stream: TextIO, activity: str, *, quiet: bool = False) -> None:
        self._stream, self._activity, self._rows = stream, for_message(activity), 0
        self._detail = ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._wanted = stream.isatty() and not quiet

    def __enter__(self) -> Self:
        if self._wanted:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if self._wanted:
            self._thread.join()

    def advance(self, rows: int) -> None:
        self._rows += rows
        self._detail = f", {self._rows:,} rows" if self._rows else ""

    def show_share(self, done: int, begun: int) -> None:
        self._detail = f", {done:,} of {begun:,}"

    def _show(self) -> None:
        started, line = time.monotonic(), ""
        pause = PATIENCE
        while not self._done.wait(pause):
            line = f"{self._activity}: {time.monotonic() - started:.0f} s{self._detail}"
            line = line[1 - Terminal(self._stream).width :]
            print(f"\r{line}", end="", file=self._stream, flush=True)
            pause = _TICK
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=self._stream, flush=True)
