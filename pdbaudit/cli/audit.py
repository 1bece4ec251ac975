"""The commands `leaks` and `audit`, which differ only in their checks; `report`; and `explain`.

`_run` is the whole path of the first two: audit, search for fixes, write the findings, and exit.
"""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, compiling_input_options
from pdbaudit.cli.options import PATH, ChosenChecks, Output, exit_with, remark, warn
from pdbaudit.fleet.not_checked import exit_code
from pdbaudit.fleet.selection import Selection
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
    from pdbaudit.output import findings, markdown, nagios, sarif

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
@click.option(
    "--dir",
    "directory",
    type=PATH,
    required=True,
    metavar="DIR",
    help="Where the reports, the metrics and the state are kept.",
)
@click.option("--all", "everything", is_flag=True, help="Print all that is open, as a digest.")
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    default=14,
    metavar="N",
    help="How many runs' dated copies to keep.",
)
@click.option(
    "--by",
    metavar="FACT",
    help="What the drawing groups nodes by: role, environment, class or a fact.  [default: role]",
)
@options.selection_options
@options.audit_policy_options
@options.check_options()
@options.fail_on_change_option
@_info_option
@options.show_values_option
@compiling_input_options
def report(
    directory: Path,
    everything: bool,
    keep: int,
    by: str | None,
    fail_on: str,
    info: bool,
    show_values: bool,
    inputs: Inputs,
    selection: Selection,
    policy: "Policy",
    checks: ChosenChecks,
) -> None:
    """Audit on a schedule, and print only what changed.

    Writes latest.html, latest.csv, latest.json, summary.csv and metrics.prom. With no change it
    prints nothing, so cron sends no mail. The exit code is 1 for what is new, has grown or has
    collapsed.

    \b
    Examples:
      pdbaudit report --demo --dir reports
      pdbaudit report --dir /var/lib/pdbaudit --policy /etc/pdbaudit/policy.toml
      pdbaudit report --dir /var/lib/pdbaudit --all
    """
    from pdbaudit.audit.run import run_audit
    from pdbaudit.fixes.search import add_fixes
    from pdbaudit.output.graph import ROLE_FACTS, facts_for
    from pdbaudit.report.comparison import Report
    from pdbaudit.report.folder import locked_folder, next_stem, prune
    from pdbaudit.report.mail import Mail
    from pdbaudit.report.sharing_changes import code_that_collected
    from pdbaudit.report.state import read_state

    by = (by or "").strip()
    facts, _ = facts_for(by)
    options.note_named_inputs(output="directory")
    with locked_folder(directory) as folder:
        before = read_state(folder.state_file)
        started = time.monotonic()
        # A server is asked who runs a class only if that class collects something today. To tell
        # a lost export from a removed class, also ask about those that collected last time.
        collecting = code_that_collected(before.sharing, selection)
        with inputs.source() as source:
            audit = run_audit(
                source,
                checks.names,
                selection,
                policy,
                inputs.manifests,
                checks_are_named=checks.named,
                facts=facts,
                optional_facts=ROLE_FACTS,  # The page offers the role, whatever --by says.
                code_names=collecting,
            )
            audit = add_fixes(audit, source)
        seconds = time.monotonic() - started
        result = Report(audit, before, datetime.now(UTC), folder.key)
        # This raises if the audit saw too little, before the metrics can call the run a success.
        code = exit_code(result.fails(fail_on), audit.not_checked)
        dated_stem = next_stem(folder.history, result.now) if keep else ""
        folder.stage_report(result, seconds, show_values, by, dated_stem)

        # Printing comes before the state is saved, so a crash repeats cron's mail and loses none.
        info = info or len(audit.checks) == 1
        mail = Mail(Terminal(sys.stdout), result, everything, info, show_values, fail_on == "loss")
        sys.stdout.write(mail.text(directory.absolute() / "latest.html"))
        sys.stdout.flush()
        folder.publish()
        try:
            prune(folder.history, keep, dated_stem)
        except OSError as error:
            warn(f"Cannot delete the old report {error.filename}: {error.strerror}.")
    exit_with(code)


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
