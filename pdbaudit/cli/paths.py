"""Paths on the command line, and --output."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from pdbaudit.common.errors import UsageError

STANDARD_OUTPUT = Path("-")


class _GivenPath(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        # An unset shell variable must not stand for the current folder.
        if value == "":
            self.fail("the path is empty.", param, ctx)
        return super().convert(value, param, ctx)


# What reads or writes these explains any fault with them.
PATH = _GivenPath(readable=False, path_type=Path)


def refuse_to_replace_an_input(parameter: str) -> None:
    """Raise if the file that this parameter names is also named by another."""
    given = dict(click.get_current_context().params)
    output = given.pop(parameter)
    if output is None or not output.is_file():
        return
    # A query's argument may be the path of a file.
    names = [each.name for each in click.get_current_context().command.params if _is_input(each)]
    for value in (given.get(name or "") for name in names):
        if isinstance(value, str | Path) and os.path.exists(value) and output.samefile(value):  # noqa: PTH110
            raise UsageError(f"Writing {output} would replace a file that this command reads.")


def _is_input(parameter: click.Parameter) -> bool:
    return isinstance(parameter.type, click.Path) or parameter.name == "text"


def output_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `output`: a path, or None for standard output."""

    @wraps(command)
    def checked(*, output: Path | None, **given: Any) -> Any:
        refuse_to_replace_an_input("output")
        return command(output=None if output == STANDARD_OUTPUT else output, **given)

    text = "Write to this file, whole or not at all."
    return click.option("-o", "--output", type=PATH, metavar="FILE", help=text)(checked)
