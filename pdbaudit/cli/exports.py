"""`pdbaudit exports`."""

from pathlib import Path

import click

from pdbaudit.cli.options import (
    Inputs,
    format_option,
    input_options,
    selection_options,
    show_values_option,
    warn,
)
from pdbaudit.cli.paths import output_option
from pdbaudit.model.needs import Needs
from pdbaudit.model.selection import Selection
from pdbaudit.output.destination import destination


@click.command()
@selection_options
@format_option()
@output_option
@show_values_option
@input_options
def exports(
    selection: Selection, output_format: str, output: Path | None, show_values: bool, inputs: Inputs
) -> None:
    """List what is exported, and how many nodes take it.

    \b
    Examples:
      pdbaudit exports --demo
      pdbaudit exports --type sshkey --environment staging
      pdbaudit exports --tag daemon.conf --show-values --format json
    """
    from pdbaudit.audit.loading import load_fleet
    from pdbaudit.fleet.selected import SelectedPart
    from pdbaudit.output.listings import write_exports

    with inputs.source() as source:
        fleet = load_fleet(source, Needs(selection), inputs.manifests())
    listed = SelectedPart(fleet, selection).listed_exports()
    with destination(output) as stream:
        write_exports(stream, fleet, listed, output_format, show_values)
    warn(*(notice.text for notice in fleet.notices))
