"""The options that say where the input comes from: catalogs, manifests and Puppet's compiler."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.cli.options import PATH, option_group, repeating, warn
from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import SAMPLE_DATA
from pdbaudit.common.masking import masker
from pdbaudit.common.wording import some
from pdbaudit.fleet.not_checked import NotChecked, find_incomplete_source, require_complete
from pdbaudit.fleet.selection import Needs, Source, is_named
from pdbaudit.output.terminal import Progress
from pdbaudit.sources.puppetdb.connection.settings import DEFAULT_TIMEOUT, ConnectionOptions

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet
    from pdbaudit.manifests import Manifests
    from pdbaudit.sources.compiler.pool import Compilers
    from pdbaudit.sources.compiler.worker import PuppetSetup


@dataclass(frozen=True)
class Inputs:
    """The source of the catalogs, and the folders of manifests, that the command line names."""

    connection: ConnectionOptions
    file: Path | None  # --from
    demo: bool
    folders: tuple[Path, ...] = ()  # --manifests
    compile: bool = False
    compiler: "CompilerOptions | None" = None

    def __post_init__(self) -> None:
        if self.sources_named > 1:
            raise UsageError("Choose one source: --demo, --from FILE, or a server's settings.")
        if self.compile and not self.code_folders:
            raise UsageError("--compile needs the code to compile: --manifests DIR.")
        if self.compiler and self.compiler.are_given and not self.compile:
            raise UsageError("The options of the compiler, such as --as, go with --compile.")

    @property
    def sources_named(self) -> int:
        """Return how many sources the flags name. With none, the configured PuppetDB is used."""
        return [self.demo, self.file is not None, self.connection.given].count(True)

    @contextmanager
    def source(self) -> Iterator[Source]:
        """Yield the source, and show progress on a terminal for as long as it is in use."""
        if not (self.compile and self.compiler and self.manifests):
            with self._stored() as stored:
                yield stored
            return
        from pdbaudit.fixes.verify import patched_copy
        from pdbaudit.sources.compiler.source import CompilingSource

        folders, names = self.code_folders, self.compiler.as_environments
        setup = self.compiler.setup()
        with ExitStack() as stack:
            folder = folders[0]
            if len(folders) > 1:
                folder = stack.enter_context(patched_copy(folders, names, self.manifests, {}))
            stored = stack.enter_context(self._stored(quiet=True))
            compilers = stack.enter_context(self.compiler.compiling(setup))
            with compilers:
                yield CompilingSource(stored, folder, names, compilers)

    @contextmanager
    def _stored(self, quiet: bool = False) -> Iterator[Source]:
        if self.demo or self.file:
            from pdbaudit.sources.files import SavedFile, demo_site

            saved = SavedFile(self.file) if self.file else demo_site()
            with Progress(sys.stderr, f"Reading {saved.label or saved.path}", quiet=quiet):
                yield saved
        else:
            from pdbaudit.sources.puppetdb.server import Server

            quiet = quiet or self.connection.debug
            with Progress(sys.stderr, "Asking PuppetDB", quiet=quiet) as progress:
                yield Server(self.connection, progress.advance)

    @property
    def code_folders(self) -> tuple[Path, ...]:
        if self.demo and not self.folders:
            return (SAMPLE_DATA / "site",)
        return self.folders

    @cached_property
    def manifests(self) -> "Manifests | None":
        if not self.code_folders:
            return None
        from pdbaudit.manifests import read_manifests

        return read_manifests(self.code_folders)

    def fleet(self, needs: Needs) -> "Fleet":
        """Read the source, and return its fleet."""
        from pdbaudit.audit.loading import load_fleet

        with self.source() as source:
            return load_fleet(source, needs, self.manifests)

    @contextmanager
    def listing(self, needs: Needs) -> Iterator["Fleet"]:
        """Yield the fleet to be listed. If the source was cut off, fail after the listing."""
        fleet = self.fleet(needs)
        yield fleet
        require_complete(
            report_uncompiled(fleet, needs.selection.receivers)
            + find_incomplete_source(fleet.catalogs)
        )


def report_uncompiled(fleet: "Fleet", receivers: tuple[str, ...] = ()) -> list[NotChecked]:
    """Warn of the nodes that --compile left out.

    Return nothing if some receiver compiled, and else the items that forbid exit code 0.
    """
    from pdbaudit.fleet.not_checked import find_uncompiled

    items = list(find_uncompiled(fleet.catalogs.recordings, fleet.catalogs.recordings))
    warn(*(f"Not checked on {some(item.nodes)}: {item.reason}." for item in items if item.nodes))
    listed = [node for node in fleet.collectors.compiled if is_named(node, receivers or ["*"])]
    return [] if listed else [item for item in items if item.forbids_exit_0]


# click does not check these files: the code that opens them does, wherever their paths come from.
FILE: dict[str, Any] = {"type": click.Path(readable=False), "metavar": "FILE"}
# The flags have the same names as those of `puppet query`.
connection_options = option_group(
    "connection",
    ConnectionOptions,
    click.option("-u", "--urls", metavar="URL,...", help="PuppetDB's URLs, tried in order."),
    click.option("--cacert", **FILE, help="The certificate of the Puppet CA."),
    click.option("--cert", **FILE, help="The client certificate."),
    click.option("--key", **FILE, help="The client certificate's private key."),
    click.option("--token", **FILE, help="A file that holds a Puppet Enterprise token."),
    click.option("-c", "--config", **FILE, help="A JSON puppetdb.conf to use instead of yours."),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"The time allowed for all queries together.  [default: {DEFAULT_TIMEOUT}]",
    ),
    click.option(
        "--legacy-certs", is_flag=True, help="Accept a server certificate in an older format."
    ),
    click.option("--debug", is_flag=True, help="Log each query, its time and its row count."),
)
_SOURCE_OPTIONS = (
    click.option(
        "--from",
        "file",
        type=PATH,
        metavar="FILE",
        help="Read a snapshot or a PuppetDB export archive instead of a server.",
    ),
    click.option("--demo", is_flag=True, help="Use the demo site that ships with pdbaudit."),
    connection_options,
)
_MANIFESTS = repeating(
    "--manifests",
    "folders",
    "DIR",
    "A code directory, control repository, module path or module.",
    PATH,
)
source_options = option_group("inputs", Inputs, *_SOURCE_OPTIONS)
input_options = option_group("inputs", Inputs, _MANIFESTS, *_SOURCE_OPTIONS)


@dataclass(frozen=True)
class CompilerOptions:
    """The options with which --compile, `preview` and `fix --verify` run Puppet's compiler."""

    as_environments: tuple[str, ...]
    ruby: Path | None
    enc: Path | None
    settings: tuple[str, ...]
    jobs: int | None
    compile_timeout: float
    no_sandbox: bool
    allow_network: bool
    readable: tuple[Path, ...]  # --allow-read

    @property
    def are_given(self) -> bool:
        """Return whether the command line has any of these options."""
        puppet = self.as_environments, self.ruby, self.enc, self.settings, self.jobs
        return any(puppet) or any((self.no_sandbox, self.allow_network, self.readable))

    def setup(self, uses_cache: bool = True) -> "PuppetSetup":
        """Find Puppet and open the sandbox. Raise UsageError if either is not available."""
        from pdbaudit.sources.compiler.sandbox import find_ruby, open_sandbox
        from pdbaudit.sources.compiler.settings import read_settings
        from pdbaudit.sources.compiler.store import Store
        from pdbaudit.sources.compiler.worker import PuppetSetup

        if self.enc and not (self.enc.is_file() and os.access(self.enc, os.X_OK)):
            raise UsageError(f"--enc {self.enc} is not a program.")
        store = Store() if uses_cache else None
        settings, ruby = read_settings(self.settings), find_ruby(self.ruby, store)
        sandbox = None if self.no_sandbox else open_sandbox(ruby, self.readable, self.allow_network)
        shows_values = masker().shows_secrets
        return PuppetSetup(
            ruby, self.enc, settings, self.compile_timeout, sandbox, store, shows_values
        )

    @contextmanager
    def compiling(self, setup: "PuppetSetup") -> Iterator["Compilers"]:
        """Yield what `preview` needs to compile, and show progress on a terminal meanwhile."""
        from pdbaudit.sources.compiler.pool import Compilers

        with Progress(sys.stderr, "Compiling") as progress:
            yield Compilers(setup, self.jobs or os.cpu_count() or 1, progress.show_share)


# For a command to get `compiler` as an argument, this must stand below its `input_options`.
# Above them, `compiler` would be passed on to `Inputs`, which has a field of that name.
compiler_options = option_group(
    "compiler",
    CompilerOptions,
    repeating("--as", "as_environments", "ENVIRONMENT", "The environment that a checkout is."),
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
        metavar="SECONDS",
        help="The time allowed for one compile.",
    ),
    repeating("--allow-read", "readable", "PATH", "Let the compiled code read this too.", PATH),
    click.option("--allow-network", is_flag=True, help="Let the compiled code use the network."),
    click.option("--no-sandbox", is_flag=True, help="Let the compiled code do all that you can."),
)
_COMPILE = click.option(
    "--compile",
    is_flag=True,
    help="Compile each node with Puppet, to see every collector and query that it really runs.",
)
compiling_input_options = option_group(
    "inputs", Inputs, _MANIFESTS, *_SOURCE_OPTIONS, _COMPILE, compiler_options
)
