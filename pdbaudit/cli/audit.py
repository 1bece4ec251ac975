"""The commands `leaks` and `audit`, which differ only in their checks, and `explain`.

`_run` is the whole path: audit the source, search for fixes, write the findings, and exit.
"""

import sys
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, compiling_input_options
from pdbaudit.cli.options import ChosenChecks, Output, exit_with, remark
from pdbaudit.fleet.not_checked import exit_code
from pdbaudit.fleet.selection import Selection
from pdbaudit.output import nagios
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.checks.policy import Policy

_info_option = click.option("--info", is_flag=True, help="Show findings of severity info too.")


@click.command()
@options.selection_options
@options.intent_options
@options.check_options(leaks_only=True)
@options.output_options("summary-csv", "nagios", "markdown", "sarif")
@options.fail_on_option
@_info_option
@options.show_values_option
@compiling_input_options
def leaks(**arguments: Any) -> None:
    """Find exports that reach nodes they were not meant for.

    \b
    Examples:
      pdbaudit leaks --demo
      pdbaudit leaks --tag daemon.conf --manifests /etc/puppetlabs/code
      pdbaudit leaks --boundary hostgroup --local daemon::conf::b
      pdbaudit leaks --from puppetdb.tgz --format csv --output leaks.csv
    """
    _run(**arguments)


@click.command()
@options.selection_options
@options.audit_policy_options
@options.check_options()
@options.output_options("summary-csv", "nagios", "markdown", "sarif")
@options.fail_on_option
@_info_option
@options.show_values_option
@compiling_input_options
def audit(**arguments: Any) -> None:
    """Run every check: leaks, duplicates, lost exports and more.

    \b
    Examples:
      pdbaudit audit --demo
      pdbaudit audit --manifests /etc/puppetlabs/code --policy policy.toml
      pdbaudit audit --check duplicate-export --check missing-dependency
      pdbaudit audit --skip stale-export --fail-on error --format json
    """
    _run(**arguments)


def _run(
    inputs: Inputs,
    checks: ChosenChecks,
    selection: Selection,
    policy: "Policy",
    output: Output,
    fail_on: str,
    info: bool,
    show_values: bool,
) -> None:
    from pdbaudit.audit.run import run_audit
    from pdbaudit.fixes.search import add_fixes
    from pdbaudit.output import findings, markdown, sarif

    with inputs.source() as source:
        audit = run_audit(
            source, checks.names, selection, policy, inputs.manifests, checks_are_named=checks.named
        )
        audit = add_fixes(audit, source)

    if output.format == "nagios":
        line = nagios.audit_line(audit, fail_on)
        if output.path:
            with output.open() as stream:
                stream.write(f"{line}\n")
        click.echo(line)  # Nagios reads standard output, so the line goes there even with --output.
        exit_with(int(nagios.status_of(audit, fail_on)))

    # Asking for one check by name is asking to see its findings, even if they are only info.
    show_info = info or len(audit.checks) == 1
    with output.open() as stream:
        if output.format == "markdown":
            markdown.write_audit(stream, audit, show_info, show_values)
        elif output.format == "sarif":
            sarif.write_audit(stream, audit, show_info, show_values)
        else:
            findings.write_findings(stream, audit, output.format, show_values, show_info)
    if output.hides_remarks:
        remarks = findings.format_audit_remarks(Terminal(sys.stderr), audit)
        remark(remarks, findings.summarize_audit(audit))
    exit_with(exit_code(audit.fails(fail_on), audit.not_checked))


@click.command()
@click.argument("check", required=False, shell_complete=options.complete_check)
def explain(check: str | None) -> None:
    """Say what a check means, and how to fix or accept it.

    With no CHECK, list them all.

    \b
    Examples:
      pdbaudit explain
      pdbaudit explain host-local
    """
    from pdbaudit.checks import CHECKS
    from pdbaudit.output.manual import ABOUT_EVERY_FIX, manual, meaning

    terminal = Terminal(sys.stdout)
    if check is None:
        for name in CHECKS:
            click.echo(terminal.paragraph(meaning(name), name.ljust(20)))
        return
    name = options.known_check(check, CHECKS)
    click.echo(terminal.paint(name, "bold") + "\n")
    for line in f"{manual(name)}\n\n{ABOUT_EVERY_FIX}".split("\n"):
        if line.startswith("## "):
            line = terminal.paint(line.removeprefix("## "), "bold")
        click.echo(line)
