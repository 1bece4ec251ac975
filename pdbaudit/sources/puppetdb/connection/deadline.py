"""One time limit for all of a client's requests, which also ends them when it is closed.

A socket's timeout restarts with every byte, so it cannot stop a server that drips.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from pdbaudit.common.errors import CannotAuditError

T = TypeVar("T")


class Deadline:
    def __init__(self, seconds: float, slots: int) -> None:
        self._end = time.monotonic() + seconds
        self._too_late = (
            f"PuppetDB did not finish answering within {seconds:g} s. "
            "Raise --timeout, or try again when it is less busy."
        )
        self._free_slots = slots
        self._changed = threading.Condition()
        self._stopped_by: str | None = None
        self._interrupts: list[Callable[[], None]] = []
        self._timer = threading.Timer(seconds, self.stop, [self._too_late])
        self._timer.daemon = True
        self._timer.start()

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def stop(self, reason: str) -> None:
        """Make every wait, in any thread, end with `reason`."""
        self._timer.cancel()
        with self._changed:
            self._stopped_by = self._stopped_by or reason
            for interrupt in self._interrupts:
                interrupt()
            self._changed.notify_all()

    def check(self) -> None:
        if self._stopped_by or self.remaining <= 0:
            raise CannotAuditError(self._stopped_by or self._too_late)

    def sleep(self, seconds: float) -> None:
        self._wait(lambda: False, seconds)

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Wait for a turn to have a request in flight."""
        with self._changed:
            self._wait(lambda: self._free_slots > 0)
            self._free_slots -= 1
        try:
            yield
        finally:
            with self._changed:
                self._free_slots += 1
                self._changed.notify_all()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Call `interrupt` if a stop comes during the block."""
        with self._changed:
            self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        finally:
            with self._changed:
                self._interrupts.remove(interrupt)

    def call(self, blocking: Callable[[], T], discard: Callable[[T], object]) -> T:
        """Run what cannot be interrupted, such as a DNS look-up, in a thread that may be left."""
        self.check()
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(blocking())
            except Exception as error:
                outcome.set_exception(error)
            with self._changed:
                self._changed.notify_all()

        threading.Thread(target=run, daemon=True).start()
        try:
            self._wait(outcome.done)
        except BaseException:
            outcome.add_done_callback(lambda late: late.exception() or discard(late.result()))
            raise
        return outcome.result()

    def _wait(self, ready: Callable[[], bool], seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._stopped_by or ready(), seconds)
        self.check()
