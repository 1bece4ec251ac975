"""pdbaudit for Python programs. The names here are the ones that later releases keep."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import cast

import pandas as pd

from pdbaudit.audit import run
from pdbaudit.audit.loading import learn_secrets
from pdbaudit.audit.policy_file import load_policy
from pdbaudit.audit.result import Audit
from pdbaudit.checks import CHECKS, LEAK_CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.common.arguments import as_instance, as_names, as_path, as_paths, as_switch
from pdbaudit.common.errors import CannotAuditError, PdbauditError, UsageError
from pdbaudit.common.masking import masked_data, masking, show_secrets
from pdbaudit.fixes.search import add_fixes
from pdbaudit.fleet.selection import Selection, Source
from pdbaudit.manifests import Manifests, read_manifests
from pdbaudit.output.findings import FINDING_COLUMNS, finding_rows
from pdbaudit.output.flows import FLOW_COLUMNS, export_listing, flow_rows
from pdbaudit.output.frames import frame_of_rows
from pdbaudit.sources.files import SavedFile, demo_site
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions
from pdbaudit.sources.puppetdb.server import Server

__all__ = [
    "CHECKS",
    "LEAK_CHECKS",
    "Audit",
    "CannotAuditError",
    "ConnectionOptions",
    "PdbauditError",
    "Policy",
    "SavedFile",
    "Selection",
    "Server",
    "UsageError",
    "demo_site",
    "exports_table",
    "findings_table",
    "flows_table",
    "load_policy",
    "nodes_table",
    "read_manifests",
    "run_audit",
]

_Path = str | PathLike[str]


def run_audit(
    source: Source | _Path,
    *,
    checks: Iterable[str] | str = CHECKS,
    selection: Selection | None = None,
    policy: Policy | _Path | None = None,
    manifests: Manifests | Iterable[_Path] | _Path | None = None,
) -> Audit:
    """Read the source and audit it. Raise CannotAuditError rather than return a false "clean"."""
    if selection is not None:
        as_instance(selection, Selection, "selection", "a Selection")
    source = _as_source(source)
    names = as_names(checks, "checks")
    audit = run.run_audit(
        source, names, selection or Selection(), _as_policy(policy), _as_manifests(manifests)
    )
    return add_fixes(audit, source)


def findings_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each flow, export or receiver of each finding."""
    with _masking_secrets(audit, show_values):
        return frame_of_rows(FINDING_COLUMNS, finding_rows(audit, show_values, repeat_advice=True))


def flows_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each selected flow."""
    with _masking_secrets(audit, show_values):
        return frame_of_rows(FLOW_COLUMNS, flow_rows(audit.fleet, audit.selected.flows(), {}))


def exports_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each selected export."""
    with _masking_secrets(audit, show_values):
        listing = export_listing(audit.fleet, audit.selected.listed_exports(), show_values)
        return pd.DataFrame(masked_data(list(listing.rows)), columns=list(listing.columns))


def nodes_table(audit: Audit) -> pd.DataFrame:
    """Return one row for each node that PuppetDB knows."""
    as_instance(audit, Audit, "A table", "what run_audit() returns")
    rows = [(node.name, node.environment, node.active, node.compiled) for node in audit.fleet.nodes]
    return pd.DataFrame(rows, columns=["certname", "environment", "active", "compiled"])


@contextmanager
def _masking_secrets(audit: Audit, show_values: bool) -> Iterator[None]:
    """Check the arguments, and mask the audit's secrets in this block as a command would."""
    as_instance(audit, Audit, "A table", "what run_audit() returns")
    with masking():
        if as_switch(show_values, "show_values"):
            show_secrets()
        else:
            learn_secrets(audit.fleet.catalogs, audit.fleet.exports)
        yield


def _as_source(argument: object) -> Source:
    # An open file has a `read` too, and so has the class Server itself.
    is_file_or_class = hasattr(argument, "fileno") or isinstance(argument, type)
    if hasattr(argument, "read") and not is_file_or_class:
        return cast(Source, argument)
    path = as_path(argument, "source", "a path, a SavedFile, a Server or demo_site()")
    if path.lower().startswith(("http://", "https://")):
        raise UsageError("To read a URL, give Server(ConnectionOptions(urls=...)) as the source.")
    return SavedFile(path)


def _as_policy(argument: object) -> Policy:
    if argument is None:
        return Policy()
    if isinstance(argument, Policy):
        return argument
    return load_policy(as_path(argument, "policy", "a path or a Policy"))


def _as_manifests(argument: object) -> Manifests | None:
    if argument is None or isinstance(argument, Manifests):
        return argument
    folders = as_paths(argument, "manifests")
    return read_manifests(folders) if folders else None
