"""The commands that write a file from the fleet for later use: `snapshot` and `policy init`."""

from pathlib import Path

import click

from pdbaudit.cli.inputs import Inputs, input_options, source_options
from pdbaudit.cli.options import PATH, STANDARD_OUTPUT, note_named_inputs
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import for_message, printable
from pdbaudit.common.wording import count
from pdbaudit.fleet.not_checked import find_incomplete_source, require_complete
from pdbaudit.fleet.selection import Needs
from pdbaudit.output.destination import atomic_file, destination


@click.command()
@click.argument("path", metavar="FILE", type=PATH)
@source_options
def snapshot(path: Path, inputs: Inputs) -> None:
    """Save what audits need, to read later with --from.

    The file holds facts, class parameters and fragment text, so only its owner can read it.

    \b
    Examples:
      pdbaudit snapshot fleet.snapshot
      pdbaudit audit --from fleet.snapshot
    """
    from pdbaudit.audit.loading import read_catalogs
    from pdbaudit.sources.snapshot import write_snapshot

    if path == STANDARD_OUTPUT:
        raise UsageError("Name a file: a snapshot is not written to standard output.")
    note_named_inputs(output="path")
    with atomic_file(path, private=True) as stream, inputs.source() as source:
        catalogs = read_catalogs(source, Needs(everything=True))
        require_complete(find_incomplete_source(catalogs))
        write_snapshot(catalogs, stream)
    saved = (
        f"{count(len(catalogs.nodes), 'node')}, {count(len(catalogs.exports), 'export')} and "
        f"{count(len(catalogs.copies.node), 'copy', 'copies')}"
    )
    click.echo(for_message(f"Saved {saved} to {path}."), err=True)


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
