"""The `pdbaudit` command: the one place where errors become messages and exit codes."""

import atexit
import gc
import os
import sys
import traceback
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from pdbaudit.errors import CannotAuditError, PdbauditError
from pdbaudit.output.terminal import printable

# Each is the function of that name in the module of that name.
COMMANDS = (
    "leaks",
    "audit",
    "exports",
    "flows",
    "blame",
    "collectors",
    "simulate",
    "query",
    "snapshot",
    "report",
    "explain",
    "policy",
    "status",
)
INTERRUPTED = 130
CLOSED_PIPE = 141


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"pdbaudit.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, TextIOWrapper):
            # Cron's C locale must not change what is written.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        try:
            return super().invoke(ctx)
        except PdbauditError as error:
            _fail(ctx, str(error), error.exit_code)
        except MemoryError:
            _fail(ctx, "There is not enough memory for this input.", CannotAuditError.exit_code)
        except KeyboardInterrupt:
            _fail(ctx, "Interrupted.", INTERRUPTED)
        except BrokenPipeError:
            _discard_pending_output()
            ctx.exit(CLOSED_PIPE)
        except OSError as error:
            _discard_pending_output()
            subject = error.filename or "Cannot write the output"
            _fail(ctx, f"{subject}: {error.strerror or error}.", CannotAuditError.exit_code)


def _fail(ctx: click.Context, message: str, exit_code: int) -> None:
    click.echo(f"pdbaudit: {printable(message, keep=chr(10))}", err=True)
    ctx.exit(exit_code)


def _discard_pending_output() -> None:
    """Otherwise Python tries the failed write again at exit, and complains."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno())


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pdbaudit")
def main() -> None:
    """Audit Puppet's exported resources: who sent what to whom, and should they have?

    \b
    Examples:
      pdbaudit leaks --demo
      pdbaudit status
      pdbaudit leaks --tag daemon.conf
      pdbaudit audit --manifests /etc/puppetlabs/code

    \b
    Exit codes:
      0  audited, nothing to report    2  wrong usage or settings
      1  findings                      3  could not audit
    """


def run() -> None:
    """`main` as a process of its own."""
    # No linear algebra is done, and the fleet is many objects that all live to the end.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        main(prog_name="pdbaudit")
    except Exception as error:
        # Python's own exit code, 1, would read as findings. The error's text could hold a secret.
        if "--debug" in sys.argv:
            traceback.print_tb(error.__traceback__)
        click.echo(
            f"pdbaudit: An internal error ({type(error).__name__}) stopped the command. "
            "Please report it, with what --debug prints.",
            err=True,
        )
        sys.exit(CannotAuditError.exit_code)
