"""`Location` is a line of Puppet code. `Locator` finds it for a resource or for a collector."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.puppet.resources import Resource, short_path


@dataclass(frozen=True, slots=True)
class Location:
    """A line of a manifest, in one environment."""

    file: str  # the path from its module or environment down, which is the same on every machine
    line: int | None
    environment: str | None = None
    installed: bool = False  # a Puppetfile installs the file, so the next deploy undoes an edit

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __lt__(self, other: "Location") -> bool:
        key = self.file, self.line or 0, self.environment or ""
        return key < (other.file, other.line or 0, other.environment or "")

    @property
    def module(self) -> str:
        """The name of the file's module, or "" for a main manifest."""
        module, separator, _ = self.file.partition("/manifests/")
        return module if separator else ""


def with_environments(locations: Iterable[Location]) -> list[str]:
    """Return each distinct line as `file:line (environments)`. Production alone is not named."""
    environments: dict[str, list[str]] = {}
    for location in sorted(set(locations)):
        names = environments.setdefault(str(location), [])
        if location.environment:
            names.append(location.environment)
    texts = []
    for line, names in environments.items():
        texts.append(line if names in ([], ["production"]) else f"{line} ({', '.join(names)})")
    return texts


class Locator:
    """A locator makes `Location`s, and asks the manifests whether each is in installed code."""

    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        self.line = cache(self._line)
        self.collector = cache(self._collector)

    def __call__(self, resource: Resource, node: Node) -> Location:
        """Return where a resource of the node's catalog is declared."""
        return self.line(resource.file or "", resource.line, node.environment)

    def _line(self, file: str, line: int | None, environment: str | None) -> Location:
        """Return the location of a line, given its file's path on the Puppet server."""
        path = self._manifests.locate(file, environment)
        installed = path is not None and self._manifests.is_installed(path, environment)
        return Location(short_path(file, environment), line, environment, installed)

    def _collector(self, collector: Collector) -> Location:
        """Return where a collector, or a puppetdb_query call, is written."""
        installed = self._manifests.is_installed(collector.path, collector.environment)
        return Location(collector.short_path, collector.line, collector.environment, installed)

    def define(self, type_: str, environment: str | None) -> Location | None:
        """Return the manifests folder of a defined type's module, or None if that is not seen."""
        autoloader = self._manifests.autoloader(environment)
        module = autoloader.modules.get(type_.lower().partition("::")[0])
        if module is None:
            return None
        return Location(f"{module.name}/manifests/", None, environment, autoloader.installs(module))
