"""Collectors that would take an export, but run on no node."""

from functools import cache

from pdbaudit.checks.evidence.near_misses import NearMiss
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.manifests import Collector
from pdbaudit.puppet.matching import comparisons

# Each family that nobody collects is held against each of them.
_MOST_TRIED = 200


class IdleCollectors:
    def __init__(self, next_run: NextRun) -> None:
        self._fleet, self._newcomers = next_run.fleet, next_run.uncompiled
        self._of_type = cache(self._find_idle)

    def _find_idle(self, type_: str, environment: str | None) -> list[Collector]:
        """The most particular first. One that runs in another environment is not idle."""
        index = self._fleet.collectors
        collectors = index.manifests.collectors_of(type_)
        running = {(each.short_path, each.text) for each in collectors if index.runs(each)}
        idle = []
        for each in collectors:
            is_seen = index.manifests.sees(each, environment)
            if is_seen and (each.short_path, each.text) not in running:
                idle.append(each)
        return sorted(idle, key=lambda each: -len(list(comparisons(each.query))))[:_MOST_TRIED]

    def meant_for(self, export: Export) -> NearMiss | None:
        # A node that has checked in, and has yet to compile, is no mistake.
        if any(newcomer.node for newcomer in self._newcomers.collecting(export)):
            return None
        # Nor is an export that a running collector has yet to see.
        if self._fleet.collectors.collecting_nodes(export, known={export.node})[1]:
            return None
        for collector in self._of_type(export.type, export.node.environment):
            if self._is_meant(collector, export):
                return self._described(collector)
        return None

    def _is_meant(self, collector: Collector, export: Export) -> bool:
        """A query that is empty or unknown fits anything, so it counts only in their own module."""
        verdict = match((collector.query,), export)
        if verdict is YES and any(each.operator == "==" for each in comparisons(collector.query)):
            return True
        modules = export.location.module, export.type.lower().partition("::")[0]
        return verdict is not NO and self._fleet.locate.collector(collector).module in modules

    def _described(self, collector: Collector) -> NearMiss:
        at, container = self._fleet.locate.collector(collector), collector.container
        why = f"the collector at {at} would take them, but {container} is on no node"
        fix = f"Put {container} on the node that should collect these. Its query is right."
        if container.kind == "node":
            why = f"the collector at {at} would take them, but no node uses the block {container}"
            fix = "Have the node that should collect these run, or mend the block's name."
        if next(self._fleet.collectors.scopes(collector), None):
            conditions = " and ".join(each.text for each in collector.conditions)
            why = f"the collector at {at} would take them, but `{conditions}` holds on no node"
            fix = f"Make that condition hold on the node that should collect these (see {at})."
        return NearMiss(why, fix, (), related=(at,))
