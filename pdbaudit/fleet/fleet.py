"""`Fleet` is what the checks read: built once from the catalogs and the manifests, never changed.

A command that is given --tag, --node or the like reports on a `SelectedFleet`. A simulation changes
no fleet: it makes new catalogs, with `rewritten` and `deactivated`, and builds another from those.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.verdict import Verdict
from pdbaudit.common.wording import nearest
from pdbaudit.fleet.attribution import Attribution
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, Node, NodeResources, StoredExport
from pdbaudit.fleet.codes import NONE, codes, pair_keys
from pdbaudit.fleet.collectors import CollectorIndex, SelfCollection
from pdbaudit.fleet.concats import Concats
from pdbaudit.fleet.copies import CopyIndex, trace_copies
from pdbaudit.fleet.declared import DeclaredResources, Instances
from pdbaudit.fleet.exports import Export, Exports, NodeRow
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.fleet.locations import Locator
from pdbaudit.fleet.not_checked import Notice
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.fleet.queries import QueryIndex
from pdbaudit.fleet.selection import Selection, refuse_unknown, selected_nodes
from pdbaudit.manifests import Collector, Manifests, no_manifests
from pdbaudit.puppet.resources import Ref, Resource, code_name


@dataclass(frozen=True, eq=False)
class Fleet:
    """All nodes, with what they export, collect and declare."""

    catalogs: Catalogs  # what the source read, less the exports and copies, which are below
    nodes: Sequence[Node]
    exports: Exports
    copies: CopyIndex  # the collected resources, as flows from their exports
    declared: DeclaredResources  # the resources that are neither exported nor collected
    instances: Instances  # which nodes run a class, a define or a node block
    collectors: CollectorIndex  # empty without manifests
    queries: QueryIndex  # the queries that nodes send, and their flows; empty without manifests
    self_collection: SelfCollection  # whether a node collects its own export
    concats: Concats
    locate: Locator
    has_manifests: bool
    notices: tuple[Notice, ...]  # where the manifests do not fit the catalogs
    disputed: Set[CopyGroup]  # their inferred container is not confirmed by the manifests

    @property
    def manifests(self) -> Manifests:
        """The manifests, which are empty if none were given."""
        return self.collectors.manifests

    @property
    def flows_by_via(self) -> tuple[Flows, Flows]:
        """The traced flows via collectors, and those via queries: two tables, to save memory."""
        return self.copies.traced, self.queries.flows

    def flows_of(self, exports: Collection[Export]) -> Flows:
        """Return the flows of some exports or rows: first via collectors, and then via queries."""
        collected = self.copies.of_exports(sorted(e for e in exports if not isinstance(e, NodeRow)))
        return Flows.joined([collected, self.queries.flows.where(export=set(exports).__contains__)])

    def has_fact(self, dotted: str) -> bool:
        """Return whether any node has a fact, among those that were read."""
        return any(node.fact(dotted) is not None for node in self.nodes)

    def nearest_fact(self, dotted: str) -> str | None:
        """Return the fact that is most like one which no node has, or None if none is close."""
        root, dot, rest = dotted.partition(".")
        if root not in self.catalogs.fact_names:
            close = nearest(root, self.catalogs.fact_names)
            return f"{close}{dot}{rest}" if close else None
        paths: set[str] = set()
        for node in self.nodes:
            paths.update(node.facts_below(root))
        return nearest(dotted, paths)

    @cached_property
    def environments(self) -> set[str | None]:
        return {node.environment for node in self.nodes}


def build_fleet(
    catalogs: Catalogs,
    manifests: Manifests | None = None,
    *,
    only_on: Mapping[Collector, Collection[Node]] | None = None,
    self_collected: Mapping[tuple[Node, Ref], Verdict] | None = None,
) -> Fleet:
    """Sort the exports into families, and trace each copy to its export and its collector.

    Only a simulation passes the keyword arguments: `only_on` confines some collectors to some
    nodes, and `self_collected` says whether nodes would collect their own exports.
    """
    code = manifests or no_manifests()
    locate = Locator(code)
    exports = Exports(catalogs, locate)
    copies = trace_copies(catalogs, exports)
    declared = DeclaredResources(catalogs)
    instances = Instances(declared, exports, copies)
    recordings = {}
    for node in catalogs.nodes:
        if node.audited and node.name in catalogs.recordings:
            recordings[node] = catalogs.recordings[node.name]
    collectors = CollectorIndex(
        catalogs.nodes, exports, instances, locate, code, only_on or {}, recordings
    )
    notices: tuple[Notice, ...] = ()
    disputed: set[CopyGroup] = set()
    if manifests:
        attribution = Attribution(copies, collectors, catalogs.inferred)
        copies = attribution.copies
        notices = tuple(attribution.notices())
        disputed = attribution.disputed
    self_collection = SelfCollection(copies, collectors, self_collected or {})
    is_whole = bool(catalogs.recordings)  # --compile and preview read whole catalogs
    stored_rows = StoredRows(catalogs, declared, copies, collectors, read_whole=is_whole)
    return Fleet(
        catalogs=replace(catalogs, exports=[], copies=NodeResources()),
        nodes=catalogs.nodes,
        exports=exports,
        copies=copies,
        declared=declared,
        instances=instances,
        collectors=collectors,
        queries=QueryIndex(collectors, stored_rows),
        self_collection=self_collection,
        concats=Concats(exports, declared, copies, self_collection, code),
        locate=locate,
        has_manifests=manifests is not None,
        notices=notices,
        disputed=disputed,
    )


class SelectedFleet:
    """A selection applied to a fleet. The constructor raises if a value matches nothing."""

    def __init__(self, fleet: Fleet, selection: Selection) -> None:
        self.fleet = fleet
        self.selection = selection
        everything = [*fleet.exports, *fleet.queries.node_rows]
        # These pass --type, --tag and --target. The options about nodes are applied later.
        self.exports = {export for export in everything if self._is_selected(export)}
        self.families = {export.family for export in self.exports}
        self._types = {family.type for family in self.families}
        self._refuse_what_no_export_has()
        # A flow needs one end in each of these sets, and it need not be the same end.
        self._node_sets: list[set[Node]] = []
        if selection.nodes:
            self._node_sets.append(selected_nodes(fleet.nodes, Selection(nodes=selection.nodes)))
        if selection.environments:
            by_environment = Selection(environments=selection.environments)
            self._node_sets.append(selected_nodes(fleet.nodes, by_environment))
        self._exporters = selected_nodes(fleet.nodes, Selection(nodes=selection.exporters))
        self._receivers = selected_nodes(fleet.nodes, Selection(nodes=selection.receivers))

    def _is_selected(self, export: Export) -> bool:
        selection, concats = self.selection, self.fleet.concats
        if not (selection.selects_type(export.type) and selection.selects_tags(export.tags)):
            return False
        return not selection.targets or selection.selects_targets(concats.targets(export))

    def _refuse_what_no_export_has(self) -> None:
        fleet, selection = self.fleet, self.selection
        tags: set[str] = set()
        targets: set[str] = set()
        for export in fleet.exports:
            if selection.tags:
                tags |= export.tags
            if selection.targets:
                targets |= fleet.concats.targets(export)
        types = {*fleet.exports.types, *(row.type for row in fleet.queries.node_rows)}
        refuse_unknown("No export has the type", selection.types, types, code_name)
        refuse_unknown("No export has the tag", selection.tags, tags, lambda t: t.strip().lower())
        refuse_unknown("No export has the target", selection.targets, targets)
        if selection.narrows_exports and not self.exports:
            raise CannotAuditError("No export matches all of --type, --tag and --target together.")

    def has_node(self, node: Node) -> bool:
        """Return whether a node passes both --node and --environment."""
        return all(node in nodes for nodes in self._node_sets)

    def has_receiver(self, node: Node) -> bool:
        """Return whether a node passes --receiver too."""
        return node in self._receivers and self.has_node(node)

    def rows(self, flows: Flows) -> Flows:
        """Return the flows that pass the whole selection."""
        if self.selection.narrows_exports:
            flows = flows.where(origin=self._has_origin)
        return self.by_ends(flows)

    def by_ends(self, flows: Flows) -> Flows:
        """Return the flows whose exporter and receiver pass the selection, whatever the export."""
        for nodes in self._node_sets:
            flows = flows.where(either_end=nodes.__contains__)
        if self.selection.exporters:
            flows = flows.where(exporter=lambda node: node in self._exporters)
        if self.selection.receivers:
            flows = flows.where(receiver=lambda node: node in self._receivers)
        return flows

    def sent(self, flows: Flows) -> Flows:
        """Return the flows whose export is selected and passes --exporter, wherever they lead."""
        return flows.where(export=lambda e: e in self.exports and e.node in self._exporters)

    def _has_origin(self, origin: Export | Copy) -> bool:
        if isinstance(origin, Export):
            # A resource that has lost its `@@` is reported as an export with the position -1.
            return origin in self.exports if origin.position >= 0 else self._is_selected(origin)
        if origin.candidates:
            return not self.exports.isdisjoint(origin.candidates)
        # The copy's export is gone, so its own values must do.
        return (
            origin.type in self._types
            and self.selection.selects_tags(origin.explicit_tags)
            and self.selection.selects_targets(self.fleet.concats.targets(origin))
        )

    @cached_property
    def traced(self) -> Flows:
        """The selected copies whose export is known."""
        return self.rows(self.fleet.copies.traced)

    @cached_property
    def untraced(self) -> Flows:
        """The selected copies whose export is gone, or cannot be told from another."""
        return self.rows(self.fleet.copies.untraced)

    def flows(self, via: str = "collector") -> Flows:
        """Return the selected flows that go through a "collector", a "query", or "all"."""
        parts = []
        if via != "query":
            parts += [self.traced, self.untraced]
        if via != "collector":
            parts.append(self.rows(self.fleet.queries.flows))
        return Flows.joined(parts)

    def listed_exports(self) -> list[Export]:
        """Return the selected exports of active nodes that start or end on a selected node."""
        exports = []
        for export in self.fleet.exports.active:
            if export in self.exports and export.node in self._exporters:
                exports.append(export)
        if not (self._node_sets or self.selection.receivers):
            return exports
        flowing = {*self.traced.exports, *self.flows("query").exports}
        if self.selection.receivers:
            return [export for export in exports if export in flowing]
        return [export for export in exports if export in flowing or self.has_node(export.node)]


def rewritten(
    catalogs: Catalogs,
    exports: Iterable[Export],
    copies: Flows,
    no_longer_declared: Collection[tuple[Node, Resource]],
    newly_declared: Collection[tuple[Node, Resource]],
) -> Catalogs:
    """Return the catalogs with all exports and copies replaced, and some declared resources."""
    nodes = {node: code for code, node in enumerate(catalogs.nodes)}
    resources = {resource: code for code, resource in enumerate(catalogs.resources)}
    containers: dict[Ref, int] = {}

    def resource_code(resource: Resource) -> int:
        return resources.setdefault(resource, len(resources))

    def container_code(container: Ref | None) -> int:
        return containers.setdefault(container, len(containers)) if container else NONE

    def as_codes(pairs: Collection[tuple[Node, Resource]]) -> NodeResources:
        node_codes = codes(nodes[node] for node, _ in pairs)
        return NodeResources(node_codes, codes(resource_code(resource) for _, resource in pairs))

    old, removed, added = catalogs.declared, as_codes(no_longer_declared), as_codes(newly_declared)
    kept = ~np.isin(pair_keys(old.node, old.resource), pair_keys(removed.node, removed.resource))
    new_declared = NodeResources(
        np.concatenate([old.node[kept], added.node]),
        np.concatenate([old.resource[kept], added.resource]),
    )
    new_copies = NodeResources(
        copies.receiver.numbers(lambda node: nodes[node]),
        copies.copy.numbers(resource_code),
        copies.collected_at.numbers(lambda at: container_code(at.container)),
    )
    return replace(
        catalogs,
        exports=[_as_stored(export, nodes[export.node]) for export in exports],
        copies=new_copies,
        declared=new_declared,
        resources=list(resources),
        containers=list(containers),
    )


def _as_stored(export: Export, node: int) -> StoredExport:
    return StoredExport(
        *(export.type, export.title, export.parameters, export.file, export.line),
        node=node,
        tags=export.tags,
        containers=export.containers,
        expanded=export.expanded,
    )


def deactivated(catalogs: Catalogs, retired: Collection[Node]) -> Catalogs:
    """Return the catalogs with these nodes inactive, and all their resources gone."""
    if not retired:
        return catalogs
    is_retired = np.array([node in retired for node in catalogs.nodes])

    def remaining(rows: NodeResources) -> NodeResources:
        kept = ~is_retired[rows.node]
        containers = rows.container[kept] if len(rows.container) else rows.container
        return NodeResources(rows.node[kept], rows.resource[kept], containers)

    return replace(
        catalogs,
        nodes=[replace(node, active=False) if node in retired else node for node in catalogs.nodes],
        exports=[export for export in catalogs.exports if not is_retired[export.node]],
        copies=remaining(catalogs.copies),
        declared=remaining(catalogs.declared),
    )
