"""`pdbaudit leaks` and `pdbaudit audit`, which differ only in their checks."""

import sys
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import Checks, Output, remark
from pdbaudit.fleet.selection import Selection
from pdbaudit.output import nagios
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.audit.result import Audit

_INFO = click.option("--info", is_flag=True, help="Show findings of severity info too.")


@click.command()
@options.selection_options
@options.intent_options
@options.check_options(leaks_only=True)
@options.output_options("summary-csv", "nagios", "markdown", "sarif")
@options.fail_on_option
@_INFO
@options.show_values_option
@input_options
def leaks(**given: Any) -> None:
    """Find exports that reach nodes they were not meant for.

    \b
    Examples:
      pdbaudit leaks --demo
      pdbaudit leaks --tag daemon.conf --manifests /etc/puppetlabs/code
      pdbaudit leaks --boundary hostgroup --local daemon::conf::b
      pdbaudit leaks --from puppetdb.tgz --format csv --output leaks.csv
    """
    _audit_and_write(**given)


@click.command()
@options.selection_options
@options.audit_policy_options
@options.check_options()
@options.output_options("summary-csv", "nagios", "markdown", "sarif")
@options.fail_on_option
@_INFO
@options.show_values_option
@input_options
def audit(**given: Any) -> None:
    """Run every check: leaks, duplicates, lost exports and more.

    \b
    Examples:
      pdbaudit audit --demo
      pdbaudit audit --manifests /etc/puppetlabs/code --policy policy.toml
      pdbaudit audit --check duplicate-export --check missing-dependency
      pdbaudit audit --skip stale-export --fail-on error --format json
    """
    _audit_and_write(**given)


def audited(
    inputs: Inputs,
    selection: Selection,
    policy: Policy,
    checks: Checks,
    facts: Collection[str] = (),
    optional_facts: Collection[str] = (),
    code_names: Collection[str] = (),
) -> "Audit":
    from pdbaudit.audit.run import run_audit
    from pdbaudit.fixes.search import add_fixes

    with inputs.source() as source:
        audit = run_audit(
            source,
            checks=checks.to_run,
            selection=selection,
            policy=policy,
            manifests=inputs.manifests,
            checks_are_named=checks.named,
            facts=facts,
            optional_facts=optional_facts,
            code_names=code_names,
        )
        return add_fixes(audit, source)


def _audit_and_write(
    output: Output,
    fail_on: str,
    info: bool,
    show_values: bool,
    inputs: Inputs,
    selection: Selection,
    policy: Policy,
    checks: Checks,
) -> None:
    from pdbaudit.fleet.not_checked import exit_code
    from pdbaudit.output.findings import format_audit_remarks, summarize_audit, write_findings

    audit = audited(inputs, selection, policy, checks)
    if output.format == "nagios":
        line = nagios.audit_line(audit, fail_on)
        if output.path:
            with output.open() as stream:
                stream.write(f"{line}\n")
        click.echo(line)
        click.get_current_context().exit(int(nagios.status_of(audit, fail_on)))
    # Asking for one check by name is asking to see its findings.
    info = info or len(audit.checks) == 1
    with output.open() as stream:
        if output.format == "markdown":
            from pdbaudit.output import markdown

            markdown.write_audit(stream, audit, info, show_values)
        elif output.format == "sarif":
            from pdbaudit.output import sarif

            sarif.write_audit(stream, audit, info, show_values)
        else:
            write_findings(stream, audit, output.format, show_values, info)
    if output.hides_remarks:
        remark(format_audit_remarks(Terminal(sys.stderr), audit), summarize_audit(audit))
    click.get_current_context().exit(exit_code(audit.fails(fail_on), audit.not_checked))
