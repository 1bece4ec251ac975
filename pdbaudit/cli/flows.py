"""`pdbaudit flows`."""

from pathlib import Path

import click

from pdbaudit.cli.options import Inputs, format_option, input_options, selection_options, warn
from pdbaudit.cli.paths import output_option
from pdbaudit.model.needs import Needs
from pdbaudit.model.selection import Selection
from pdbaudit.output.destination import destination


@click.command()
@selection_options
@format_option()
@output_option
@input_options
def flows(selection: Selection, output_format: str, output: Path | None, inputs: Inputs) -> None:
    """List who received what from whom.

    \b
    Examples:
      pdbaudit flows --demo
      pdbaudit flows --node lb.example.com --manifests /etc/puppetlabs/code
      pdbaudit flows --target /etc/daemon/config --format csv
    """
    from pdbaudit.audit.loading import load_fleet
    from pdbaudit.fleet.selected import SelectedPart
    from pdbaudit.output.listings import write_flows

    with inputs.source() as source:
        needs = Needs(selection, fragments=bool(selection.targets))
        fleet = load_fleet(source, needs, inputs.manifests())
    selected = SelectedPart(fleet, selection)
    with destination(output) as stream:
        write_flows(stream, fleet, selected, output_format)
    if not fleet.catalogs.has_edges:
        warn("PuppetDB stores no edges, so the collecting classes are unknown.")
    warn(*(notice.text for notice in fleet.notices))
