"""Exports that reach nobody, and that an empty collector seems to be meant for."""

import re
from collections.abc import Collection, Iterator
from functools import cache

from pdbaudit.checks.evidence.near_misses import NearMiss, NearMisses
from pdbaudit.checks.evidence.uncollected import is_read_instead, uncollected
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import ExportIndex, Queries
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.matching import AnyOf, comparisons
from pdbaudit.puppet.resources import FRAGMENTS


class Strays:
    def __init__(self, next_run: NextRun) -> None:
        self._fleet, left = next_run.fleet, []
        for export in uncollected(self._fleet, self._fleet.exports):
            if not self._fleet.collectors.collecting_nodes(export, {export.node})[0]:
                left.append(export)
        self._by_type = grouped(left, lambda export: export.type)
        unread = [export for export in left if not is_read_instead(self._fleet, export)]
        self._by_kin = grouped(unread, self._kin)
        self._of_type = cache(lambda type_: NearMisses(self._fleet, self._by_type[type_]))
        self._of_kin = cache(lambda kin: NearMisses(self._fleet, self._by_kin[kin]))
        self._index = cache(lambda type_: ExportIndex(self._by_type[type_]))
        self._of_other_type = cache(self._find_of_other_type)

    def _kin(self, export: Export) -> tuple[object, ...]:
        """What a collector must have in common with an export, if nothing else shows a slip."""
        if any(site.collector for site in self._fleet.copies.where_collected(export.family)):
            return export.node.environment, export.family
        return export.node.environment, export.type, export.family.target

    def cause(
        self, runs: list[CollectorRun], taken: Collection[Family], by_type_alone: bool
    ) -> NearMiss | None:
        """Return why these runs in one environment take nothing, if uncollected exports show it.

        Elsewhere their line takes `taken`. With `by_type_alone`, an export need have no more in
        common with them than its type.
        """
        type_, node = runs[0].collector.type, runs[0].node
        if type_ in self._by_type:
            if miss := self._of_type(type_).likeliest(runs):
                return miss
            kins: list[tuple[object, ...]] = [(node.environment, each) for each in sorted(taken)]
            if type_ in FRAGMENTS:
                kins += [(node.environment, type_, target) for target in self._targets(node)]
            elif by_type_alone:
                kins.append((node.environment, type_, ""))
            for kin in filter(self._by_kin.__contains__, kins):
                if miss := self._of_kin(kin).likeliest(runs, however_far=True):
                    return miss
        return None if taken else self._other_type(runs[0])

    def _targets(self, node: Node) -> Iterator[str]:
        for file in self._fleet.concats.files(node):
            yield from dict.fromkeys([file.title, file.path])

    def _other_type(self, run: CollectorRun) -> NearMiss | None:
        if not (fitting := self._of_other_type(run.collector.type, run.queries)):
            return None
        at, other = run.collected_at.location, fitting[0].type
        return NearMiss(
            f"its query fits them, but they are of the type {other}",
            f"Collect {other} instead of {run.collector.type} at {at}.",
            (at,),
            frozenset(fitting),
        )

    def _find_of_other_type(self, type_: str, queries: Queries) -> list[Export]:
        if not any(each.operator == "==" for each in comparisons(AnyOf(queries))):
            return []
        for other in self._by_type:
            if other == type_ or self._fleet.collectors.by_node(other):
                continue
            fitting = [each for each, fits in self._index(other).matching(queries) if fits is YES]
            if fitting and (
                _module(other) == _module(type_) or not _is_common(self._fleet, queries)
            ):
                return fitting
        return []


def _module(type_: str) -> str:
    return re.split("::|_", type_)[0]


def _is_common(fleet: Fleet, queries: Queries) -> bool:
    """A query that also fits exports which are collected says little of what it was meant for."""
    for type_ in fleet.exports.types:
        matching = fleet.collectors.export_index(type_).matching(queries)
        if any(fleet.copies.is_received(export) for export, _ in matching):
            return True
    return False
