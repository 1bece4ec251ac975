"""`pdbaudit explain`."""

import sys

import click

from pdbaudit.cli.options import complete_check, known_check
from pdbaudit.common.wrapping import paragraph
from pdbaudit.output.terminal import paint, width


@click.command()
@click.argument("check", required=False, shell_complete=complete_check)
def explain(check: str | None) -> None:
    """Say what a check means, and how to fix or accept it.

    With no CHECK, list them all.

    \b
    Examples:
      pdbaudit explain
      pdbaudit explain host-local
    """
    from pdbaudit.checks import CHECKS
    from pdbaudit.views.manual import manual, meaning

    if check is None:
        for name in CHECKS:
            click.echo(paragraph(meaning(name), width(sys.stdout), name.ljust(20)))
        return
    name = known_check(check)
    click.echo(paint(name, "bold", sys.stdout) + "\n")
    for line in manual(name).split("\n"):
        heading = line.startswith("## ")
        click.echo(paint(line.removeprefix("## "), "bold", sys.stdout) if heading else line)
