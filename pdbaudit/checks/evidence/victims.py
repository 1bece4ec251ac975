"""Whose compile a fault stops."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pdbaudit.checks.predict.newcomers import Newcomer
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests import Collector


@dataclass
class Victims:
    nodes: set[Node] = field(default_factory=set)
    never_compiled: set[str] = field(default_factory=set)  # unknown to PuppetDB
    _collectors: set[Collector] = field(default_factory=set)

    def add_newcomer(self, newcomer: Newcomer, collectors: Iterable[Collector]) -> None:
        self._collectors.update(collectors)
        if newcomer.node:
            self.nodes.add(newcomer.node)
        else:
            self.never_compiled.add(newcomer.name)

    @property
    def names(self) -> list[str]:
        return [*certnames(self.nodes), *sorted(self.never_compiled)]

    def collectors(self, fleet: Fleet) -> tuple[Location, ...]:
        """Those by which nodes that have never compiled would take the exports."""
        return tuple(sorted(map(fleet.locate.collector, self._collectors)))
