"""`pdbaudit blame`."""

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import Output, warn
from pdbaudit.common.errors import UsageError
from pdbaudit.common.masking import mask, show_secrets
from pdbaudit.common.wording import some
from pdbaudit.fleet.needs import Needs


@click.command()
@click.argument("node")
@click.argument("path", metavar="FILE")
@click.option("--plain", is_flag=True, help="The exact text alone, with its passwords.")
@options.show_values_option
@options.output_options()
@input_options
def blame(
    node: str, path: str, plain: bool, show_values: bool, output: Output, inputs: Inputs
) -> None:
    """Show a file with each line's host and manifest.

    NODE is a certname or a host name, and FILE a concat's path or title, or a file that
    collected resources write, such as /etc/hosts.

    \b
    Examples:
      pdbaudit blame hostname1 /etc/daemon/config --demo
      pdbaudit blame lb.example.com /etc/hosts
      pdbaudit blame lb.example.com /etc/haproxy/haproxy.cfg --plain
    """
    from pdbaudit.output.blame import blame_file, find_node, write_blame

    if plain and output.format != "table":
        raise UsageError("Give --plain or --format, not both.")
    if plain:
        show_secrets()
    with inputs.listing(Needs(only_node=node, file_texts=True)) as fleet:
        file = blame_file(fleet, find_node(fleet, node), path)
        with output.open() as stream:
            write_blame(stream, file, "plain" if plain else output.format)
        if mask(file.text) != file.text:
            warn("Passwords and keys are masked. --show-values prints them.")
        if file.info and (plain or output.format != "table"):
            warn(f"Info: {file.info}.")
        if file.why_inexact and (file.is_whole or plain or output.format != "table"):
            warn(f"This is not the file as written: {file.why_inexact}.")
        if plain and (presumed := [part.fragment for part in file.parts if part.presumed]):
            warn(f"The node is presumed to collect its own {some(presumed)}.")
