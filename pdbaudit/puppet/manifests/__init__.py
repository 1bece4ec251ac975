"""Finds collectors and exports in .pp files, and evaluates collectors for one node at a time."""

from pdbaudit.puppet.manifests.evaluation import Scope
from pdbaudit.puppet.manifests.model import Collector, ExportDeclaration, parse_collector
from pdbaudit.puppet.manifests.reader import Manifests, no_manifests, read_manifests
from pdbaudit.puppet.manifests.resolution import Resolved, resolve
from pdbaudit.puppet.manifests.syntax import Container

__all__ = [
    "Collector",
    "Container",
    "ExportDeclaration",
    "Manifests",
    "Resolved",
    "Scope",
    "no_manifests",
    "parse_collector",
    "read_manifests",
    "resolve",
]
