"""`pdbaudit audit`."""

from typing import Any

import click

from pdbaudit.cli.auditing import audit_and_write, findings_options
from pdbaudit.cli.options import audit_policy_options, check_options, selection_options
from pdbaudit.cli.plugin import PluginCommand


@click.command(cls=PluginCommand)
@selection_options
@audit_policy_options
@check_options()
@findings_options
def audit(**options: Any) -> None:
    """Run every check: leaks, duplicates, lost exports and more.

    \b
    Examples:
      pdbaudit audit --demo
      pdbaudit audit --manifests /etc/puppetlabs/code --policy policy.toml
      pdbaudit audit --check duplicate-export --check missing-dependency
      pdbaudit audit --skip stale-export --fail-on error --format json
    """
    audit_and_write(**options)
