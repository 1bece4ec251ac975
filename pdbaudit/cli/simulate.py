"""`pdbaudit simulate`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.changes import Showing, showing_options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import repeating
from pdbaudit.common.errors import UsageError

if TYPE_CHECKING:
    from pdbaudit.changes.edits import Change
    from pdbaudit.manifests import Manifests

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
    retire: tuple[str, ...],
) -> ChangeFinder:
    from pdbaudit.changes import edits as changes

    # Each is taken as a list, so that a second one is refused rather than dropped.
    if len(add + replace + remove + make_local) + bool(retire) != 1:
        raise UsageError("Name one change: --add, --replace, --remove, --make-local or --retire.")
    if len(replace) != len(replacement):
        raise UsageError("--replace FILE:LINE and --with COLLECTOR go together.")
    if not add and (node or inside):
        raise UsageError("--node and --class say where --add puts a collector.")
    if environment and (make_local or retire):
        raise UsageError("--environment goes with --add, --replace or --remove.")
    if retire:
        return lambda manifests: changes.retired(retire, manifests)
    if add:
        return lambda manifests: changes.added(add[0], manifests, node, environment, inside)
    if replace:
        return lambda manifests: changes.replaced(
            replace[0], replacement[0], manifests, environment
        )
    if remove:
        return lambda manifests: changes.replaced(remove[0], None, manifests, environment)
    return lambda manifests: changes.made_local(make_local[0], manifests)


@click.command()
@options.option_group(
    "find_change",
    _change_finder,
    click.option("--add", multiple=True, metavar="COLLECTOR", help="Try a new collector."),
    repeating("--node", "node", "NAME", "Add it on this node."),
    repeating("--environment", "environment", "NAME", "Change the collector only here."),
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
    repeating("--retire", "retire", "NODE", "Try the fleet without this node."),
)
@showing_options
@options.audit_policy_options
@input_options
def simulate(find_change: ChangeFinder, showing: Showing, policy: Policy, inputs: Inputs) -> None:
    """Try a changed collector or export, or retiring a node.

    The exit code is 1 if a compile would stop, a finding would begin or grow, or a node would be
    left with none of some exports that it wants.

    \b
    Examples:
      pdbaudit simulate --demo --make-local daemon::conf::b --diff
      pdbaudit simulate --demo --retire hostname2
      pdbaudit simulate --demo --add 'Sshkey <<| |>>' --node 'web*'
      pdbaudit simulate --demo --replace daemon/manifests/conf.pp:4 \\
        --with "Concat::Fragment <<| tag == 'daemon::conf::a' |>>"
    """
    from pdbaudit.changes import simulate as simulation

    change = find_change(inputs.manifests)
    with inputs.source() as source:
        difference = simulation.simulate(source, change, inputs.manifests, policy, showing.diff)
    showing.show_and_exit(difference)
