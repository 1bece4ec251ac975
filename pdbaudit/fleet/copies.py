"""The fleet's flows, and the ways to look them up."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import codes
from pdbaudit.fleet.exports import CollectedAt, Export, Exports, Family
from pdbaudit.fleet.flows import Flows, FlowTests


@dataclass(frozen=True, eq=False)
class CopyIndex:
    _exports: Exports
    traced: Flows  # in order of export and receiver
    untraced: Flows  # copies whose export is gone, or cannot be told from another

    def of_export(self, export: Export) -> Flows:
        return self.traced.of_export(export)

    def of_family(self, family: Family) -> Flows:
        return self.of_exports(self._exports.of_family(family))

    def of_type(self, type_: str) -> Flows:
        return self.of_exports(self._exports.of_type(type_))

    def of_exports(self, in_order: Sequence[Export]) -> Flows:
        if not in_order or in_order[-1].position - in_order[0].position >= len(in_order):
            return Flows.joined(map(self.of_export, in_order))
        # These stand together, so their flows need not be copied.
        ends = codes([in_order[0].position, in_order[-1].position + 1])
        start, stop = np.searchsorted(self.traced.export.codes, ends).tolist()
        return self.traced[start:stop]

    def where(self, **tests: Unpack[FlowTests]) -> Flows:
        """The copies that pass, traced or not."""
        return Flows.joined([self.traced.where(**tests), self.untraced.where(**tests)])

    def by_family(self) -> Iterator[tuple[Family, Flows]]:
        """Each family that reaches another node, with its flows."""
        return iter(self._by_family.items())

    def is_received(self, export: Export) -> bool:
        """Whether some node holds a copy of it, or may."""
        return export in self.traced.export.groups or export in self._undecided

    def undecided_receivers(self, export: Export) -> set[Node]:
        """The nodes that hold a copy which may be of this export or of a namesake."""
        return self._undecided.get(export, set())

    def where_collected(self, family: Family) -> list[CollectedAt]:
        return self._by_family[family].collected_at.distinct if family in self._by_family else []

    def families_collected_by(self, collector_or_code: str) -> Collection[Family]:
        return self._families_by_taker.get(collector_or_code, ())

    @cached_property
    def _by_family(self) -> dict[Family, Flows]:
        found = {}
        for family in self._exports.families:
            if flows := self.of_family(family):
                found[family] = flows
        return found

    @cached_property
    def _families_by_taker(self) -> Mapping[str, set[Family]]:
        families = defaultdict(set)
        for family in self._by_family:
            for site in self.where_collected(family):
                families[site.collector_or_code].add(family)
        return families

    @cached_property
    def _undecided(self) -> Mapping[Export, set[Node]]:
        nodes = defaultdict(set)
        for copy, node in self.untraced.copy.paired_with(self.untraced.receiver):
            for export in copy.candidates:
                nodes[export].add(node)
        return nodes
