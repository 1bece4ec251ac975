"""Finds collectors and exports in .pp files, and evaluates collectors for one node at a time."""

from pdbaudit.manifests.evaluation import Scope
from pdbaudit.manifests.model import Collector, ExportDeclaration, parse_collector
from pdbaudit.manifests.reader import Manifests, no_manifests, read_manifests
from pdbaudit.manifests.resolution import Resolved, resolve
from pdbaudit.manifests.syntax import Container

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
