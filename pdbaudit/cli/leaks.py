"""`pdbaudit leaks`."""

from typing import Any

import click

from pdbaudit.cli.auditing import audit_and_write, findings_options
from pdbaudit.cli.options import check_options, intent_options, selection_options
from pdbaudit.cli.plugin import PluginCommand


@click.command(cls=PluginCommand)
@selection_options
@intent_options
@check_options(leaks_only=True)
@findings_options
def leaks(**options: Any) -> None:
    """Find exports that reach nodes they were not meant for.

    \b
    Examples:
      pdbaudit leaks --demo
      pdbaudit leaks --tag daemon.conf --manifests /etc/puppetlabs/code
      pdbaudit leaks --boundary hostgroup --local daemon::conf::b
      pdbaudit leaks --from puppetdb.tgz --format csv --output leaks.csv
    """
    audit_and_write(**options)
