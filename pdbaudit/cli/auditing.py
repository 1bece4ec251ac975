"""What `leaks`, `audit` and `report` have in common."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.cli.options import (
    Command,
    Inputs,
    fail_on_option,
    format_option,
    input_options,
    show_values_option,
)
from pdbaudit.cli.paths import output_option
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.output import nagios, terminal
from pdbaudit.output.destination import destination

if TYPE_CHECKING:
    from pdbaudit.audit.result import Audit

_INFO = click.option("--info", is_flag=True, help="Show findings of severity info in the table.")


def findings_options(command: Command) -> Command:
    options = format_option("nagios"), output_option, fail_on_option, _INFO, show_values_option
    for option in reversed((*options, input_options)):
        command = option(command)
    return command


def audited(
    inputs: Inputs, selection: Selection, policy: Policy, checks: tuple[str, ...]
) -> "Audit":
    from pdbaudit.change.fixes import run_audit

    with inputs.source() as source:
        manifests = inputs.manifests()
        return run_audit(
            source, checks=checks, selection=selection, policy=policy, manifests=manifests
        )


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
    from pdbaudit.output import audit_data, audit_table

    audit = audited(inputs, selection, policy, checks)
    if output_format == "nagios":
        line = nagios.audit_line(audit, fail_on)
        if output:
            with destination(output) as stream:
                stream.write(f"{line}\n")
        click.echo(line)
        click.get_current_context().exit(int(nagios.status_of(audit, fail_on)))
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
