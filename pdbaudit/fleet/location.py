"""A line of Puppet code."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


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
