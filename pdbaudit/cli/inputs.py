"""The options that say where the catalogs and the manifests come from."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.cli.options import PATH, option_group, repeating
from pdbaudit.common.bundled import SAMPLE_DATA
from pdbaudit.common.errors import UsageError
from pdbaudit.fleet.needs import Needs, Source
from pdbaudit.output.terminal import Progress
from pdbaudit.sources.puppetdb.connection.settings import DEFAULT_TIMEOUT, ConnectionOptions

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet
    from pdbaudit.manifests import Manifests


@dataclass(frozen=True)
class Inputs:
    connection: ConnectionOptions
    file: Path | None
    demo: bool
    folders: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.sources_named > 1:
            raise UsageError("Choose one source: --demo, --from FILE, or a server's settings.")

    @property
    def sources_named(self) -> int:
        return self.demo + (self.file is not None) + self.connection.given

    @contextmanager
    def source(self) -> Iterator[Source]:
        """The source, with progress shown on a terminal for as long as it is in use."""
        if self.demo or self.file:
            from pdbaudit.sources.files import SavedFile, demo_site

            saved = SavedFile(self.file) if self.file else demo_site()
            with Progress(sys.stderr, f"Reading {saved.label or saved.path}"):
                yield saved
        else:
            from pdbaudit.sources.puppetdb.server import Server

            with Progress(sys.stderr, "Asking PuppetDB", quiet=self.connection.debug) as progress:
                yield Server(self.connection, progress.advance)

    @property
    def code_folders(self) -> tuple[Path, ...]:
        return self.folders or ((SAMPLE_DATA / "site",) if self.demo else ())

    @cached_property
    def manifests(self) -> "Manifests | None":
        if not self.code_folders:
            return None
        from pdbaudit.manifests import read_manifests

        return read_manifests(self.code_folders)

    def fleet(self, needs: Needs) -> "Fleet":
        from pdbaudit.audit.loading import load_fleet

        with self.source() as source:
            return load_fleet(source, needs, self.manifests)

    @contextmanager
    def listing(self, needs: Needs) -> Iterator["Fleet"]:
        """What a cut-off source holds is listed, and then the command fails."""
        from pdbaudit.audit.coverage import find_incomplete_source
        from pdbaudit.fleet.not_checked import require_complete

        fleet = self.fleet(needs)
        yield fleet
        require_complete(find_incomplete_source(fleet.catalogs))


# The settings check these files, so that every source of a path gives the same error.
_FILE: dict[str, Any] = {"type": click.Path(readable=False), "metavar": "FILE"}
# Named as `puppet query` names them.
connection_options = option_group(
    "connection",
    ConnectionOptions,
    click.option("-u", "--urls", metavar="URL,...", help="PuppetDB's URLs, tried in order."),
    click.option("--cacert", **_FILE, help="The certificate of the Puppet CA."),
    click.option("--cert", **_FILE, help="The client certificate."),
    click.option("--key", **_FILE, help="The client certificate's private key."),
    click.option("--token", **_FILE, help="A file that holds a Puppet Enterprise token."),
    click.option("-c", "--config", **_FILE, help="A JSON puppetdb.conf to use instead of yours."),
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
