"""The `report` command: audit, compare with the last run, write the files, and print the news."""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, compiling_input_options
from pdbaudit.cli.options import PATH, exit_with, warn
from pdbaudit.fleet.selection import Selection
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.checks.policy import Policy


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
    show_default=True,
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
@click.option("--info", is_flag=True, help="Print findings of severity info too.")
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
    checks: options.ChosenChecks,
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
    from pdbaudit.fleet.not_checked import exit_code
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
        # Where nothing is collected any more, a server would not say who still runs the class.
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

        # The news is printed before the state is saved, so a crash repeats a mail, and loses none.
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
