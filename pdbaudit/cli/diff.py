"""`pdbaudit diff`."""

from dataclasses import replace
from pathlib import Path

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.changes import Showing, showing_options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import PATH, repeating
from pdbaudit.common.errors import UsageError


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
    showing: Showing,
    policy: Policy,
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
    from pdbaudit.changes.diff import diff as compared
    from pdbaudit.manifests import read_manifests
    from pdbaudit.sources.files import SavedFile

    if new and inputs.sources_named:
        raise UsageError("Give NEW or another source, not both.")
    if old_folders and not inputs.manifests:
        raise UsageError("--old-manifests needs --manifests, the code of NEW.")
    now = replace(inputs, file=new) if new else inputs
    then = (
        SavedFile(old),
        read_manifests(old_folders, "--old-manifests") if old_folders else now.manifests,
    )
    with now.source() as source:
        difference = compared(then, (source, now.manifests), policy, showing.diff)
    showing.show_and_exit(difference)
