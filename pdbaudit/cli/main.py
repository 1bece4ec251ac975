"""The `pdbaudit` command: the one place where errors become messages and exit codes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from io import TextIOWrapper
from itertools import pairwise
from typing import Any

import click

from pdbaudit.cli.options import warn
from pdbaudit.cli.repeats import repeated_options
from pdbaudit.common.errors import CannotAuditError, PdbauditError
from pdbaudit.common.escaping import for_message, without_passwords
from pdbaudit.common.files_read import sparing_inputs
from pdbaudit.common.masking import masking
from pdbaudit.common.wording import did_you_mean
from pdbaudit.output.nagios import Status, status_line

# Each command, in the order of --help, and the module that has a function of its name.
COMMANDS = {
    "leaks": "audit",
    "audit": "audit",
    "exports": "listings",
    "flows": "listings",
    "blame": "blame",
    "graph": "graph",
    "collectors": "listings",
    "simulate": "simulate",
    "fix": "fix",
    "diff": "diff",
    "preview": "preview",
    "query": "query",
    "snapshot": "snapshot",
    "report": "report",
    "explain": "explain",
    "policy": "policy",
    "status": "status",
}
INTERRUPTED = 130
CLOSED_PIPE = 141


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"pdbaudit.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'.{did_you_mean(args[0], COMMANDS)}")
        ctx.meta["nagios"] = _asks_for_nagios(args)
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            warn(*repeated_options(command, rest))
        return name, command, rest

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reported(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, TextIOWrapper):
            # Cron's C locale must not change what is written.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        with _reported(ctx), _unknown_to_nagios(ctx), sparing_inputs(), masking():
            return super().invoke(ctx)


@contextmanager
def _reported(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        raise click.UsageError(for_message(error.format_message()), error.ctx) from None
    except PdbauditError as error:
        _fail(ctx, str(error), error.exit_code)
    except MemoryError:
        _fail(ctx, "There is not enough memory for this input.", CannotAuditError.exit_code)
    except KeyboardInterrupt:
        _fail(ctx, "Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        ctx.exit(CLOSED_PIPE)
    except OSError as error:
        subject = error.filename or "Cannot write the output"
        message = for_message(f"{subject}: {error.strerror or error}.")
        _fail(ctx, message, CannotAuditError.exit_code)


def _fail(ctx: click.Context, message: str, exit_code: int) -> None:
    with suppress(OSError):
        click.echo(f"pdbaudit: {message}", err=True)
    ctx.exit(exit_code)


def _asks_for_nagios(args: list[str]) -> bool:
    """Read from the raw words, because click stops at the first that it cannot parse."""
    words = []
    for word in args:
        words += word.lower().split("=", 1)
    formats = [value for flag, value in pairwise(words) if flag == "--format"]
    return args[0] in ("leaks", "audit") and formats[-1:] == ["nagios"]


@contextmanager
def _unknown_to_nagios(ctx: click.Context) -> Iterator[None]:
    """With --format nagios, every failure is one UNKNOWN line: exit 2 would read as CRITICAL."""
    try:
        yield
    except (click.exceptions.Exit, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if not ctx.meta.get("nagios"):
            raise
        click.echo(status_line(Status.UNKNOWN, without_passwords(_cause(error))))
        ctx.exit(int(Status.UNKNOWN))


def _cause(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, PdbauditError | OSError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return f"The audit failed with {type(error).__name__}. Run it without --format to see more."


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
