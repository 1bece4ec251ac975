"""`pdbaudit status`: the settings in use, and whether they work."""

from collections.abc import Iterator

import click

from pdbaudit.cli.inputs import connection_options
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.escaping import for_message
from pdbaudit.common.wording import count
from pdbaudit.output.terminal import plain_table
from pdbaudit.puppet.pql import render
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, Settings, load_settings


@click.command()
@connection_options
def status(connection: ConnectionOptions) -> None:
    """Show the settings in use, and try them.

    Each setting is listed with the flag, variable or file that it came from. If PuppetDB
    cannot be queried, the message says what to change.

    \b
    Examples:
      pdbaudit status
      pdbaudit status --urls https://puppetdb.example.com:8081 \\
        --cacert ca.pem --cert audit.pem --key audit.key
    """
    from pdbaudit.sources.puppetdb.connection.client import PuppetDB

    settings = load_settings(connection)
    click.echo(plain_table(["setting", "value", "from"], _described(settings)) + "\n")
    with PuppetDB(settings) as puppetdb:
        version = puppetdb.version()
        # A proxy or a token's permissions may allow the version and still refuse queries.
        counts = [row.get("count") for row in puppetdb.rows(render("fleet-catalog-count"))]
    if len(counts) != 1 or not isinstance(catalogs := counts[0], int):
        raise CannotAuditError(f"{puppetdb.url} does not count as PuppetDB does. Check --urls.")
    held = count(catalogs, "active catalog")
    click.echo(for_message(f"PuppetDB {version} answers at {puppetdb.url}, and holds {held}."))
    if not catalogs:
        raise CannotAuditError(
            "There is nothing to audit. On the Puppet server, set storeconfigs = true and "
            "storeconfigs_backend = puppetdb, then let the agents run."
        )


def _described(settings: Settings) -> Iterator[tuple[str, str, str]]:
    for endpoint in settings.endpoints:
        yield "urls", endpoint.url, settings.origin("urls")
    if settings.config:
        yield "config", str(settings.config), settings.origin("config")
    for name in ("cacert", "cert", "key", "token"):
        if path := getattr(settings, name):
            unused = "" if settings.uses_tls else " (not used over http)"
            yield name, for_message(f"{path}{unused}"), settings.origin(name)
        elif settings.uses_tls:
            yield name, "this system's CAs" if name == "cacert" else "none", settings.origin(name)
    yield "timeout", f"{settings.timeout:g} s", settings.origin("timeout")
    if settings.legacy_certs:
        yield "legacy-certs", "on", settings.origin("legacy_certs")
