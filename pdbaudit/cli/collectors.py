"""`pdbaudit collectors`."""

from pathlib import Path

import click

from pdbaudit.cli.options import Inputs, format_option, input_options, show_values_option, warn
from pdbaudit.cli.paths import output_option
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.wording import count
from pdbaudit.model.needs import Needs
from pdbaudit.model.selection import Selection
from pdbaudit.output.destination import destination

BREADTHS = ("empty", "target-only", "automatic-tag")


@click.command()
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="TYPE",
    help="Only collectors of this type. May repeat.",
)
@click.option("--live", is_flag=True, help="Ask the configured PuppetDB what each one takes.")
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice([*BREADTHS, "broad"], case_sensitive=False),
    help="Exit with 1 if a collector is broad in this way, or in any. May repeat.",
)
@format_option()
@output_option
@show_values_option
@input_options
def collectors(
    types: tuple[str, ...],
    live: bool,
    fail_on: tuple[str, ...],
    output_format: str,
    output: Path | None,
    show_values: bool,
    inputs: Inputs,
) -> None:
    """List the exported collectors in manifests, and what each takes.

    With --manifests alone, no server is contacted.

    \b
    Examples:
      pdbaudit collectors --demo
      pdbaudit collectors --manifests . --fail-on empty
      pdbaudit collectors --manifests /etc/puppetlabs/code --live --format json
    """
    from pdbaudit.output.collectors import write_collectors
    from pdbaudit.views.collectors import listed, selected_collectors

    if live and (inputs.demo or inputs.file):
        raise UsageError("Choose one source: --demo, --from FILE, or --live.")
    if (manifests := inputs.manifests()) is None:
        raise UsageError("PuppetDB never sees a collector. Name the code with --manifests DIR.")
    notices = [f"Cannot read {warning}" for warning in manifests.warnings]
    fleet = None
    try:
        selected = selected_collectors(manifests, types)
        if live or inputs.names_a_source:
            from pdbaudit.audit.loading import load_fleet

            with inputs.source() as source:
                fleet = load_fleet(
                    source, Needs(Selection(types=types), fragments=False), manifests
                )
            notices = [notice.text for notice in fleet.notices]
        entries = [listed(manifests, collector, fleet) for collector in selected]
        with destination(output) as stream:
            write_collectors(stream, entries, output_format, fleet is not None, show_values)
    finally:
        warn(*notices)
    failing = BREADTHS if "broad" in fail_on else fail_on
    if found := sum(entry.breadth in failing for entry in entries):
        warn(f"--fail-on {', '.join(fail_on)} matches {count(found, 'collector')}.")
        click.get_current_context().exit(1)
    if fail_on and manifests.warnings:
        unread = count(len(manifests.warnings), "manifest")
        raise CannotAuditError(f"--fail-on matches nothing, but {unread} could not be read.")
