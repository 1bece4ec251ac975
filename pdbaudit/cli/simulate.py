"""`pdbaudit simulate`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.cli.options import (
    Inputs,
    audit_policy_options,
    fail_on_option,
    format_option,
    grouped,
    input_options,
)
from pdbaudit.cli.paths import output_option
from pdbaudit.common.errors import UsageError
from pdbaudit.model.policy import Policy
from pdbaudit.output import terminal
from pdbaudit.output.destination import destination

if TYPE_CHECKING:
    from pdbaudit.change.changes import Change
    from pdbaudit.puppet.manifests import Manifests


@dataclass(frozen=True)
class Question:
    add: str | None
    node: tuple[str, ...]
    environment: tuple[str, ...]
    inside: str | None
    place: str | None
    replacement: str | None
    make_local: str | None

    def change(self, manifests: "Manifests | None") -> "Change":
        from pdbaudit.change import changes

        if self.add is not None:
            return changes.added(self.add, manifests, self.node, self.environment, self.inside)
        if self.place is not None:
            return changes.replaced(self.place, self.replacement, manifests)
        return changes.made_local(self.make_local or "", manifests)


def _question(
    add: tuple[str, ...],
    node: tuple[str, ...],
    environment: tuple[str, ...],
    inside: str | None,
    replace: tuple[str, ...],
    replacement: tuple[str, ...],
    remove: tuple[str, ...],
    make_local: tuple[str, ...],
) -> Question:
    # Each is taken as a list, so that a second one is refused rather than dropped.
    if len(add + replace + remove + make_local) != 1:
        raise UsageError("Name one change: --add, --replace, --remove or --make-local.")
    if len(replace) != len(replacement):
        raise UsageError("--replace FILE:LINE and --with COLLECTOR go together.")
    if not add and (node or environment or inside):
        raise UsageError("--node, --environment and --class say where --add puts a collector.")

    def only(given: tuple[str, ...]) -> str | None:
        return given[0] if given else None

    place = only(replace + remove)
    return Question(
        only(add), node, environment, inside, place, only(replacement), only(make_local)
    )


question_options = grouped(
    "question",
    _question,
    click.option("--add", multiple=True, metavar="COLLECTOR", help="Try a new collector."),
    click.option("--node", multiple=True, metavar="NAME", help="Add it on this node. May repeat."),
    click.option(
        "--environment",
        multiple=True,
        metavar="NAME",
        help="Add it in this environment. May repeat.",
    ),
    click.option("--class", "inside", metavar="CLASS", help="Add it to this class."),
    click.option(
        "--replace", multiple=True, metavar="FILE:LINE", help="Try replacing the collector here."
    ),
    click.option(
        "--with", "replacement", multiple=True, metavar="COLLECTOR", help="Its replacement."
    ),
    click.option(
        "--remove", multiple=True, metavar="FILE:LINE", help="Try removing the collector here."
    ),
    click.option(
        "--make-local",
        multiple=True,
        metavar="PLACE",
        help="Try removing the @@ at FILE:LINE, or each one in a class or define.",
    ),
)


@click.command()
@question_options
@click.option("--diff", is_flag=True, help="Show how concat files would change, with their text.")
@audit_policy_options
@format_option()
@output_option
@fail_on_option
@input_options
def simulate(
    question: Question,
    diff: bool,
    policy: Policy,
    output_format: str,
    output: Path | None,
    fail_on: str,
    inputs: Inputs,
) -> None:
    """Show what a changed collector or export would do.

    The exit code is 1 if a compile would stop, or a finding would begin or grow.

    \b
    Examples:
      pdbaudit simulate --demo --make-local daemon::conf::b --diff
      pdbaudit simulate --demo --add 'Sshkey <<| |>>' --node 'web*'
      pdbaudit simulate --demo --replace daemon/manifests/conf.pp:4 \\
        --with "Concat::Fragment <<| tag == 'daemon::conf::a' |>>"
    """
    from pdbaudit.change import simulate as simulation
    from pdbaudit.output import simulated

    if diff and output_format == "csv":
        raise UsageError("CSV has no place for --diff. Use --format table or json.")
    manifests = inputs.manifests()
    change = question.change(manifests)
    with inputs.source() as source:
        result = simulation.simulate(source, change, manifests, policy, with_diffs=diff)
    writers = {
        "table": simulated.write_table,
        "csv": simulated.write_csv,
        "json": simulated.write_json,
    }
    with destination(output) as stream:
        writers[output_format](stream, result)
    if output_format != "table" or output:
        if notices := simulated.notices(result, terminal.width(sys.stderr)):
            click.echo(notices, err=True)
        click.echo(simulated.summary(result), err=True)
    click.get_current_context().exit(1 if result.fails(fail_on) else 0)
