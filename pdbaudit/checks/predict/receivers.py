"""Predicts which nodes will collect an export on their next run.

A node that has compiled since the exporter did has shown its answer: it holds a copy, or not.
For the other nodes, the collectors in the manifests decide. Where those are not at hand, or their
query is partly unknown, a node is expected to collect the export if it holds copies of similar
ones. Exports are "similar" if they have the same `SelectionKey`.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family, HostNames
from pdbaudit.fleet.fleet import Fleet

# What the collectors of widely used modules ask for, besides tags.
_SELECTING_PARAMETERS = ("target", "listening_service")


class SelectionKey(NamedTuple):
    """The attributes of an export by which collectors usually select."""

    type: str
    values: tuple[str, ...]  # of _SELECTING_PARAMETERS
    tags: frozenset[str]  # the explicit ones, but for those that name the exporter
    family: Family | None  # only if it has no such tags, since tags say more


class ReceiverPredictor:
    """Predicts the receivers of a fleet's exports. What similar exports share is cached."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._copies = fleet, fleet.copies
        self.hosts = HostNames(fleet.nodes)
        self.selection_key = cache(self._make_selection_key)
        self._exports_by_key = cache(
            lambda type_: grouped(fleet.exports.of_type(type_), self.selection_key)
        )
        self._received_keys_by_tag = cache(self._group_received_keys_by_tag)
        self._with_unknown_collector = cache(self._find_with_unknown_collector)
        self._flows = lru_cache(64)(
            lambda key: fleet.copies.of_exports(self._exports_by_key(key.type)[key])
        )
        self._holding_several = lru_cache(64)(self._find_holding_several)
        self._selecting = lru_cache(256)(self._find_selecting)

    def predict(self, export: Export, duplicates: Iterable[Export] = ()) -> set[Node]:
        """Return the other nodes that hold a copy of the export, or will after their next run.

        `duplicates` are exports of the same name, whose receivers may collect this one too.
        """
        holders = set(self._copies.of_export(export).receiver.distinct)
        # By the manifests, `sure` nodes collect it, and `possible` ones do or may.
        sure, possible = self._fleet.collectors.collecting_nodes(export, holders | {export.node})
        unknown = self._with_unknown_collector(export.type)

        def not_ruled_out(nodes: set[Node]) -> set[Node]:
            return (nodes & possible) | (nodes & unknown)

        likely = self._likely_receivers(export, duplicates, holders)
        receivers = holders | not_ruled_out(self._copies.undecided_receivers(export))
        for node in sure | not_ruled_out(likely):
            if node is not export.node and not node.compiled_after(export.node):
                receivers.add(node)
        return receivers

    def _make_selection_key(self, export: Export) -> SelectionKey:
        tags = self.hosts.shared_tags(export)
        values = tuple(str(export.parameters.get(name)) for name in _SELECTING_PARAMETERS)
        return SelectionKey(export.type, values, tags, None if tags else export.family)

    def _find_with_unknown_collector(self, type_: str) -> set[Node]:
        """Return the nodes that may collect the type with a collector that is in no manifest."""
        nodes = set()
        untraced = self._copies.untraced.where(copy=lambda copy: copy.type == type_)
        for flows in (self._copies.of_type(type_), untraced):
            nodes.update(flows.where(collected_at=lambda at: not at.collector).receivers)
        return nodes

    def _likely_receivers(
        self, export: Export, duplicates: Iterable[Export], holders: set[Node]
    ) -> set[Node]:
        """Return the nodes whose copies of similar exports suggest that they collect this one."""
        key = self.selection_key(export)
        nodes = self._selecting(key) - holders
        for duplicate in duplicates:
            # Untagged exports of one title are similar, whichever line declares them.
            other_key = self.selection_key(duplicate)
            if other_key != key and other_key._replace(family=key.family) == key:
                nodes.update(self._copies.of_export(duplicate).receivers)
        if export.explicit_tags and not key.tags:
            # Each of its tags names its host, so a collector may be asking for just one host.
            # Only a node that already holds several such exports is expected to take another.
            nodes &= self._holding_several(key)
        if nodes and holders:
            nodes -= self._find_collecting_another_subset(export, holders)
        return nodes

    def _find_holding_several(self, key: SelectionKey) -> set[Node]:
        """Return the nodes that hold copies of more than one export with this key."""
        copies_held = self._flows(key).receiver.counts()
        return {node for node, copies in copies_held.items() if copies > 1}

    def _find_selecting(self, key: SelectionKey) -> set[Node]:
        """Return the nodes whose collectors, judged by their copies, select exports of this key."""
        overlapping_keys: set[SelectionKey] = set()
        for tag in key.tags:
            overlapping_keys.update(self._received_keys_by_tag(key.type).get((key.values, tag), ()))

        nodes = set(self._flows(key).receivers)
        # A node is assumed to ask only for tags that all of its copies have in common.
        common_tags: dict[Node, frozenset[str]] = {}
        for other in overlapping_keys:
            for node in self._flows(other).receivers:
                if other.tags <= key.tags:
                    nodes.add(node)
                else:
                    common_tags[node] = common_tags.get(node, other.tags) & other.tags
        nodes.update(node for node, tags in common_tags.items() if tags <= key.tags)
        return nodes - self._find_skipping(key, nodes)

    def _find_skipping(self, key: SelectionKey, nodes: set[Node]) -> set[Node]:
        """Return the nodes that compiled after an export with this key was made, and left it.

        They select by something that is not in the key.
        """
        exports = self._exports_by_key(key.type)[key]
        export_times = sorted(export.node.compile_time for export in exports if export.active)
        flows = self._flows(key).where(export=lambda export: export.active)
        collected = flows.where_receiver_ran_since().receiver.counts()
        skipping = set()
        for node in nodes:
            available = bisect_left(export_times, node.compile_time)
            if available > collected[node]:
                skipping.add(node)
        return skipping

    def _find_collecting_another_subset(self, export: Export, holders: set[Node]) -> set[Node]:
        """Return the nodes that collect another part of the similar exports, and so not this one.

        Say that lb1 holds web1 and web2, and lb2 holds web3, though all three are tagged alike. The
        two must then select by some parameter. So for web1's export, this returns lb2.
        """
        similar = self._flows(self.selection_key(export)).where(export=lambda other: other.active)
        to_others = similar.unless(receiver=lambda node: node in holders)

        # Where two classes collect one export, either may be a monitor that collects every part.
        classes = to_others.collected_at.mapped(lambda at: at.code_name)
        class_counts = Counter(other for other, _ in to_others.export.paired_with(classes))
        may_collect_all = to_others.where(export=lambda other: class_counts[other] > 1).receivers

        nodes = set()
        for code_name, flows in self._copies.of_export(export).by_collecting_code():
            receiver = flows.receivers[0]
            subset = {*similar.to(receiver).exports, *self._fleet.exports.of_node(receiver)}
            inside = to_others.where(export=subset.__contains__)
            outside = to_others.unless(export=subset.__contains__)
            # Rule out a node that runs the receiver's class, and has an export that it lacks.
            for other_code_name, other_flows in outside.by_collecting_code():
                if other_code_name == code_name:
                    nodes.update(other_flows.receivers)
            # Rule out a node that has no export in common with the receiver, whatever its class.
            nodes |= set(to_others.receivers).difference(inside.receivers, may_collect_all)
        return nodes

    def _group_received_keys_by_tag(
        self, type_: str
    ) -> dict[tuple[tuple[str, ...], str], list[SelectionKey]]:
        """Return the keys of the exports that some node holds, by their values and each tag."""
        keys = defaultdict(list)
        for key, exports in self._exports_by_key(type_).items():
            if any(self._copies.is_received(export) for export in exports):
                for tag in key.tags:
                    keys[key.values, tag].append(key)
        return keys
