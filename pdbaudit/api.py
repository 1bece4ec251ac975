"""pdbaudit for Python programs. The names here are the ones that later releases keep."""

from pdbaudit.audit import Audit, run_audit
from pdbaudit.checks import CHECKS, LEAK_CHECKS
from pdbaudit.errors import CannotAuditError, PdbauditError, UsageError
from pdbaudit.manifests import read_manifests
from pdbaudit.policy import Policy, load_policy
from pdbaudit.selection import Selection
from pdbaudit.sources.files import SavedFile, demo_site
from pdbaudit.sources.live.server import Server
from pdbaudit.sources.settings import ConnectionOptions
from pdbaudit.tables import exports_table, findings_table, flows_table, nodes_table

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
