"""Reads .pp files without Puppet, and evaluates their collectors for one node at a time.

`reader` is the way in. `layout` finds the files, `lexer`, `parser` and `recorder` turn each into
the classes of `syntax`, and `autoloader` finds a class by its name. `collectors.resolve` works out
a collector's query, with `evaluation`. Only as much of the language is known as collectors need:
the rest evaluates to UNKNOWN.
"""

from pdbaudit.manifests.collectors import (
    Collector,
    ExportDeclaration,
    Resolved,
    parse_collector,
    resolve,
)
from pdbaudit.manifests.evaluation import Scope
from pdbaudit.manifests.reader import Manifests, no_manifests, read_manifests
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
