"""One time limit for all of a client's requests, which also ends them when it is closed.

A socket's timeout restarts with every byte, so it cannot stop a server that drips.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar

from pdbaudit.common.errors import CannotAuditError

T = TypeVar("T")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._too_late = (
            f"PuppetDB did not finish answering within {seconds:g} s. "
            "Raise --timeout, or try again when it is less busy."
        )
        self._stopped: Future[Any] = Future()
        self._timer = threading.Timer(seconds, self.stop, [self._too_late])
        self._timer.daemon = True
        self._timer.start()

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def stop(self, reason: str) -> None:
        """Make every wait, in any thread, end with the first reason given."""
        self._timer.cancel()
        with suppress(InvalidStateError):
            self._stopped.set_result(reason)

    def on_stop(self, interrupt: Callable[[], object]) -> None:
        self._stopped.add_done_callback(lambda _: interrupt())

    def check(self) -> None:
        if self._stopped.done() or self.remaining <= 0:
            self.stop(self._too_late)
            raise CannotAuditError(self._stopped.result())

    def sleep(self, seconds: float) -> None:
        wait([self._stopped], seconds)
        self.check()

    def call(self, blocking: Callable[[], T], discard: Callable[[T], object]) -> T:
        """Run what cannot be interrupted, such as a DNS look-up, in a thread that may be left."""
        self.check()
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(blocking())
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor's thread, which the process would wait for at its exit.
        threading.Thread(target=run, daemon=True).start()
        try:
            wait([outcome, self._stopped], return_when=FIRST_COMPLETED)
            self.check()
        except BaseException:
            outcome.add_done_callback(lambda late: late.exception() or discard(late.result()))
            raise
        return outcome.result()
