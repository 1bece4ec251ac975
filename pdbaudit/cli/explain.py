"""`pdbaudit explain`."""

import sys

import click

from pdbaudit.cli.options import complete_check, known_check
from pdbaudit.output.terminal import Terminal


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
    from pdbaudit.output.manual import manual, meaning

    terminal = Terminal(sys.stdout)
    if check is None:
        for name in CHECKS:
            click.echo(terminal.paragraph(meaning(name), name.ljust(20)))
        return
    name = known_check(check)
    click.echo(terminal.paint(name, "bold") + "\n")
    for line in manual(name).split("\n"):
        heading = line.startswith("## ")
        click.echo(terminal.paint(line.removeprefix("## "), "bold") if heading else line)
