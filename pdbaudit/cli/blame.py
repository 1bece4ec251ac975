"""`pdbaudit blame`."""

from pathlib import Path

import click

from pdbaudit.cli.options import Inputs, format_option, input_options, warn
from pdbaudit.cli.paths import output_option
from pdbaudit.common.errors import UsageError
from pdbaudit.common.wording import some
from pdbaudit.model.needs import Needs
from pdbaudit.output.destination import destination


@click.command()
@click.argument("node")
@click.argument("path", metavar="FILE")
@click.option("--plain", is_flag=True, help="The text alone, exactly as the agent would write it.")
@format_option()
@output_option
@input_options
def blame(
    node: str, path: str, plain: bool, output_format: str, output: Path | None, inputs: Inputs
) -> None:
    """Show a concat file with each line's host and manifest.

    NODE is a certname or a host name, and FILE the concat's path or title.

    \b
    Examples:
      pdbaudit blame hostname1 /etc/daemon/config --demo
      pdbaudit blame lb.example.com /etc/haproxy/haproxy.cfg --plain
    """
    from pdbaudit.audit.loading import load_fleet
    from pdbaudit.output.blamed import write_blame
    from pdbaudit.views.blame import blame_file, find_node

    if plain and output_format != "table":
        raise UsageError("Give --plain or --format, not both.")
    with inputs.source() as source:
        fleet = load_fleet(source, Needs(only_node=node), inputs.manifests())
    file = blame_file(fleet, find_node(fleet, node), path)
    with destination(output) as stream:
        write_blame(stream, file, "plain" if plain else output_format)
    if file.caveat:
        warn(f"This is not the file as written: {file.caveat}.")
    if plain and (presumed := [part.fragment for part in file.parts if part.presumed]):
        warn(f"The node is presumed to collect its own {some(presumed)}.")
