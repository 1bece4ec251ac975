"""The Location of a resource in a catalog, and of a collector in the manifests."""

from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.location import Location
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.puppet.names import short_path
from pdbaudit.puppet.resources import Resource


class Locator:
    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        self.line = cache(self._located)

    def __call__(self, resource: Resource, holder: Node) -> Location:
        return self.line(resource.file or "", resource.line, holder.environment)

    def _located(self, file: str, line: int | None, environment: str | None) -> Location:
        path = self._manifests.locate(file, environment)
        installed = path is not None and self._manifests.is_installed(path, environment)
        return Location(short_path(file, environment), line, environment, installed)

    def define(self, type_: str, environment: str | None) -> Location | None:
        """The module that holds it, with no line."""
        autoloader = self._manifests.autoloader(environment)
        module = autoloader.modules.get(type_.lower().partition("::")[0])
        if module is None:
            return None
        folder = f"{module.name}/manifests/"
        return Location(folder, None, environment, autoloader.installs(module))

    def collector(self, collector: Collector) -> Location:
        installed = self._manifests.is_installed(collector.path, collector.environment)
        return Location(collector.short_path, collector.line, collector.environment, installed)
