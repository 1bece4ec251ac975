"""Where a Location is in the folder that --manifests or --proposed names."""

import re
from collections.abc import Iterable
from dataclasses import replace

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location

_IN_ENVIRONMENT = re.compile(r".*?/environments/[^/]+/")
# As Puppet, Ruby and the YAML parser each write a place.
_PLACE = re.compile(r"(/[^\s,():'\"]+)(?:(?:, line: |:|\): [^()]* at line )(\d+))?")
_ANCHORS = ("manifests/site.pp", "environment.conf", "Puppetfile")


class Repository:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._manifests = fleet, fleet.manifests

    def placed(self, locations: Iterable[Location]) -> list[Location]:
        """With their paths in the folder, the site's own first, and then those that are absent."""
        found, absent = [], []
        for location in locations:
            if path := self._path(location):
                found.append(replace(location, file=path, environment=None))
            elif location.file and not location.file.endswith("/"):
                absent.append(replace(location, file=location.file.lstrip("/"), environment=None))
        return list(dict.fromkeys(sorted(found, key=lambda each: each.installed) + absent))

    def named_in(self, error: str, environment: str | None) -> list[Location]:
        """The files of the code that an error names. Puppet names the one at fault last."""
        found = []
        for file, digits in reversed(_PLACE.findall(error)):
            line = int(digits) if digits else None
            location = self._fleet.locate.line(file, line, environment)
            if not self._path(location):
                location = Location(_IN_ENVIRONMENT.sub("", file, count=1), line, environment)
            if self._path(location):
                found.append(location)
        return found or self._exports_named_in(error)

    def _exports_named_in(self, error: str) -> list[Location]:
        """Of a duplicate among collected exports, Puppet gives only the title."""
        exports = self._fleet.exports
        found: set[Location] = set()
        for type_ in exports.types:
            if f"{type_}[" in error:
                named = (each for each in exports.of_type(type_) if str(each.ref) in error)
                found.update(each.location for each in named if each.active)
        return sorted(found)

    def anchor(self) -> Location:
        """Stands in for the place of what has none."""
        for environment in (None, "production", *self._manifests.environments):
            for file in _ANCHORS:
                if path := self._path(Location(file, None, environment)):
                    return Location(path, None)
        collectors = self._manifests.collectors
        return Location(collectors[0].path if collectors else _ANCHORS[0], None)

    def _path(self, location: Location) -> str | None:
        file = location.file
        autoloader = self._manifests.autoloader(location.environment)
        if module := autoloader.modules.get(location.module.rpartition("-")[2]):
            return module.files.get(file.partition("/manifests/")[2])
        if file.startswith("/") or ".." in file.split("/"):
            return None
        for main in autoloader.seen:
            if not main.name and (main.home / file).is_file():
                return main.folder + file
        return None
