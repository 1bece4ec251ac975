"""pdbaudit for Python programs. The names here are the ones that later releases keep."""

from pdbaudit.audit.policy_file import load_policy
from pdbaudit.audit.result import Audit
from pdbaudit.change.fixes import run_audit
from pdbaudit.checks import CHECKS, LEAK_CHECKS
from pdbaudit.common.errors import CannotAuditError, PdbauditError, UsageError
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.manifests import read_manifests
from pdbaudit.sources.files import SavedFile, demo_site
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions
from pdbaudit.sources.puppetdb.server import Server
from pdbaudit.views.tables import exports_table, findings_table, flows_table, nodes_table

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
