"""The commands that talk to PuppetDB without auditing it: `query` and `status`."""

import re
import sys
from collections.abc import Iterator
from functools import partial

import click

from pdbaudit.cli.inputs import FILE, connection_options
from pdbaudit.cli.options import Output, output_options, remark
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.escaping import for_message
from pdbaudit.common.files import read_standard_input, read_text
from pdbaudit.common.masking import show_secrets
from pdbaudit.common.wording import count
from pdbaudit.output.terminal import plain_table
from pdbaudit.puppet.pql import render
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, Settings, load_settings
from pdbaudit.sources.puppetdb.named_queries import fill, named_queries, named_query


def _complete_query_name(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [name for name in named_queries() if name.startswith(start)]


@click.command()
@click.argument("text", metavar="[QUERY]", required=False, shell_complete=_complete_query_name)
@click.option("-f", "--file", **FILE, help="Read the query from a file.")
@click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="The value of $NAME in the query, quoted for you. May repeat.",
)
@click.option("--list", "list_named", is_flag=True, help="Describe the named queries.")
@output_options("jsonl")
@click.option("--flatten", is_flag=True, help="Use dotted names in JSON too, as in a table or CSV.")
@connection_options
def query(
    text: str | None,
    file: str | None,
    params: tuple[str, ...],
    list_named: bool,
    flatten: bool,
    output: Output,
    connection: ConnectionOptions,
) -> None:
    """Run any PQL, or a named query.

    QUERY is PQL, a name from --list, the path of a .pql file, or - for standard input. Rows are
    printed as PuppetDB holds them, passwords too.

    \b
    Examples:
      pdbaudit query --list
      pdbaudit query exports-by-tag --param tag=daemon.conf
      pdbaudit query 'inventory[certname, facts.os] {}' --format csv -o os.csv
      pdbaudit query --file mine.pql --param node=web1.example.com
    """
    if list_named:
        for name, named in named_queries().items():
            click.echo("\n  ".join([name, *named.description]))
        return
    pql = _find_pql(text, file, _parse_params(params))
    show_secrets()

    from pdbaudit.output.query import write_query_rows
    from pdbaudit.sources.puppetdb.connection.client import PuppetDB

    # Rows are printed as they are, so an integer of thousands of digits must stay a number.
    restore = partial(sys.set_int_max_str_digits, sys.get_int_max_str_digits())
    click.get_current_context().call_on_close(restore)
    sys.set_int_max_str_digits(0)
    with PuppetDB(load_settings(connection)) as puppetdb, output.open() as stream:
        size = write_query_rows(stream, puppetdb.rows(pql), output.format, flatten)
    if output.format == "table":
        remark(f"{count(size, 'row')}.")


def _parse_params(params: tuple[str, ...]) -> dict[str, str]:
    """Return the value of each --param NAME=VALUE, by name."""
    values: dict[str, str] = {}
    for param in params:
        name, equals, value = param.partition("=")
        if not (name and equals):
            raise UsageError(f"--param takes NAME=VALUE, not '{param}'.")
        if name in values:
            raise UsageError(f"--param {name} is given twice.")
        values[name] = value
    return values


def _find_pql(text: str | None, file: str | None, values: dict[str, str]) -> str:
    """Return the PQL that the arguments stand for, with its $parameters filled in."""
    if text is None:
        if file is None and sys.stdin.isatty():
            raise UsageError("Give a query: PQL, --file FILE, or a name from --list.")
        return fill(_read_query("-" if file is None else file), values)
    if file is not None:
        raise UsageError("Give the query as an argument or with --file, not both.")
    if text == "-" or text.endswith(".pql"):
        return fill(_read_query(text), values)
    if re.fullmatch(r"[\w-]+", text):
        return named_query(text).filled(values)
    return fill(text, values)


def _read_query(file: str) -> str:
    return read_standard_input() if file == "-" else read_text(file)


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
    click.echo(plain_table(["setting", "value", "from"], _describe_settings(settings)) + "\n")
    with PuppetDB(settings) as puppetdb:
        version = puppetdb.version()
        # A proxy or a token's permissions may allow the version and still refuse queries.
        counts = [row.get("count") for row in puppetdb.rows(render("fleet-catalog-count"))]
    catalogs = counts[0] if len(counts) == 1 else None
    if not isinstance(catalogs, int):
        raise CannotAuditError(f"{puppetdb.url} does not count as PuppetDB does. Check --urls.")
    held = count(catalogs, "active catalog")
    click.echo(for_message(f"PuppetDB {version} answers at {puppetdb.url}, and holds {held}."))
    if not catalogs:
        raise CannotAuditError(
            "There is nothing to audit. On the Puppet server, set storeconfigs = true and "
            "storeconfigs_backend = puppetdb, then let the agents run."
        )


def _describe_settings(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each setting, its value, and where that value came from."""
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
