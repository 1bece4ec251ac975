"""The commands that write a file from the fleet for later use: `snapshot` and `policy init`."""

import os
from contextlib import suppress
from pathlib import Path

import click

from pdbaudit.cli.inputs import Inputs, input_options, source_options
from pdbaudit.cli.options import PATH, STANDARD_OUTPUT, note_named_inputs
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.escaping import for_message, printable
from pdbaudit.common.files import note_read
from pdbaudit.common.wording import count
from pdbaudit.fleet.not_checked import find_incomplete_source, require_complete
from pdbaudit.fleet.selection import Needs
from pdbaudit.output.destination import atomic_file, destination
from pdbaudit.sources.puppetdb.connection.puppet_files import expand

_KEY_SIZE = 32
_STILL_HELD = """\
The secrets that pdbaudit knows by their names or shapes are masked. The file still holds every
other fact, parameter and line of text, and so any secret that it does not know. Keep it private."""


@click.command()
@click.argument("path", metavar="FILE", type=PATH)
@click.option(
    "--mask-secrets", is_flag=True, help="Replace the passwords, keys and tokens that it can tell."
)
@source_options
def snapshot(path: Path, mask_secrets: bool, inputs: Inputs) -> None:
    """Save what audits need, to read later with --from.

    The file holds facts, class parameters and fragment text, so only its owner can read it.

    With --mask-secrets, each secret that pdbaudit knows by its name or its shape becomes a hash,
    under a key that stays in ~/.local/state/pdbaudit. The file still holds all other facts,
    parameters and text: names, addresses, and any secret with an innocent name and no known shape.
    It also shows which secrets are equal.

    \b
    Examples:
      pdbaudit snapshot fleet.snapshot
      pdbaudit snapshot --mask-secrets ci.snapshot
      pdbaudit audit --from fleet.snapshot
    """
    from pdbaudit.audit.loading import read_catalogs
    from pdbaudit.sources.masked import mask_catalogs
    from pdbaudit.sources.snapshot import write_snapshot

    if path == STANDARD_OUTPUT:
        raise UsageError("Name a file: a snapshot is not written to standard output.")
    note_named_inputs(output="path")
    key = _masking_key() if mask_secrets else None
    with atomic_file(path, private=True) as stream, inputs.source() as source:
        catalogs = read_catalogs(source, Needs(everything=True))
        require_complete(find_incomplete_source(catalogs))
        write_snapshot(mask_catalogs(catalogs, key) if key else catalogs, stream)
    saved = (
        f"{count(len(catalogs.nodes), 'node')}, {count(len(catalogs.exports), 'export')} and "
        f"{count(len(catalogs.copies.node), 'copy', 'copies')}"
    )
    click.echo(for_message(f"Saved {saved} to {path}."), err=True)
    if mask_secrets:
        click.echo(_STILL_HELD, err=True)


def _masking_key() -> bytes:
    """Return the user's key for --mask-secrets. The first call makes it."""
    # Not in the cache folder, which CI systems copy about.
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = expand("~/.local/state")
    file = state / "pdbaudit/mask.key"
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Another run may make it first.
        with suppress(CannotAuditError):
            if not file.exists():
                with atomic_file(file, private=True, new=True) as stream:
                    stream.write(os.urandom(_KEY_SIZE))
        key = file.read_bytes()
    except OSError as error:
        raise UsageError(
            f"--mask-secrets cannot keep its key in {file}: {error.strerror}. Set XDG_STATE_HOME "
            "to a folder that you can write."
        ) from None
    if len(key) != _KEY_SIZE:
        raise UsageError(
            f"{file} is not a key of --mask-secrets. Remove it, and a new one is made."
        )
    note_read(file)
    return key


@click.group()
def policy() -> None:
    """Start a policy file.

    \b
    Examples:
      pdbaudit policy init
    """


@policy.command()
@click.argument("path", metavar="[FILE]", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The same as FILE.")
@input_options
def init(path: Path | None, output: Path | None, inputs: Inputs) -> None:
    """Write a commented starting policy from the fleet as it is.

    FILE is policy.toml unless given; - is standard output. An existing file is never replaced,
    and no finding is accepted for you.

    \b
    Examples:
      pdbaudit policy init
      pdbaudit policy init - --demo
    """
    from pdbaudit.output.starter_policy import starter_policy

    path = path or output or Path("policy.toml")
    target = None if path == STANDARD_OUTPUT else path
    if target and (target.exists() or target.is_symlink()):
        raise UsageError(f"{target} exists already, and is never replaced. Name another file.")
    fleet = inputs.fleet(Needs(facts=None))
    require_complete(find_incomplete_source(fleet.catalogs))
    text = starter_policy(fleet)
    with destination(target, new=True) as stream:
        stream.write(text)
    if target:
        click.echo(printable(f"Wrote {target}. Edit it, then pass it with --policy."), err=True)
