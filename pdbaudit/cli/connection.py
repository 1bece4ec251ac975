"""The options that choose a PuppetDB, named as `puppet query` names them."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from pdbaudit.sources.puppetdb.connection.settings import DEFAULT_TIMEOUT, ConnectionOptions

# The settings check these files, so that every source of a path gives the same error.
_FILE: dict[str, Any] = {"type": click.Path(readable=False), "metavar": "FILE"}
_OPTIONS = (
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


def connection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them to the command as one argument, `connection`."""

    @wraps(command)
    def with_connection(*args: Any, **kwargs: Any) -> Any:
        given = {field.name: kwargs.pop(field.name) for field in fields(ConnectionOptions)}
        return command(*args, connection=ConnectionOptions(**given), **kwargs)

    decorated: Callable[..., Any] = with_connection
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
