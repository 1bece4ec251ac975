"""Whole catalogs and facts, in PuppetDB's wire format, reduced to what audits read."""

import json
import zlib
from collections.abc import Container, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from pdbaudit.fleet import classifier
from pdbaudit.fleet.catalogs import Catalogs, Node, NodeResources, SettledNode, StoredExport
from pdbaudit.fleet.classifier import Containment, Expansions, Role
from pdbaudit.fleet.codes import NONE, Codes, codes, marked
from pdbaudit.fleet.selection import Needs
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.numbering import Numbering
from pdbaudit.sources.records import ShapeError, moment, require_shallow

_canonical_json = json.JSONEncoder(sort_keys=True).encode


class WireReference(Struct):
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
class _Classified:
    """One node's catalog. Nodes get their codes only when all are known."""

    environment: str | None
    compiled: datetime
    producer: str | None
    exports: list[StoredExport]
    copies: Codes
    collected_in: Codes
    declared: Codes


class CatalogsBuilder:
    """Takes catalogs one at a time and in any order, so that none need stay in memory."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._wanted_facts = None if needs.everything else needs.facts
        self.catalogs: dict[str, _Classified] = {}
        self.facts: dict[str, Node] = {}
        self._fact_names: set[str] = set()
        self._code_names: set[str] = set()
        self._resources: Numbering[Resource] = Numbering()
        self._containers: Numbering[Ref] = Numbering()
        self._expansions: Expansions = {}
        self._has_edges = False
        # Each node's resources as compressed JSON, for queries that need more than audits do.
        self._packed: dict[str, bytes] = {}

    def add_facts(self, facts: WireFacts) -> None:
        self._fact_names.update(facts.values)
        kept = facts.values
        if self._wanted_facts is not None:
            kept = {name: kept[name] for name in kept.keys() & self._wanted_facts}
        require_shallow(kept.values())
        self.facts[facts.certname] = Node(facts.certname, facts.environment, facts=kept)

    def add_catalog(self, catalog: WireCatalog) -> None:
        compiled = moment(catalog.producer_timestamp, "producer_timestamp")
        # Before 7.20, PuppetDB could hold two catalogs of one node.
        if (rival := self.catalogs.get(catalog.certname)) and rival.compiled > compiled:
            return
        if self._needs.everything:
            self._packed[catalog.certname] = zlib.compress(
                msgspec.json.encode(catalog.resources), 1
            )
        containment = Containment()
        for edge in catalog.edges or ():
            self._has_edges = True
            if edge.relationship == "contains":
                containment.add(edge.source.ref, edge.target.ref)

        roles, expansions = [], Expansions()
        for each in catalog.resources:
            roles.append(classifier.role_of(each.type, each.exported, each.file, each.tags or ()))
            if roles[-1] in (Role.EXPORT, Role.COPY):
                classifier.add_expansion(expansions, containment.expansion(each.ref))
        classifier.add_expansion(self._expansions, expansions)
        wrapped_files = classifier.wrapped_files(expansions, self._needs)

        exported, inner_fragments = [], set()
        copies, collected_in, declared = [], [], []
        for each, role in zip(catalog.resources, roles, strict=True):
            if role is Role.EXPORT:
                exported.append(each)
            elif role is Role.COPY:
                copies.append(self._code(each, each.parameters))
                container = containment.collected_in(each.ref)
                collected_in.append(self._containers.code(container) if container else NONE)
            elif role is Role.INNER_FRAGMENT:
                inner_fragments.add(each.title)
            elif wrapped_files and each.ref in wrapped_files:
                declared.append(self._code(each, each.parameters))
            else:
                declared.append(self._code(each, _kept_parameters(each, self._needs)))
            self._code_names.add(each.title if each.type == "Class" else each.type)

        exports = [_export(each, containment, inner_fragments) for each in exported]
        held = map(codes, (copies, collected_in, declared))
        self.catalogs[catalog.certname] = _Classified(
            catalog.environment, compiled, catalog.producer, exports, *held
        )

    def _code(self, resource: WireResource, parameters: dict[str, Any]) -> int:
        values = resource.type, resource.title, parameters, resource.file, resource.line
        key = _canonical_json(values)
        if key in self._resources.codes:
            return self._resources.codes[key]
        require_shallow(parameters.values())
        return self._resources.code(key, Resource(*values))

    def build(self, origin: str, clock: datetime, doubt: str = "") -> Catalogs:
        """It needs at least one catalog."""
        nodes, exports = [], []
        holders, copies, collected_in, declared = [], [], [], []
        for code, name in enumerate(sorted({*self.catalogs, *self.facts})):
            node = self.facts.get(name) or Node(name)
            if catalog := self.catalogs.get(name):
                environment, compiled = catalog.environment, catalog.compiled
                node = Node(name, environment, True, compiled, node.facts, catalog.producer)
                exports += [replace(export, node=code) for export in catalog.exports]
                holders.append(code)
                copies.append(catalog.copies)
                collected_in.append(catalog.collected_in)
                declared.append(catalog.declared)
            nodes.append(node)

        def flattened(by_node: list[Codes]) -> tuple[Codes, Codes]:
            return np.repeat(codes(holders), list(map(len, by_node))), np.concatenate(by_node)

        return Catalogs(
            origin,
            clock,
            nodes,
            exports,
            self._resources.values,
            self._containers.values,
            copies=NodeResources(*flattened(copies), np.concatenate(collected_in)),
            declared=NodeResources(*flattened(declared)),
            expansions=self._expansions,
            code_names=classifier.code_names(self._code_names),
            fact_names=frozenset(self._fact_names),
            has_edges=self._has_edges,
            has_node_states=False,
            whole_catalog=partial(_unpacked, dict(self._packed)),
            doubt=doubt,
        )

    def over(self, stored: Catalogs, settled: Container[str] = ()) -> Catalogs:
        """The stored fleet, with these catalogs in place of their nodes'."""
        if not self.catalogs:
            return stored
        fresh = self.build(stored.origin, stored.clock)
        by_name = {node.name: code for code, node in enumerate(stored.nodes)}
        places = [by_name[node.name] for node in fresh.nodes]
        is_replaced = marked(codes(places), len(stored.nodes))

        def joined(old: NodeResources, new: NodeResources) -> NodeResources:
            kept = ~is_replaced[old.node]
            containers = np.where(
                new.container == NONE, NONE, new.container + len(stored.containers)
            )
            return NodeResources(
                np.concatenate([old.node[kept], codes(places)[new.node]]),
                np.concatenate([old.resource[kept], new.resource + len(stored.resources)]),
                np.concatenate([old.container[kept[: len(old.container)].nonzero()], containers]),
            )

        exports = [export for export in stored.exports if not is_replaced[export.node]]
        exports += (replace(export, node=places[export.node]) for export in fresh.exports)
        return replace(
            stored,
            nodes=[_settled(node) if node.name in settled else node for node in stored.nodes],
            exports=exports,
            resources=[*stored.resources, *fresh.resources],
            containers=[*stored.containers, *fresh.containers],
            copies=joined(stored.copies, fresh.copies),
            declared=joined(stored.declared, fresh.declared),
            expansions={**stored.expansions, **fresh.expansions},
            code_names=stored.code_names | fresh.code_names,
            inferred=frozenset(
                each for each in stored.inferred if each.certname not in self.catalogs
            ),
            edge_source=None,
            whole_catalog=lambda name: fresh.whole_catalog(name) or stored.whole_catalog(name),
        )


def _unpacked(packed: Mapping[str, bytes], certname: str) -> dict[Ref, dict[str, Any]]:
    found = {}
    if certname in packed:
        for each in msgspec.json.decode(zlib.decompress(packed[certname])):
            tags = each.pop("tags")
            if tags is not None:
                each["tags"] = sorted(set(map(str.lower, tags)))
            found[Ref(each["type"], each["title"])] = each
    return found


def _settled(node: Node) -> Node:
    return SettledNode(*(getattr(node, each.name) for each in fields(node)))


def _kept_parameters(own: WireResource, needs: Needs) -> dict[str, Any]:
    if classifier.keeps_parameters(own.type):
        return own.parameters
    if classifier.drop_in_of(Resource(own.type, own.title, own.parameters), needs):
        return own.parameters
    return classifier.naming_parameters(own.parameters.get("alias"), own.parameters.get("name"))


def _export(
    wire: WireResource, containment: Containment, inner_fragments: set[str]
) -> StoredExport:
    if wire.tags is None:
        raise ShapeError("an export has no 'tags'")
    require_shallow(wire.parameters.values())
    return StoredExport(
        *(wire.type, wire.title, wire.parameters, wire.file, wire.line),
        node=NONE,
        tags=frozenset(map(str.lower, wire.tags)),
        containers=containment.code_around(wire.ref),
        expanded=containment.is_expanded(wire.ref, inner_fragments),
    )
