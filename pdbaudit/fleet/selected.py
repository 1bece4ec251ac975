"""A selection applied to a fleet. A value that matches nothing is refused, not passed as clean."""

from collections.abc import Iterable
from functools import cached_property

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Copy, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Selection, refuse_unknown, selected_nodes
from pdbaudit.puppet.names import code_name


class SelectedFleet:
    def __init__(self, fleet: Fleet, selection: Selection) -> None:
        self.fleet, self.selection = fleet, selection
        self.exports = set(self._selected_exports())
        self.families = {export.family for export in self.exports}
        self._types = {family.type for family in self.families}
        self._refuse_what_no_export_has()
        # One end of a flow may be the node, and the other in the environment.
        self._ends: list[set[Node]] = []
        for part in (
            Selection(nodes=selection.nodes),
            Selection(environments=selection.environments),
        ):
            if part != Selection():
                self._ends.append(selected_nodes(fleet.nodes, part))
        self._exporters, self._receivers = (
            selected_nodes(fleet.nodes, Selection(nodes=names))
            for names in (selection.exporters, selection.receivers)
        )

    def _selected_exports(self) -> Iterable[Export]:
        fleet, selection = self.fleet, self.selection
        selects_tags = selection.tag_test(export.tags for export in fleet.exports)
        for export in fleet.exports:
            if not (selection.selects_type(export.type) and selects_tags(export.tags)):
                continue
            if not selection.targets or selection.selects_targets(fleet.concats.targets(export)):
                yield export

    def _refuse_what_no_export_has(self) -> None:
        fleet, selection = self.fleet, self.selection
        types = set(fleet.exports.types)
        refuse_unknown("No export has the type", selection.types, types, code_name)
        if selection.tags:
            tags = set().union(*(export.tags for export in fleet.exports))
            refuse_unknown("No export has the tag", selection.tags, tags, _tag_name)
        if selection.targets:
            targets = set().union(*map(fleet.concats.targets, fleet.exports))
            refuse_unknown("No export has the target", selection.targets, targets)
        if selection.narrows_exports and not self.exports:
            raise CannotAuditError("No export matches all of --type, --tag and --target together.")

    def rows(self, rows: Flows) -> Flows:
        """The rows whose export, and one of whose ends, are selected."""
        if self.selection.narrows_exports:
            rows = rows.where(origin=self._has_origin)
        return self.by_ends(rows)

    def by_ends(self, rows: Flows) -> Flows:
        for nodes in self._ends:
            rows = rows.where(either_end=nodes.__contains__)
        if self.selection.exporters:
            rows = rows.where(exporter=self._exporters.__contains__)
        if self.selection.receivers:
            rows = rows.where(receiver=self._receivers.__contains__)
        return rows

    def has_receiver(self, node: Node) -> bool:
        return node in self._receivers and self.has_node(node)

    def sent(self, rows: Flows) -> Flows:
        """The rows whose export and exporter are selected, wherever they lead."""
        return rows.where(export=self.exports.__contains__, exporter=self._exporters.__contains__)

    def has_node(self, node: Node) -> bool:
        return all(node in nodes for nodes in self._ends)

    def _has_origin(self, origin: Export | Copy) -> bool:
        if isinstance(origin, Export):
            return origin in self.exports
        if origin.candidates:
            return not self.exports.isdisjoint(origin.candidates)
        return (
            origin.type in self._types
            and self.selection.selects_tags(origin.explicit_tags)
            and self.selection.selects_targets(self.fleet.concats.targets(origin))
        )

    @cached_property
    def traced(self) -> Flows:
        return self.rows(self.fleet.copies.traced)

    @cached_property
    def untraced(self) -> Flows:
        return self.rows(self.fleet.copies.untraced)

    def flows(self, via: str = "collector") -> Flows:
        """`via` is collector, query or all."""
        parts = [] if via == "query" else [self.traced, self.untraced]
        if via != "collector":
            parts.append(self.rows(self.fleet.queries.flows))
        return Flows.joined(parts)

    def listed_exports(self) -> list[Export]:
        """The selected exports of active nodes that start or end on a selected node."""
        active = list(filter(self.exports.__contains__, self.fleet.exports.active))
        active = [export for export in active if export.node in self._exporters]
        if not (self._ends or self.selection.receivers):
            return active
        reaching = set(self.traced.exports)
        if self.selection.receivers:
            return list(filter(reaching.__contains__, active))
        return [export for export in active if export in reaching or self.has_node(export.node)]


def _tag_name(typed: str) -> str:
    return typed.strip().lower()
