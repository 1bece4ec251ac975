"""The `fix` command: find the leaks, print their proven fixes as a patch, and maybe verify it."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import CompilerOptions, Inputs, compiler_options, input_options
from pdbaudit.cli.options import exit_with, warn
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.fleet.not_checked import require_complete
from pdbaudit.fleet.selection import Selection
from pdbaudit.output.destination import atomic_file

if TYPE_CHECKING:
    from pdbaudit.checks.policy import Policy
    from pdbaudit.fixes.proof import Fix
    from pdbaudit.sources.compiler.worker import PuppetSetup

_MOST_OBJECTIONS = 10


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--step",
    type=click.IntRange(1, 3),
    metavar="1|3",
    default=1,
    help="Of a fix in two deploys: 1 tags the exports, and 3 narrows the collectors.",
)
@click.option("--verify", is_flag=True, help="Compile the patched code with Puppet first.")
@options.selection_options
@options.intent_options
@options.show_values_option
@options.file_option
@input_options
@compiler_options
def fix(
    ids: tuple[str, ...],
    step: int,
    verify: bool,
    compiler: CompilerOptions,
    selection: Selection,
    policy: "Policy",
    show_values: bool,
    output: Path | None,
    inputs: Inputs,
) -> None:
    """Print the proven fixes of the leaks as a patch. It changes no manifest.

    With no ID, every leak that is an error or a warning is tried, but no module that a Puppetfile
    installs is edited. A fix that takes two deploys gives only the first, unless --step 3 asks
    for the second. The exit code is 1 if there are leaks and no patch.

    --verify runs the Ruby in your code, as `preview` does, and takes its options.

    \b
    Examples:
      pdbaudit fix --demo
      pdbaudit fix --manifests /etc/puppetlabs/code --verify -o leaks.patch
      pdbaudit fix 3f2a9c0d41b7 --manifests . --step 3 | patch -p1
    """
    from pdbaudit.audit.coverage import find_unreadable_code
    from pdbaudit.audit.run import run_audit
    from pdbaudit.checks import LEAK_CHECKS
    from pdbaudit.fixes import patch as patching
    from pdbaudit.output import fix_notes

    if step == 2:
        raise UsageError("Step 2 is to wait for the exporters, and has no patch. Give 1 or 3.")
    if inputs.manifests is None:
        raise UsageError("fix needs --manifests, the code that the patch is for.")
    if compiler.are_given and not verify:
        raise UsageError("The options of the compiler, such as --as, are for --verify. Add it.")
    destination = options.chosen_output("patch", output).path
    setup = compiler.setup() if verify else None
    with inputs.source() as source:
        audit = run_audit(source, LEAK_CHECKS, selection, policy, inputs.manifests)
        require_complete([*audit.not_checked, *find_unreadable_code(audit.fleet)])
        choice = patching.choose_fixes(audit, source, ids)

    warn(*audit.notices, *fix_notes.describe_left_out(choice))
    if not choice.findings:
        warn("No patch: no leak was found that is an error or a warning.")
        return
    if not choice.fixes:
        _refuse(f"no fix is offered for the {count(len(choice.findings), 'leak')} above.")
    old, new = patching.files_before_and_after(choice.fixes, step)
    base = patching.base_folder(inputs.code_folders, old)
    patch = patching.unified_diff(base, old, new)
    if not patch:
        _refuse("the code has step 1 already. Go on to --step 3 once the exporters have run.")
    if setup:
        _verify(choice.fixes, step, inputs, policy, compiler, setup)
    _write_patch(patch, destination)
    warn(*fix_notes.describe_patch(choice, step, base, destination))
    if any(patching.lines_of_context(old[path], new[path]) == 0 for path in new):
        warn("A secret is beside an edit, so that has no context. git apply needs --unidiff-zero.")


def _verify(
    fixes: "list[Fix]",
    step: int,
    inputs: Inputs,
    policy: "Policy",
    compiler: CompilerOptions,
    setup: "PuppetSetup",
) -> None:
    """Preview each step with Puppet, and exit unless it ends the leaks and does no harm."""
    from pdbaudit.changes.preview.preview import Proposal, preview, read_for_preview
    from pdbaudit.changes.preview.resources import Detail
    from pdbaudit.fixes.patch import edited_files
    from pdbaudit.fixes.verify import find_objections, patched_copy, steps_to_verify

    assert inputs.manifests
    folders, names = inputs.code_folders, compiler.as_environments
    copy_with = partial(patched_copy, folders, names, inputs.manifests)
    with inputs.source() as source:
        # What is read does not depend on the patch, so the deployed code stands for both sides.
        stored = read_for_preview(source, Proposal(folders[0], folders[0], names))
    steps = steps_to_verify(fixes, step)
    for deploy in steps:
        # The compiler takes one folder, so several are first copied into one, with no edits.
        unpatched = copy_with({}) if len(folders) > 1 else nullcontext(folders[0])
        with (
            unpatched as deployed,
            copy_with(edited_files(fixes, deploy)) as patched,
            compiler.compiling(setup) as compilers,
        ):
            proposal = Proposal(deployed, patched, names)
            difference = preview(stored, proposal, compilers, policy, Detail())
        when = f" after step {deploy}" if len(steps) > 1 else ""
        warn(*(f"{name} is not checked: {why}" for name, why in difference.unchecked_nodes.items()))
        if harms := find_objections(difference, fixes, deploy):
            warn(*(f"The patch would {harm}." for harm in harms[:_MOST_OBJECTIONS]))
            _refuse(f"Puppet does not bear it out{when}. Name ids to try fewer fixes.")
        require_complete(difference.not_checked)
        warn(f"Verified{when}. {difference.description}", *difference.caveats)


def _refuse(reason: str) -> NoReturn:
    """Say why there is no patch, and exit with code 1."""
    warn(f"No patch: {reason}")
    exit_with(1)


def _write_patch(patch: bytes, path: Path | None) -> None:
    if path:
        with atomic_file(path) as stream:
            stream.write(patch)
    elif sys.stdout.isatty():
        # A manifest may hold escape sequences, which a terminal would obey.
        for line in patch.splitlines():
            click.echo(printable(line.decode(errors="replace"), keep="\t"))
    else:
        click.echo(patch, nl=False)
