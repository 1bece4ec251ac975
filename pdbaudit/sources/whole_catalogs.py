"""Turns whole catalogs and facts into `Catalogs`, the reduced form that audits read.

They come in PuppetDB's wire format, from an export archive or from Puppet's compiler. Each resource
is sorted into an export, a copy (collected from another node), or one that the node declares.
"""

import json
import re
import zlib
from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from pdbaudit.common.grouping import Numbering
from pdbaudit.fleet import classifier
from pdbaudit.fleet.addresses import NETWORK_FACTS
from pdbaudit.fleet.catalogs import Catalogs, Node, NodeResources, SettledNode, StoredExport
from pdbaudit.fleet.classifier import Containment, Expansions, Role
from pdbaudit.fleet.codes import NONE, Codes, codes, marked
from pdbaudit.fleet.selection import Needs, Relationship
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.records import ShapeError, parse_time, require_shallow

_canonical_json = json.JSONEncoder(sort_keys=True).encode
_PARAMETER_OF_EDGE = {
    "required-by": "require",
    "subscription-of": "subscribe",
    "before": "before",
    "notifies": "notify",
}


class WireReference(Struct):
    """A resource's type and title. Each Wire class mirrors a record of PuppetDB's wire format."""

    type: str
    title: str

    @property
    def ref(self) -> Ref:
        return Ref(self.type, self.title)


class WireResource(WireReference):
    exported: bool
    parameters: dict[str, Any]
    tags: list[str] | None = None
    file: str | None = None
    line: int | None = None


class WireEdge(Struct):
    source: WireReference
    target: WireReference
    relationship: str


class WireCatalog(Struct):
    certname: str
    producer_timestamp: str
    resources: list[WireResource]
    edges: list[WireEdge] | None = None
    environment: str | None = None
    producer: str | None = None


class WireFacts(Struct):
    certname: str
    values: dict[str, Any]
    environment: str | None = None


@dataclass(frozen=True)
class _ReducedCatalog:
    """One node's catalog. Its arrays hold positions in the builder's resources and containers."""

    node: Node  # without its facts
    exports: list[StoredExport]  # their `node` is set only when all nodes are known
    copies: Codes
    collected_in: Codes
    declared: Codes


class CatalogsBuilder:
    """Builds `Catalogs` from one catalog at a time, so that none need stay in memory whole."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._wanted_facts = None if needs.everything else needs.facts
        self.catalogs: dict[str, _ReducedCatalog] = {}
        self.facts: dict[str, Node] = {}
        self._fact_names: set[str] = set()
        self._code_names: set[str] = set()
        self._resources: Numbering[Resource] = Numbering()
        self._containers: Numbering[Ref] = Numbering()
        self._expansions: Expansions = {}
        self._has_edges = False
        # Each node's resources as compressed JSON, for queries that need more than audits do.
        self._compressed: dict[str, bytes] = {}

    def add_facts(self, facts: WireFacts) -> None:
        self._fact_names.update(facts.values)
        kept = facts.values
        if self._wanted_facts is not None:
            names = kept.keys() & self._wanted_facts
            if self._needs.network_facts:
                names.update(name for name in kept if re.match(NETWORK_FACTS, name))
            kept = {name: kept[name] for name in names}
        require_shallow(kept.values())
        self.facts[facts.certname] = Node(facts.certname, facts.environment, facts=kept)

    def add_catalog(self, catalog: WireCatalog) -> None:
        compiled = parse_time(catalog.producer_timestamp, "producer_timestamp")
        node = Node(catalog.certname, catalog.environment, True, compiled, None, catalog.producer)
        # Before 7.20, PuppetDB could hold two catalogs of one node.
        earlier = self.catalogs.get(catalog.certname)
        if earlier and earlier.node.compiled_after(node):
            return
        if self._needs.everything:
            encoded = msgspec.json.encode(catalog.resources)
            self._compressed[catalog.certname] = zlib.compress(encoded, 1)
        containment = Containment()
        for edge in catalog.edges or ():
            self._has_edges = True
            if edge.relationship == "contains":
                containment.add(edge.source.ref, edge.target.ref)

        roles, expansions = [], Expansions()
        for wire in catalog.resources:
            role = classifier.role_of(wire.type, wire.exported, wire.file, wire.tags or ())
            roles.append(role)
            if role in (Role.EXPORT, Role.COPY):
                classifier.add_expansion(expansions, containment.expansion(wire.ref))
        classifier.add_expansion(self._expansions, expansions)
        wrapped_files = classifier.wrapped_files(expansions, self._needs)

        exported, inner_fragments = [], set()
        copies, collected_in, declared = [], [], []
        for wire, role in zip(catalog.resources, roles, strict=True):
            if role is Role.EXPORT:
                exported.append(wire)
            elif role is Role.COPY:
                copies.append(self._resource_code(wire, wire.parameters))
                container = containment.collected_in(wire.ref)
                collected_in.append(self._containers.code(container) if container else NONE)
            elif role is Role.INNER_FRAGMENT:
                inner_fragments.add(wire.title)
            elif wrapped_files and wire.ref in wrapped_files:
                declared.append(self._resource_code(wire, wire.parameters))
            else:
                declared.append(self._resource_code(wire, _needed_parameters(wire, self._needs)))
            self._code_names.add(wire.title if wire.type == "Class" else wire.type)

        self.catalogs[catalog.certname] = _ReducedCatalog(
            node,
            [_build_export(wire, containment, inner_fragments) for wire in exported],
            codes(copies),
            codes(collected_in),
            codes(declared),
        )

    def _resource_code(self, wire: WireResource, parameters: dict[str, Any]) -> int:
        """Return the resource's position in the fleet's list, which has equal ones only once."""
        values = wire.type, wire.title, parameters, wire.file, wire.line
        key = _canonical_json(values)
        if key in self._resources.codes:
            return self._resources.codes[key]
        require_shallow(parameters.values())
        return self._resources.code(key, Resource(*values))

    def build(self, origin: str, clock: datetime, doubt: str = "") -> Catalogs:
        """Return the fleet of all that was added, which must include at least one catalog.

        `doubt` says why the source may be incomplete, and is empty if it is whole.
        """
        nodes, exports = [], []
        with_catalog, copies, collected_in, declared = [], [], [], []
        for code, name in enumerate(sorted({*self.catalogs, *self.facts})):
            node = self.facts.get(name) or Node(name)
            if catalog := self.catalogs.get(name):
                node = replace(catalog.node, facts=node.facts)
                exports += [replace(export, node=code) for export in catalog.exports]
                with_catalog.append(code)
                copies.append(catalog.copies)
                collected_in.append(catalog.collected_in)
                declared.append(catalog.declared)
            nodes.append(node)

        def as_columns(by_node: list[Codes]) -> tuple[Codes, Codes]:
            """Return a column of nodes and one of resources, given the resources of each node."""
            sizes = [len(resources) for resources in by_node]
            return np.repeat(codes(with_catalog), sizes), np.concatenate(by_node)

        return Catalogs(
            origin,
            clock,
            nodes,
            exports,
            self._resources.values,
            self._containers.values,
            copies=NodeResources(*as_columns(copies), np.concatenate(collected_in)),
            declared=NodeResources(*as_columns(declared)),
            expansions=self._expansions,
            code_names=classifier.code_names(self._code_names),
            fact_names=frozenset(self._fact_names),
            has_edges=self._has_edges,
            has_node_states=False,
            whole_catalog=partial(_decompress, dict(self._compressed)),
            doubt=doubt,
        )

    def over(self, stored: Catalogs, settled: Container[str] = ()) -> Catalogs:
        """Return the stored fleet, with the added catalogs in place of their nodes' stored ones.

        The nodes whose certnames are in `settled` become `SettledNode`s.
        """
        nodes = [_as_settled(node) if node.name in settled else node for node in stored.nodes]
        if not self.catalogs:
            return replace(stored, nodes=nodes)
        fresh = self.build(stored.origin, stored.clock)
        code_by_name = {node.name: code for code, node in enumerate(stored.nodes)}
        stored_codes = [code_by_name[node.name] for node in fresh.nodes]
        is_replaced = marked(codes(stored_codes), len(stored.nodes))

        def merge(old: NodeResources, new: NodeResources) -> NodeResources:
            """Return the old rows of the other nodes, then the new rows with their codes moved."""
            kept = ~is_replaced[old.node]
            # Declared resources have an empty column of containers.
            old_containers = old.container[kept] if len(old.container) else old.container
            moved = np.where(new.container == NONE, NONE, new.container + len(stored.containers))
            return NodeResources(
                np.concatenate([old.node[kept], codes(stored_codes)[new.node]]),
                np.concatenate([old.resource[kept], new.resource + len(stored.resources)]),
                np.concatenate([old_containers, moved]),
            )

        exports = [export for export in stored.exports if not is_replaced[export.node]]
        exports += [replace(export, node=stored_codes[export.node]) for export in fresh.exports]
        inferred = [group for group in stored.inferred if group.certname not in self.catalogs]
        return replace(
            stored,
            nodes=nodes,
            exports=exports,
            resources=[*stored.resources, *fresh.resources],
            containers=[*stored.containers, *fresh.containers],
            copies=merge(stored.copies, fresh.copies),
            declared=merge(stored.declared, fresh.declared),
            expansions={**stored.expansions, **fresh.expansions},
            code_names=stored.code_names | fresh.code_names,
            inferred=frozenset(inferred),
            edge_source=None,
            whole_catalog=lambda name: fresh.whole_catalog(name) or stored.whole_catalog(name),
        )


def _decompress(compressed: Mapping[str, bytes], certname: str) -> dict[Ref, dict[str, Any]]:
    """Return a node's resources as wire records, or none if they were not kept."""
    if certname not in compressed:
        return {}
    records = {}
    for record in msgspec.json.decode(zlib.decompress(compressed[certname])):
        tags = record.pop("tags")
        if tags is not None:
            record["tags"] = sorted({tag.lower() for tag in tags})
        records[Ref(record["type"], record["title"])] = record
    return records


def _as_settled(node: Node) -> Node:
    return SettledNode(*(getattr(node, field.name) for field in fields(node)))


def _needed_parameters(declared: WireResource, needs: Needs) -> dict[str, Any]:
    """Return all parameters of a declared resource if audits read them, or else its names."""
    parameters = declared.parameters
    if classifier.keeps_parameters(declared.type):
        return parameters
    if classifier.drop_in_of(Resource(declared.type, declared.title, parameters), needs):
        return parameters
    return classifier.naming_parameters(parameters.get("alias"), parameters.get("name"))


def _build_export(
    wire: WireResource, containment: Containment, inner_fragments: set[str]
) -> StoredExport:
    if wire.tags is None:
        raise ShapeError("an export has no 'tags'")
    require_shallow(wire.parameters.values())
    return StoredExport(
        *(wire.type, wire.title, wire.parameters, wire.file, wire.line),
        node=NONE,
        tags=frozenset(tag.lower() for tag in wire.tags),
        containers=containment.code_around(wire.ref),
        expanded=containment.is_expanded(wire.ref, inner_fragments),
    )


def find_relationships(
    edges: Iterable[tuple[str, Ref, str, Ref]], wanted: Mapping[str, Set[Ref]]
) -> set[Relationship]:
    """Return the relationships that have, at either end, a resource that is wanted of their node.

    Each edge is a certname, the resource that is applied first, the kind of edge, and the other.
    """
    relationships = set()
    for certname, first, kind, second in edges:
        parameter, refs = _PARAMETER_OF_EDGE.get(kind), wanted.get(certname, ())
        if parameter is None or not (first in refs or second in refs):
            continue
        if parameter in ("require", "subscribe"):
            relationships.add(Relationship(certname, second, parameter, first))
        else:
            relationships.add(Relationship(certname, first, parameter, second))
    return relationships
