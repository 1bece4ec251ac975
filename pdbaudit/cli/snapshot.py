"""`pdbaudit snapshot`."""

from pathlib import Path

import click

from pdbaudit.cli.inputs import Inputs, source_options
from pdbaudit.cli.options import PATH, STANDARD_OUTPUT, note_named_inputs
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import for_message
from pdbaudit.common.wording import count
from pdbaudit.fleet.needs import Needs
from pdbaudit.output.destination import atomic_file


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
    from pdbaudit.audit.coverage import find_incomplete_source
    from pdbaudit.audit.loading import read_catalogs
    from pdbaudit.fleet.not_checked import require_complete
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
