"""The Location of a resource in a catalog, and of a collector in the manifests."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.puppet.names import short_path
from pdbaudit.puppet.resources import Resource


@dataclass(frozen=True, slots=True)
class Location:
    file: str  # from its module or environment down, as it is on every machine
    line: int | None
    environment: str | None = None
    installed: bool = False  # a Puppetfile installs it, so the next deploy undoes an edit

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __lt__(self, other: "Location") -> bool:
        mine = self.file, self.line or 0, self.environment or ""
        return mine < (other.file, other.line or 0, other.environment or "")

    @property
    def module(self) -> str:
        """Empty for a main manifest."""
        module, in_module, _ = self.file.partition("/manifests/")
        return module if in_module else ""


def with_environments(locations: Iterable[Location]) -> list[str]:
    """Each line once, with its environments unless it is in production alone."""
    environments: dict[str, list[str]] = defaultdict(list)
    for location in sorted(set(locations)):
        environments[str(location)] += filter(None, [location.environment])
    places = []
    for place, names in environments.items():
        places.append(place if names in ([], ["production"]) else f"{place} ({', '.join(names)})")
    return places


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
