"""Relationships of an export to a resource that its receiver lacks, which stop its compile."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain

from pdbaudit.checks.predict.newcomers import Newcomer
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests import Collector
from pdbaudit.puppet.resources import Ref, Resource, comparable, references, strings
from pdbaudit.puppet.values import as_stored


@dataclass(frozen=True, eq=False)
class UnmetDependency:
    export: Export
    parameter: str
    needed: Ref
    stops: set[Node]
    newcomers: dict[Newcomer, Collector]
    override_at: Location | None = None  # the new collector that adds the relationship


class DependencyPredictor:
    def __init__(self, next_run: NextRun) -> None:
        self._next_run, self._fleet, self._change = next_run, next_run.fleet, next_run.change
        self._having = lru_cache(256)(self._find_having)
        self._lacking = lru_cache(256)(self._find_lacking)
        self.losing = lru_cache(256)(self._find_losing)
        self._dropping = cache(self._find_dropping)

    def unmet(self, exports: Iterable[Export]) -> Iterator[UnmetDependency]:
        for export in exports:
            yield from self._unmet_overrides(export)
            for parameter, needed in references(export):
                stops = set()
                for node in self._left_without(export, needed):
                    if not self._overrides(node, export, parameter):
                        stops.add(node)
                newcomers = self._newcomers_without(export, needed)
                if stops or newcomers:
                    yield UnmetDependency(export, parameter, needed, stops, newcomers)

    def _unmet_overrides(self, export: Export) -> Iterator[UnmetDependency]:
        for node in sorted(self._change.takers(export)) if self._added else ():
            for run, parameter, needed in self._added.get(node, ()):
                takes = match(run.queries, export, own=node is export.node) is YES
                if takes and node not in self._having(needed):
                    yield UnmetDependency(
                        export, parameter, needed, {node}, {}, run.collected_at.location
                    )

    @cached_property
    def _added(self) -> dict[Node, list[tuple[CollectorRun, str, Ref]]]:
        """The relationships that the new collectors' overrides spell out."""
        added = defaultdict(list)
        for run in chain(*self._change.new_collectors.values()):
            given = {name: as_stored(value) for name, value in run.resolved.overrides.items()}
            for parameter, needed in references(Resource(run.collector.type, "", given)):
                if needed.code_name in run.collector.names_in_relationships:
                    added[run.node].append((run, parameter, needed))
        return added

    def _left_without(self, export: Export, needed: Ref) -> set[Node]:
        """The nodes that will apply the export without what it needs, and have not done so yet."""
        untried = self._change.takers(export) | self.losing(needed)
        for node in self._lacking(export.type, needed):
            if not node.compiled_after(export.node):
                untried.add(node)
        if not (untried and (untried := untried - self._having(needed))):
            return set()
        applying = self._next_run.collecting(export)
        is_applied = self._fleet.self_collection(export) is not NO
        if is_applied and export.node not in self._change.losers(export):
            applying |= {export.node} & self.losing(needed)
        return untried & applying

    def _find_lacking(self, collected_type: str, needed: Ref) -> set[Node]:
        collecting = self._next_run.receivers.of_any(collected_type)
        return collecting - self._having(needed) if collecting else set()

    def _suppliers(self, needed: Ref) -> list[Export]:
        exports = self._fleet.exports
        defines = [define for define in exports.defines_containing(needed) if define.active]
        return [*exports.known_as(comparable(needed)), *defines]

    def _find_losing(self, needed: Ref) -> set[Node]:
        """The nodes from which the change takes an export that is, or declares, this resource."""
        return set().union(*map(self._change.losers, self._suppliers(needed)))

    def _find_having(self, needed: Ref) -> set[Node]:
        fleet, nodes = self._fleet, set()
        for resource in fleet.declared.known_as(comparable(needed)):
            losing = map(self._change.losers, fleet.exports.defines_containing(resource.ref))
            nodes |= set(fleet.declared.nodes_with(resource)).difference(*losing)
        for export in self._suppliers(needed):
            nodes |= self._next_run.expanding(export) | fleet.copies.undecided_receivers(export)
        # Whether a node applies its own export is seldom stored, so it is taken to unless known.
        for export in fleet.exports.known_as(comparable(needed)):
            is_known = fleet.has_manifests or fleet.exports.expands(export.type)
            if is_known and fleet.self_collection(export) is NO:
                continue
            if export.node not in self._change.losers(export):
                nodes.add(export.node)
        return nodes

    def _overrides(self, node: Node, export: Export, parameter: str) -> bool:
        """Whether the node's collector replaces the relationship."""
        runs = self._fleet.collectors.by_node(export.type).get(node, [])
        for run in runs + self._change.new_collectors.get(node, []):
            replaces = any(o.name == parameter and not o.appends for o in run.collector.overrides)
            if replaces and match(run.queries, export, own=node is export.node) is not NO:
                return True
        # What its catalog shows is the work of the collector that it had.
        is_changed = node in self._change.new_collectors
        return not is_changed and node in self._dropping(export.family, parameter)

    def _find_dropping(self, family: Family, parameter: str) -> set[Node]:
        """A receiver that has run since, and dropped a sibling's relationship, drops them all."""
        nodes = set()
        for sibling in self._fleet.exports.of_family(family):
            if not (written := set(strings(sibling.parameters.get(parameter)))):
                continue
            flows = self._fleet.copies.of_export(sibling)
            for copy, node in flows.copy.paired_with(flows.receiver):
                is_dropped = written.isdisjoint(strings(copy.parameters.get(parameter)))
                if is_dropped and node.compiled_after(sibling.node):
                    nodes.add(node)
        return nodes

    def _newcomers_without(self, export: Export, needed: Ref) -> dict[Newcomer, Collector]:
        if self._fleet.copies.is_received(export):
            return {}
        taking, found = self._next_run.newcomers.taking, {}
        for newcomer, collector in taking(export).items():
            collects_it = any(newcomer in taking(each) for each in self._suppliers(needed))
            if not (collects_it or newcomer.outline.may_declare(*needed)):
                found[newcomer] = collector
        return found
