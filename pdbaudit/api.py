"""pdbaudit for Python programs. The names here are the ones that later releases keep."""

from collections.abc import Iterable
from os import PathLike
from typing import cast

from pdbaudit.audit import run
from pdbaudit.audit.policy_file import load_policy
from pdbaudit.audit.result import Audit
from pdbaudit.checks import CHECKS, LEAK_CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.common.arguments import as_instance, as_names, as_path, as_paths
from pdbaudit.common.errors import CannotAuditError, PdbauditError, UsageError
from pdbaudit.fixes.search import add_fixes
from pdbaudit.fleet.selection import Selection, Source
from pdbaudit.manifests import Manifests, read_manifests
from pdbaudit.output.dataframes import exports_table, findings_table, flows_table, nodes_table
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
