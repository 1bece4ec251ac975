"""The commands that show how two fleets differ.

`simulate` predicts the effect of one edit, `diff` compares two stored states of the fleet, and
`preview` compiles changed code with Puppet. Each makes a FleetDifference, and shows it alike.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import (
    CompilerOptions,
    Inputs,
    compiler_options,
    compiling_input_options,
    input_options,
    source_options,
)
from pdbaudit.cli.options import PATH, Output, exit_with, remark, repeating
from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import note_code_folder, refuse_to_replace_code
from pdbaudit.fleet.not_checked import exit_code
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.changes.difference import FleetDifference
    from pdbaudit.changes.edits import Change
    from pdbaudit.changes.preview.edited_lines import Hunk
    from pdbaudit.checks.policy import Policy
    from pdbaudit.manifests import Manifests

_FORMATS = ("table", "csv", "json", "markdown", "sarif")


@dataclass(frozen=True)
class DifferenceOptions:
    """The options that say how a difference is shown, and when it is a failure."""

    outputs: Sequence[Output]  # the first is --format with --output; the others are --also
    fail_on: str
    diff: bool
    show_values: bool

    def require_writable(self, *code_folders: Path) -> None:
        """Raise UsageError for a file that cannot or must not be written, before the long work."""
        for folder in code_folders:
            note_code_folder(folder)
        for path in filter(None, (output.path for output in self.outputs)):
            refuse_to_replace_code(path)
        for path in filter(None, (output.path for output in self.outputs[1:])):
            if path.is_dir():
                raise UsageError(f"--also cannot write {path}: it is a folder.")
            # A file is first written under another name, so its folder must be writable.
            is_device = path.exists() and not path.is_file()
            folder = Path(os.path.realpath(path)).parent
            if not (is_device or (folder.is_dir() and os.access(folder, os.W_OK))):
                raise UsageError(f"--also cannot write {path}: {folder} is no writable folder.")


def _choose_showing(
    output: Output, also: tuple[str, ...], fail_on: str, diff: bool, show_values: bool
) -> DifferenceOptions:
    outputs = [output]
    for value in also:
        name, _, file = value.partition("=")
        if name.lower() not in _FORMATS or not file:
            raise UsageError(
                f"--also takes FORMAT=FILE, and not '{value}'. The formats are "
                f"{', '.join(_FORMATS)}."
            )
        # Of the shells, only bash expands the ~ in `--also sarif=~/out`.
        extra = options.chosen_output(name.lower(), Path(os.path.expanduser(file)))  # noqa: PTH111
        outputs.append(extra)
        if len({os.path.realpath(each.path or "/dev/stdout") for each in outputs}) < len(outputs):
            raise UsageError(f"--also {value} would write where another format is written.")
    if diff and all(each.format in ("csv", "sarif") for each in outputs):
        name = output.format.upper()
        raise UsageError(f"{name} has no place for --diff. Use --format table or json.")
    return DifferenceOptions(outputs, fail_on, diff, show_values)


showing_options = options.option_group(
    "showing",
    _choose_showing,
    click.option("--diff", is_flag=True, help="Show how the text of files changes."),
    options.show_values_option,
    options.formats_option(*_FORMATS),
    repeating("--also", "also", "FORMAT=FILE", "Write this format too, to this file."),
    options.fail_on_change_option,
)


def _show_and_exit(
    difference: "FleetDifference",
    showing: DifferenceOptions,
    hunks: Sequence["Hunk"] = (),
    code_folder: Path = Path(),
) -> None:
    """Write each output, and exit.

    Only SARIF uses `hunks` (the edited lines) and `code_folder` (its path in the repository).
    """
    from pdbaudit.output import differences, markdown, sarif
    from pdbaudit.output.difference_text import DifferenceText

    text = DifferenceText(difference, showing.show_values)
    # Standard output comes last, since a pipe that closes early ends the command.
    for output in sorted(showing.outputs, key=lambda output: output.path is None):
        with output.open() as stream:
            if output.format == "markdown":
                markdown.write_difference(stream, text)
            elif output.format == "sarif":
                sarif.write_difference(stream, text, hunks, code_folder)
            else:
                differences.write_difference(stream, text, output.format)
    if all(output.hides_remarks for output in showing.outputs):
        remark(differences.format_difference_remarks(Terminal(sys.stderr), text), text.summary())
    exit_with(exit_code(difference.fails(showing.fail_on), difference.not_checked))


@dataclass(frozen=True)
class EditOptions:
    """The options of `simulate` that describe the edit to try."""

    add: tuple[str, ...]
    node: tuple[str, ...]
    environment: tuple[str, ...]
    inside: str | None
    replace: tuple[str, ...]
    replacement: tuple[str, ...]
    remove: tuple[str, ...]
    make_local: tuple[str, ...]
    retire: tuple[str, ...]

    def __post_init__(self) -> None:
        # Several --retire are one change.
        changes = [*self.add, *self.replace, *self.remove, *self.make_local, *self.retire[:1]]
        if len(changes) != 1:
            raise UsageError(
                "Name one change: --add, --replace, --remove, --make-local or --retire."
            )
        if len(self.replace) != len(self.replacement):
            raise UsageError("--replace FILE:LINE and --with COLLECTOR go together.")
        if not self.add and (self.node or self.inside):
            raise UsageError("--node and --class say where --add puts a collector.")
        if self.environment and (self.make_local or self.retire):
            raise UsageError("--environment goes with --add, --replace or --remove.")

    def to_change(self, manifests: "Manifests | None") -> "Change":
        from pdbaudit.changes import edits

        if self.retire:
            return edits.Retirement(self.retire)
        if self.add:
            return edits.added(self.add[0], manifests, self.node, self.environment, self.inside)
        if self.replace:
            return edits.replaced(self.replace[0], self.replacement[0], manifests, self.environment)
        if self.remove:
            return edits.replaced(self.remove[0], None, manifests, self.environment)
        return edits.MadeLocal(self.make_local[0].strip())


# These take one value, but are lists so that a second is refused rather than ignored.
_once = partial(click.option, multiple=True)


@click.command()
@options.option_group(
    "edit",
    EditOptions,
    _once("--add", metavar="COLLECTOR", help="Try a new collector."),
    repeating("--node", "node", "NAME", "Add it on this node."),
    repeating("--environment", "environment", "NAME", "Change the collector only here."),
    click.option("--class", "inside", metavar="CLASS", help="Add it to this class."),
    _once("--replace", metavar="FILE:LINE", help="Try replacing the collector here."),
    _once("--with", "replacement", metavar="COLLECTOR", help="Its replacement."),
    _once("--remove", metavar="FILE:LINE", help="Try removing the collector here."),
    _once(
        "--make-local",
        metavar="PLACE",
        help="Try removing the @@ at FILE:LINE, or each one in a class or define.",
    ),
    repeating("--retire", "retire", "NODE", "Try the fleet without this node."),
)
@showing_options
@options.audit_policy_options
@compiling_input_options
def simulate(
    edit: EditOptions, showing: DifferenceOptions, policy: "Policy", inputs: Inputs
) -> None:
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

    if inputs.compile and not edit.retire:
        raise UsageError("--compile goes with --retire. To compile edited code, use `preview`.")
    showing.require_writable(*inputs.code_folders)
    change = edit.to_change(inputs.manifests)
    with inputs.source() as source:
        difference = simulation.simulate(source, change, inputs.manifests, policy, showing.diff)
    _show_and_exit(difference, showing)


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH, required=False)
@showing_options
@options.audit_policy_options
@repeating("--old-manifests", "old_folders", "DIR", "OLD's code, if it is not --manifests.", PATH)
@input_options
def diff(
    old: Path,
    new: Path | None,
    old_folders: tuple[Path, ...],
    showing: DifferenceOptions,
    policy: "Policy",
    inputs: Inputs,
) -> None:
    """Show what changed between two states of the fleet.

    OLD and NEW are snapshots or export archives. With no NEW, it is the fleet as it is now. The
    exit code is 1 if a finding begins or grows, or a node is left with none of some exports that
    it wants.

    \b
    Examples:
      pdbaudit diff monday.snapshot
      pdbaudit diff monday.snapshot tuesday.snapshot --diff
      pdbaudit diff monday.snapshot --fail-on loss --format csv
    """
    from pdbaudit.changes.difference import diff as compare_states
    from pdbaudit.manifests import read_manifests
    from pdbaudit.sources.files import SavedFile

    if new and inputs.sources_named:
        raise UsageError("Give NEW or another source, not both.")
    if old_folders and not inputs.manifests:
        raise UsageError("--old-manifests needs --manifests, the code of NEW.")
    showing.require_writable(*inputs.code_folders, *old_folders)
    if new:
        inputs = replace(inputs, file=new)
    old_manifests = read_manifests(old_folders, "--old-manifests") if old_folders else None
    before = SavedFile(old), old_manifests or inputs.manifests
    with inputs.source() as source:
        difference = compare_states(before, (source, inputs.manifests), policy, showing.diff)
    _show_and_exit(difference, showing)


@click.command()
@click.option("--base", metavar="REF", help="Preview this git checkout's changes since REF.")
@click.option("--manifests", "deployed", type=PATH, metavar="DIR", help="The deployed code.")
@click.option("--proposed", type=PATH, metavar="DIR", help="The changed code.")
@repeating("--node", "nodes", "NAME", "Compile only this node.")
@click.option("--sample", is_flag=True, help="Compile only one node for each set of classes.")
@click.option("--all", "all_nodes", is_flag=True, help="Compile every node, and use no cache.")
@click.option("--resources", is_flag=True, help="List every resource that differs.")
@showing_options
@options.audit_policy_options
@source_options
@compiler_options
def preview(
    base: str | None,
    deployed: Path | None,
    proposed: Path | None,
    nodes: tuple[str, ...],
    sample: bool,
    all_nodes: bool,
    resources: bool,
    compiler: CompilerOptions,
    showing: DifferenceOptions,
    policy: "Policy",
    inputs: Inputs,
) -> None:
    """Compile a change, and show what it would do to the fleet.

    With --base, the change is all that differs from the merge base, committed or not, in the
    checkout around the current folder or around --proposed. Ignored files and installed modules
    serve both sides. If the Puppetfile differs, install its modules first: r10k then installs the
    old ones apart.

    It lists the flows that change, and the resources of nodes whose query gets another answer.
    --resources lists all that differ, --diff shows changed text, and --show-values the values.
    No secrets are needed: dummy values, and eyaml without its key, are no change.

    It compiles only the nodes that the change can touch. What each node's compile used is kept
    in $XDG_CACHE_HOME/pdbaudit, or else in ~/.cache/pdbaudit.

    It runs the Ruby in the proposed code, in a sandbox that has no network and none of your
    other files. It never writes to PuppetDB.

    The exit code is 1 if a compile would stop, a finding would begin or grow, or a node would be
    left with none of some exports that it wants.

    \b
    Examples:
      pdbaudit preview --base origin/production --as production
      pdbaudit preview --manifests /etc/puppetlabs/code --proposed /tmp/code
      pdbaudit preview --manifests main --proposed branch --as production \\
        --from fleet.snapshot --fail-on loss --also markdown=comment.md
    """
    from pdbaudit.changes.preview import preview as previewing
    from pdbaudit.changes.preview.edited_lines import find_hunks
    from pdbaudit.changes.preview.resources import Detail
    from pdbaudit.sources.checkout import deployed_code, find_checkout
    from pdbaudit.sources.compiler.code import environments_in

    if base is not None and deployed:
        raise UsageError("Give --base or --manifests, not both: each names the deployed code.")
    with ExitStack() as cleanup:
        if base is not None:
            checkout = find_checkout(base, proposed)
            environments_in(checkout.code, "The checkout", compiler.as_environments)
            showing.require_writable(checkout.code)
            old = cleanup.enter_context(deployed_code(checkout))
            deployed, proposed, notices = old.code, checkout.code, old.notices
            old_top, top = old.top, checkout.top
        elif deployed and proposed:
            showing.require_writable(deployed, proposed)
            old_top, top, notices = deployed, proposed, []
        else:
            raise UsageError("Give --base REF in a git checkout, or --manifests and --proposed.")

        names = compiler.as_environments
        proposal = previewing.Proposal(deployed, proposed, names, nodes, sample, all_nodes)
        setup = compiler.setup(uses_cache=not all_nodes)
        with inputs.source() as source:
            stored = previewing.read_for_preview(source, proposal)
        detail = Detail(resources, showing.show_values, showing.diff)
        with compiler.compiling(setup) as compilers:
            difference = previewing.preview(stored, proposal, compilers, policy, detail)
        if base is not None and difference.description == previewing.SAME_CODE:
            notices = [*notices, "Files that git ignores are not compared."]
        difference = replace(difference, caveats=[*notices, *difference.caveats])
        has_sarif = any(output.format == "sarif" for output in showing.outputs)
        hunks = list(find_hunks(old_top, top)) if has_sarif else []
        _show_and_exit(difference, showing, hunks, proposed.relative_to(top))
