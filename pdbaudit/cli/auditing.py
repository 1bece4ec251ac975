"""What `leaks` and `audit` have in common."""

import sys
from pathlib import Path

import click

from pdbaudit.cli.options import (
    Command,
    Inputs,
    fail_on_option,
    format_option,
    input_options,
    output_option,
    show_values_option,
)
from pdbaudit.output import terminal
from pdbaudit.output.destination import destination
from pdbaudit.policy import Policy
from pdbaudit.selection import Selection

_INFO = click.option("--info", is_flag=True, help="Show findings of severity info in the table.")


def findings_options(command: Command) -> Command:
    options = format_option(), output_option, fail_on_option, _INFO, show_values_option
    for option in reversed((*options, input_options)):
        command = option(command)
    return command


def audit_and_write(
    inputs: Inputs,
    selection: Selection,
    policy: Policy,
    checks: tuple[str, ...],
    output_format: str,
    output: Path | None,
    fail_on: str,
    info: bool,
    show_values: bool,
) -> None:
    from pdbaudit.audit import run_audit
    from pdbaudit.output import audit_data, audit_table

    with inputs.source() as source:
        manifests = inputs.manifests()
        audit = run_audit(
            source, checks=checks, selection=selection, policy=policy, manifests=manifests
        )
    with destination(output) as stream:
        if output_format == "csv":
            audit_data.write_audit_csv(stream, audit, show_values)
        elif output_format == "json":
            audit_data.write_audit_json(stream, audit, show_values)
        else:
            # Asking for one check by name is asking to see its findings.
            info = info or len(checks) == 1
            audit_table.write_audit_table(stream, audit, show_info=info, show_values=show_values)
    # CSV has no place for these, and nobody may be reading the file.
    if output_format != "table" or output:
        if caveats := audit_table.caveats(audit, terminal.width(sys.stderr)):
            click.echo(caveats, err=True)
        click.echo(audit_table.summary(audit), err=True)
    click.get_current_context().exit(1 if audit.fails(fail_on) else 0)
