"""What each collector of a type takes on each node, and in each instance of a define."""

from collections import defaultdict
from functools import cache

from pdbaudit.checks.evidence.uncollected import excludes_own
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import CollectedAt, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.matching import AnyOf, matches, unknown_fields


class Takings:
    def __init__(self, fleet: Fleet, type_: str) -> None:
        self._fleet, self._type = fleet, type_
        self._flows = fleet.copies.of_type(type_)
        self._declaring_a_match = cache(self._find_declaring_a_match)
        self._on_offer = cache(self._find_on_offer)
        self._sites: set[tuple[Node, CollectedAt]] = set()
        untraced = fleet.copies.untraced.where(copy=lambda copy: copy.type == type_)
        for flows in (self._flows, untraced):
            self._sites.update(flows.receiver.paired_with(flows.collected_at))
        self._own: dict[CollectorRun, list[Export]] = defaultdict(list)
        for export in fleet.exports.of_type(type_):
            if fleet.self_collection(export) is not NO:
                for run in fleet.collectors.self_collectors(export, exported=True):
                    self._own[run].append(export)

    def is_busy(self, run: CollectorRun) -> bool:
        """Whether the node's catalog shows that it took something."""
        own = self._own.get(run, ())
        return (run.node, run.collected_at) in self._sites or YES in map(
            self._fleet.self_collection, own
        )

    def is_empty(self, run: CollectorRun) -> bool:
        """Whether it surely runs, took nothing, and has nothing to take on its next run."""
        if not run.is_certain or self.is_busy(run) or run in self._own:
            return False
        # Modules collect in every instance of a define, even one whose members the node declares.
        is_in_a_define = run.collector.container.kind == "define"
        if is_in_a_define and run.node in self._declaring_a_match(run.queries):
            return False
        sure_from, unclaimed_from = self._on_offer(run.queries)
        if any(node is not run.node for node in sure_from):
            return False
        # Where the query is partly unknown, a new export may be just what it waits for.
        if unclaimed_from and not run.node.compiled_after(unclaimed_from):
            return False
        if unknown_fields(run.queries) and self._holds_a_match(run):
            return False
        own = (each for each in self._fleet.exports.of_node(run.node) if each.type == self._type)
        return not (run.excludes and any(excludes_own(run, export) for export in own))

    def _find_declaring_a_match(self, queries: Queries) -> set[Node]:
        nodes = set()
        for each in self._fleet.declared.of_type(self._type):
            title, tags, given = each.title, each.explicit_tags, each.parameters
            if matches(AnyOf(queries), title=title, tags=tags, parameters=given, own=True) is YES:
                nodes.update(self._fleet.declared.nodes_with(each))
        return nodes

    def _find_on_offer(self, queries: Queries) -> tuple[set[Node], Node | None]:
        """Whose exports surely match; and of those who export one that may, in vain, the latest."""
        sure, unclaimed = set(), []
        for export, verdict in self._fleet.collectors.export_index(self._type).matching(queries):
            if export.active and verdict is YES:
                sure.add(export.node)
            elif export.active and not self._fleet.copies.is_received(export):
                unclaimed.append(export.node)
        return sure, max(unclaimed, key=lambda node: node.compile_time, default=None)

    def _holds_a_match(self, run: CollectorRun) -> bool:
        """Another collector may have been first to take it."""
        return any(match(run.queries, each) is not NO for each in self._flows.to(run.node).exports)
