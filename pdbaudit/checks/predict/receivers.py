"""Which nodes will take an export on their next run.

A failed compile stores nothing, so this must be predicted: from the collectors where the
manifests show them, and otherwise from the like exports that each node holds already.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.host_names import HostNames

# What widely used modules' collectors ask for, besides tags.
_SELECTING_PARAMETERS = ("target", "listening_service")


class Likeness(NamedTuple):
    """Exports that agree in this, a collector is unlikely to tell apart."""

    type: str
    selecting: tuple[str, ...]
    tags: frozenset[str]
    family: Family | None  # tags say more than the declaration does, so this is for the untagged


class ReceiverPredictor:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._trail = fleet, fleet.copies
        self.likeness = cache(self._likeness)
        self.of_any = cache(self._of_any)
        self._alike = cache(self._group_alike)
        self._received_by_tag = cache(self._group_received_by_tag)
        self._flows = lru_cache(64)(self._flows_of_alike)
        self._taking_alike = lru_cache(256)(self._find_taking_alike)
        self._holding_several = lru_cache(64)(self._find_holding_several)
        self._unseen = cache(self._find_unseen)

    @cached_property
    def hosts(self) -> HostNames:
        return HostNames(self._fleet.nodes)

    def of(self, export: Export, namesakes: Iterable[Export] = ()) -> set[Node]:
        """Those that hold it, and those that will. A catalog compiled since settles it."""
        holders = set(self._trail.of_export(export).receiver.distinct)
        sure, possible = self._fleet.collectors.collecting_nodes(
            export, known=holders | {export.node}
        )
        unseen = self._unseen(export.type)
        likely = self._by_likeness(export, namesakes, holders)
        for node in sure | (likely & possible) | (likely & unseen):
            if node is not export.node and not node.compiled_after(export.node):
                holders.add(node)
        undecided = self._trail.undecided_receivers(export)
        return holders | (undecided & possible) | (undecided & unseen)

    def by_manifests(self, export: Export) -> set[Node]:
        """The other nodes whose collectors surely match the export."""
        return self._fleet.collectors.collecting_nodes(export, known={export.node})[0]

    def _of_any(self, type_: str) -> set[Node]:
        """The nodes that may take anything of a type. It is far cheaper than `of`."""
        holders = self._trail.of_type(type_).receivers + self._trail.untraced.receivers
        return {*holders, *self._fleet.collectors.by_node(type_)}

    def _find_unseen(self, type_: str) -> set[Node]:
        """The nodes that collect this type with a collector that the manifests do not show."""
        nodes = set()
        for flows in (self._trail.of_type(type_), self._trail.untraced):
            nodes.update(flows.where(collected_at=lambda site: not site.collector).receivers)
        return nodes

    def _likeness(self, export: Export) -> Likeness:
        tags = self.hosts.shared_tags(export)
        selecting = tuple(str(export.parameters.get(name)) for name in _SELECTING_PARAMETERS)
        return Likeness(export.type, selecting, tags, None if tags else export.family)

    def _by_likeness(
        self, export: Export, namesakes: Iterable[Export], holders: set[Node]
    ) -> set[Node]:
        likeness = self.likeness(export)
        takers = self._taking_alike(likeness) - holders
        for other in namesakes:
            # Untagged exports of one title are alike, whichever line declares them.
            theirs = self.likeness(other)
            if theirs != likeness and theirs._replace(family=likeness.family) == likeness:
                takers.update(self._trail.of_export(other).receivers)
        if export.explicit_tags and not likeness.tags:
            # Its tags all name its host, and a node that holds only one may be asking for that.
            takers &= self._holding_several(likeness)
        return takers - self._served_apart(export, holders) if takers and holders else takers

    def _find_holding_several(self, likeness: Likeness) -> set[Node]:
        held = self._flows(likeness).receiver.counts()
        return {node for node, copies in held.items() if copies > 1}

    def _find_taking_alike(self, likeness: Likeness) -> set[Node]:
        # The tags that all of a node's copies share are the most that its collector asks for.
        takers = set(self._flows(likeness).receivers)
        shared: dict[Node, frozenset[str]] = {}
        by_tag = self._received_by_tag(likeness.type)
        for other in set().union(*(by_tag.get((likeness.selecting, t), ()) for t in likeness.tags)):
            for node in self._flows(other).receivers:
                if other.tags <= likeness.tags:
                    takers.add(node)
                else:
                    shared[node] = shared.get(node, other.tags) & other.tags
        takers.update(node for node, tags in shared.items() if tags <= likeness.tags)
        return takers - self._passed_over(likeness, takers)

    def _passed_over(self, likeness: Likeness, nodes: set[Node]) -> set[Node]:
        """The nodes that saw such an export and left it: they select by something else."""
        members = self._alike(likeness.type)[likeness]
        times = sorted(export.node.compile_time for export in members if export.active)
        flows = self._flows(likeness).where(export=lambda export: export.active)
        taken = flows.where_receiver_ran_since().receiver.counts()
        return {node for node in nodes if bisect_left(times, node.compile_time) > taken[node]}

    def _served_apart(self, export: Export, holders: set[Node]) -> set[Node]:
        """The nodes that hold other exports of its likeness than this one's receivers do.

        So somebody selects by a parameter. Only a third party, beside the node that selects what
        it holds, is still expected to take both.
        """
        flows = self._flows(self.likeness(export)).where(export=lambda each: each.active)
        others = flows.unless(receiver=holders.__contains__)
        collecting = others.collected_at.mapped(lambda site: site.code_name)
        takers = Counter(each for each, _ in others.export.paired_with(collecting))
        third_parties = others.where(export=lambda each: takers[each] > 1).receivers
        apart = set()
        for code_name, own in self._trail.of_export(export).by_collecting_code():
            peer = own.receivers[0]
            with_peer = {*flows.to(peer).exports, *self._fleet.exports.of_node(peer)}
            unshared = others.unless(export=with_peer.__contains__)
            apart.update(dict(unshared.by_collecting_code()).get(code_name, Flows.of()).receivers)
            sharing = others.where(export=with_peer.__contains__).receivers
            apart |= set(others.receivers).difference(sharing, third_parties)
        return apart

    def _group_alike(self, type_: str) -> dict[Likeness, list[Export]]:
        return grouped(self._fleet.exports.of_type(type_), self.likeness)

    def _group_received_by_tag(self, type_: str) -> dict[object, list[Likeness]]:
        found: dict[object, list[Likeness]] = defaultdict(list)
        for likeness, members in self._alike(type_).items():
            if any(map(self._trail.is_received, members)):
                for tag in likeness.tags:
                    found[likeness.selecting, tag].append(likeness)
        return found

    def _flows_of_alike(self, likeness: Likeness) -> Flows:
        return self._trail.of_exports(self._alike(likeness.type)[likeness])
