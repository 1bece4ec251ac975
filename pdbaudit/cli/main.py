"""The `pdbaudit` command: its subcommands, and how errors become messages and exit codes.

The installed program starts in `process.py`, which calls `main` here.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from itertools import pairwise
from typing import Any

import click

from pdbaudit.cli.audit import audit, explain, leaks, report
from pdbaudit.cli.changes import diff, preview, simulate
from pdbaudit.cli.fix import fix
from pdbaudit.cli.listings import blame, collectors, exports, flows, graph
from pdbaudit.cli.options import warn
from pdbaudit.cli.saving import policy, snapshot
from pdbaudit.cli.server import query, status
from pdbaudit.common.errors import CannotAuditError, PdbauditError
from pdbaudit.common.escaping import for_message, without_passwords
from pdbaudit.common.files import sparing_inputs
from pdbaudit.common.masking import masking
from pdbaudit.common.wording import did_you_mean

# In the order of --help.
COMMANDS = {
    "leaks": leaks,
    "audit": audit,
    "exports": exports,
    "flows": flows,
    "blame": blame,
    "graph": graph,
    "collectors": collectors,
    "simulate": simulate,
    "fix": fix,
    "diff": diff,
    "preview": preview,
    "query": query,
    "snapshot": snapshot,
    "report": report,
    "explain": explain,
    "policy": policy,
    "status": status,
}
# These are the exit codes that a shell gives for SIGINT and SIGPIPE.
INTERRUPTED = 130
CLOSED_PIPE = 141


class MainGroup(click.Group):
    """A click group that suggests a command for a mistyped one, and reports errors in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # click would sort them

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'.{did_you_mean(args[0], self.commands)}")
        ctx.meta["nagios"] = _asks_for_nagios(args)
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _warn_of_repeated_options(command, rest)
        return name, command, rest

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_as_messages(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, TextIOWrapper):
            # Cron's C locale must not change what is written.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        with _errors_as_messages(ctx), sparing_inputs(), masking():
            return super().invoke(ctx)


def _warn_of_repeated_options(command: click.Command, args: list[str]) -> None:
    """Warn of options that take one value but were given several. click keeps the last silently."""
    ctx = click.Context(command)
    try:
        _, rest, parameters = command.make_parser(ctx).parse_args(list(args))
    except click.UsageError:
        return  # The command itself is about to report it.
    for option, times in Counter(parameters).items():
        takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if takes_one and times > 1:
            warn(f"{max(option.opts, key=len)} is given {times} times. Only the last one counts.")
    if isinstance(command, click.Group) and rest and rest[0] in command.commands:
        _warn_of_repeated_options(command.commands[rest[0]], rest[1:])


@contextmanager
def _errors_as_messages(ctx: click.Context) -> Iterator[None]:
    """Turn each expected error into a message on standard error and an exit code."""
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit):
        raise
    except BrokenPipeError:
        ctx.exit(CLOSED_PIPE)
    except (Exception, KeyboardInterrupt) as error:
        message = _describe_error(error)
        if ctx.meta.get("nagios"):
            _exit_as_unknown(ctx, message or f"An internal error: {type(error).__name__}.")
        if not message:
            raise
        if isinstance(error, click.UsageError):
            raise click.UsageError(message, error.ctx) from None
        with suppress(OSError):
            click.echo(f"pdbaudit: {message}", err=True)
        if isinstance(error, KeyboardInterrupt):
            ctx.exit(INTERRUPTED)
        ctx.exit((error if isinstance(error, PdbauditError) else CannotAuditError).exit_code)


def _describe_error(error: BaseException) -> str:
    """Return the message for an expected error, or "" for one that is a bug."""
    if isinstance(error, click.UsageError):
        return for_message(error.format_message())
    if isinstance(error, PdbauditError):
        return str(error)
    if isinstance(error, OSError):
        subject = error.filename or "Cannot write the output"
        return for_message(f"{subject}: {error.strerror or error}.")
    if isinstance(error, MemoryError):
        return "There is not enough memory for this input."
    return "Interrupted." if isinstance(error, KeyboardInterrupt) else ""


def _exit_as_unknown(ctx: click.Context, message: str) -> None:
    """End with the one line UNKNOWN, since Nagios would read exit code 2 as CRITICAL."""
    from pdbaudit.output.nagios import Status, status_line

    with suppress(OSError):
        click.echo(status_line(Status.UNKNOWN, without_passwords(message)))
    ctx.exit(int(Status.UNKNOWN))


def _asks_for_nagios(args: list[str]) -> bool:
    """Return whether --format nagios is given, even on a command line that click cannot parse."""
    words = []
    for word in args:
        words += word.lower().split("=", 1)
    formats = [value for flag, value in pairwise(words) if flag == "--format"]
    return args[0] in ("leaks", "audit") and formats[-1:] == ["nagios"]


@click.group(
    cls=MainGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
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
