"""`pdbaudit simulate`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import Output, remark, repeating
from pdbaudit.common.errors import UsageError
from pdbaudit.model.policy import Policy
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.change.changes import Change
    from pdbaudit.puppet.manifests import Manifests

# The flags are checked before the manifests are read.
ChangeFinder = Callable[["Manifests | None"], "Change"]


def _change_finder(
    add: tuple[str, ...],
    node: tuple[str, ...],
    environment: tuple[str, ...],
    inside: str | None,
    replace: tuple[str, ...],
    replacement: tuple[str, ...],
    remove: tuple[str, ...],
    make_local: tuple[str, ...],
) -> ChangeFinder:
    from pdbaudit.change import changes

    # Each is taken as a list, so that a second one is refused rather than dropped.
    if len(add + replace + remove + make_local) != 1:
        raise UsageError("Name one change: --add, --replace, --remove or --make-local.")
    if len(replace) != len(replacement):
        raise UsageError("--replace FILE:LINE and --with COLLECTOR go together.")
    if not add and (node or environment or inside):
        raise UsageError("--node, --environment and --class say where --add puts a collector.")
    if add:
        return lambda manifests: changes.added(add[0], manifests, node, environment, inside)
    if replace:
        return lambda manifests: changes.replaced(replace[0], replacement[0], manifests)
    if remove:
        return lambda manifests: changes.replaced(remove[0], None, manifests)
    return lambda manifests: changes.made_local(make_local[0], manifests)


@click.command()
@options.option_group(
    "find_change",
    _change_finder,
    click.option("--add", multiple=True, metavar="COLLECTOR", help="Try a new collector."),
    repeating("--node", "node", "NAME", "Add it on this node."),
    repeating("--environment", "environment", "NAME", "Add it in this environment."),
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
@click.option("--diff", is_flag=True, help="Show how concat files would change, with their text.")
@options.audit_policy_options
@options.output_options()
@options.fail_on_option
@input_options
def simulate(
    find_change: ChangeFinder,
    diff: bool,
    policy: Policy,
    output: Output,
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
    from pdbaudit.audit import blindness
    from pdbaudit.change import simulate as simulation
    from pdbaudit.output import simulated

    if diff and output.format == "csv":
        raise UsageError("CSV has no place for --diff. Use --format table or json.")
    change = find_change(inputs.manifests)
    with inputs.source() as source:
        result = simulation.simulate(source, change, inputs.manifests, policy, with_diffs=diff)
    with output.open() as stream:
        simulated.WRITERS[output.format](stream, result)
    if output.hides_remarks:
        remark(Terminal(sys.stderr).bullets("Notices", result.caveats), simulated.summary(result))
    blind_spots = blindness.of_source(result.fleet.catalogs) + blindness.of_code_in_use(
        result.fleet
    )
    click.get_current_context().exit(blindness.exit_code(result.fails(fail_on), blind_spots))
