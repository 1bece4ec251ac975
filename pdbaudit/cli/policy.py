"""`pdbaudit policy`."""

from pathlib import Path

import click

from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import PATH, STANDARD_OUTPUT
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import printable
from pdbaudit.fleet.needs import Needs
from pdbaudit.output.destination import destination


@click.group()
def policy() -> None:
    """Start a policy file.

    \b
    Examples:
      pdbaudit policy init
    """


@policy.command()
@click.argument("path", metavar="[FILE]", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The same as FILE.")
@input_options
def init(path: Path | None, output: Path | None, inputs: Inputs) -> None:
    """Write a commented starting policy from the fleet as it is.

    FILE is policy.toml unless given; - is standard output. An existing file is never replaced,
    and no finding is accepted for you.

    \b
    Examples:
      pdbaudit policy init
      pdbaudit policy init - --demo
    """
    from pdbaudit.audit.coverage import find_incomplete_source
    from pdbaudit.fleet.not_checked import require_complete
    from pdbaudit.output.starter_policy import starter_policy

    path = path or output or Path("policy.toml")
    target = None if path == STANDARD_OUTPUT else path
    if target and (target.exists() or target.is_symlink()):
        raise UsageError(f"{target} exists already, and is never replaced. Name another file.")
    fleet = inputs.fleet(Needs(facts=None))
    require_complete(find_incomplete_source(fleet.catalogs))
    text = starter_policy(fleet)
    with destination(target, new=True) as stream:
        stream.write(text)
    if target:
        click.echo(printable(f"Wrote {target}. Edit it, then pass it with --policy."), err=True)
