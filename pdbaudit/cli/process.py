"""The entry point. It prepares the process's streams and signals, and then calls `main`."""

import atexit
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from pdbaudit.cli.main import main
from pdbaudit.common.errors import CannotAuditError

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGTERM)


def run() -> None:
    """Run the command line. A bug exits with code 3, and never looks like findings."""
    # No linear algebra is done, so numpy need not start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A fleet is many objects that live to the end, so collecting garbage mostly wastes time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # By default a thread that reads PuppetDB's answer would wait 5 ms for the GIL after each read.
    sys.setswitchinterval(0.0005)
    for number in _ENDING_SIGNALS:
        # Under nohup, a hangup stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_on_signal)
    _replace_closed_streams()
    try:
        main(prog_name="pdbaudit")
    except Exception as error:
        # Python's own exit code, 1, would read as findings. The error's text could hold a secret.
        with suppress(OSError):
            if "--debug" in sys.argv:
                traceback.print_tb(error.__traceback__)
            sys.stderr.write(
                f"pdbaudit: An internal error ({type(error).__name__}) stopped the command. "
                "Please report it, with what --debug prints.\n"
            )
        sys.exit(CannotAuditError.exit_code)
    finally:
        _discard_unwritable_output()


def _exit_on_signal(number: int, frame: object) -> None:
    """Exit by raising SystemExit, so that a half-written file is removed on the way out."""
    # A closing terminal sends its hangup twice, and the second must not interrupt that cleanup.
    for ending in _ENDING_SIGNALS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def _replace_closed_streams() -> None:
    """Give Python something to use for each standard stream that the caller has closed."""
    nothing = Path(os.devnull)
    sys.stdin = sys.stdin or nothing.open(encoding="utf-8")
    # Opened for reading only, so that writing results to it fails rather than loses them.
    sys.stdout = sys.stdout or os.fdopen(os.open(nothing, os.O_RDONLY), "w", encoding="utf-8")
    sys.stderr = sys.stderr or nothing.open("w", encoding="utf-8", errors="backslashreplace")


def _discard_unwritable_output() -> None:
    """Drop output that cannot be written. Python would retry at exit, and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
