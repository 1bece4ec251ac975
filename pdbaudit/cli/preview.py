"""`pdbaudit preview`, and the options of whatever runs Puppet's compiler."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.changes import Showing, showing_options
from pdbaudit.cli.inputs import Inputs, source_options
from pdbaudit.cli.options import PATH, repeating
from pdbaudit.common.errors import UsageError
from pdbaudit.output.terminal import Progress

if TYPE_CHECKING:
    from pdbaudit.changes.preview.preview import Compiling
    from pdbaudit.sources.compiler.worker import PuppetSetup


@dataclass(frozen=True)
class CompilerOptions:
    environments: tuple[str, ...]
    ruby: Path | None
    enc: Path | None
    settings: tuple[str, ...]
    jobs: int | None
    compile_timeout: float
    no_sandbox: bool
    allow_network: bool
    readable: tuple[Path, ...]

    @property
    def are_given(self) -> bool:
        puppet = self.environments, self.ruby, self.enc, self.settings, self.jobs
        return any(puppet) or any((self.no_sandbox, self.allow_network, self.readable))

    def setup(self) -> "PuppetSetup":
        """Raises UsageError if Puppet or the sandbox is not to be had."""
        from pdbaudit.sources.compiler.ruby import find_ruby
        from pdbaudit.sources.compiler.sandbox import open_sandbox
        from pdbaudit.sources.compiler.settings import read_settings
        from pdbaudit.sources.compiler.worker import PuppetSetup

        if self.enc and not (self.enc.is_file() and os.access(self.enc, os.X_OK)):
            raise UsageError(f"--enc {self.enc} is not a program.")
        settings, ruby = read_settings(self.settings), find_ruby(self.ruby)
        sandbox = None if self.no_sandbox else open_sandbox(ruby, self.readable, self.allow_network)
        return PuppetSetup(ruby, self.enc, settings, self.compile_timeout, sandbox)

    @contextmanager
    def compiling(self, setup: "PuppetSetup") -> Iterator["Compiling"]:
        """With progress shown on a terminal for as long as it is in use."""
        from pdbaudit.changes.preview.preview import Compiling

        with Progress(sys.stderr, "Compiling") as progress:
            yield Compiling(setup, self.jobs or os.cpu_count() or 1, progress.show_share)


compiler_options = options.option_group(
    "compiler",
    CompilerOptions,
    repeating("--as", "environments", "ENVIRONMENT", "The environment that a checkout is."),
    click.option("--ruby", type=PATH, metavar="FILE", help="A Ruby that has Puppet."),
    click.option("--enc", type=PATH, metavar="FILE", help="Your external node classifier."),
    repeating("--setting", "settings", "NAME=VALUE", "A Puppet setting, such as strict=warning."),
    click.option(
        "--jobs",
        type=click.IntRange(1, 256),
        metavar="N",
        help="How many nodes to compile at once.  [default: one for each core]",
    ),
    click.option(
        "--compile-timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=300,
        show_default=True,
        metavar="SECONDS",
        help="The time allowed for one compile.",
    ),
    repeating("--allow-read", "readable", "PATH", "Let the compiled code read this too.", PATH),
    click.option("--allow-network", is_flag=True, help="Let the compiled code use the network."),
    click.option("--no-sandbox", is_flag=True, help="Let the compiled code do all that you can."),
)


@click.command()
@click.option(
    "--manifests", "deployed", type=PATH, required=True, metavar="DIR", help="The deployed code."
)
@click.option("--proposed", type=PATH, required=True, metavar="DIR", help="The changed code.")
@repeating("--node", "nodes", "NAME", "Compile only this node.")
@click.option("--sample", is_flag=True, help="Compile only one node for each set of classes.")
@compiler_options
@showing_options
@options.audit_policy_options
@source_options
def preview(
    deployed: Path,
    proposed: Path,
    nodes: tuple[str, ...],
    sample: bool,
    compiler: CompilerOptions,
    showing: Showing,
    policy: Policy,
    inputs: Inputs,
) -> None:
    """Compile a change, and show what it would do to the fleet.

    It runs the Ruby in the proposed code, in a sandbox that has no network and none of your
    other files. It never writes to PuppetDB.

    The exit code is 1 if a compile would stop, or a finding would begin or grow.

    \b
    Examples:
      pdbaudit preview --manifests /etc/puppetlabs/code --proposed /tmp/code
      pdbaudit preview --manifests main --proposed branch --as production \\
        --from fleet.snapshot --fail-on loss
    """
    from pdbaudit.changes.preview import preview as previewing

    proposal = previewing.Proposal(deployed, proposed, compiler.environments, nodes, sample)
    setup = compiler.setup()
    with inputs.source() as source:
        stored = previewing.read_for_preview(source, proposal)
    with compiler.compiling(setup) as compiling:
        difference = previewing.preview(stored, proposal, compiling, policy, showing.diff)
    showing.show_and_exit(difference)
