"""With --format nagios, every failure is one UNKNOWN line: exit 2 would read as CRITICAL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import click

from pdbaudit.common.errors import PdbauditError
from pdbaudit.output.nagios import Status, status_line

_ASKED = "pdbaudit.nagios"


class PluginCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ASKED] = _asks_for_nagios(args)
        with _unknown_on_failure(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _unknown_on_failure(ctx):
            return super().invoke(ctx)


def _asks_for_nagios(args: Sequence[str]) -> bool:
    """Read from the raw words, because click stops at the first that it cannot parse."""
    words = [part for word in args for part in word.lower().split("=", 1)]
    return [value for flag, value in pairwise(words) if flag == "--format"][-1:] == ["nagios"]


@contextmanager
def _unknown_on_failure(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, BrokenPipeError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if not ctx.meta[_ASKED]:
            raise
        click.echo(status_line(Status.UNKNOWN, _cause(error)))
        ctx.exit(int(Status.UNKNOWN))


def _cause(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, PdbauditError | OSError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return f"The audit failed with {type(error).__name__}. Run it without --format to see more."
