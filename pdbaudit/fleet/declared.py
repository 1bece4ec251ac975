"""The resources that nodes declare for themselves, those inside collected defines included."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.columns import Column
from pdbaudit.puppet.resources import Ref, Resource, reference_refs


class DeclaredResources:
    def __init__(self, catalogs: Catalogs) -> None:
        self._node = Column(catalogs.nodes, catalogs.declared.node)
        self._resource = Column(catalogs.resources, catalogs.declared.resource)
        self._by_reference: dict[str, dict[Ref, list[Resource]]] = {}

    def of_type(self, type_: str) -> Sequence[Resource]:
        return self._by_type.get(type_, ())

    def instances_of(self, code_name: str) -> Sequence[Resource]:
        """The instances of a class, a define or a node block."""
        return self._by_code_name.get(code_name, ())

    def known_as(self, name: Ref) -> Sequence[Resource]:
        """Those that a relationship finds by this name."""
        if name.type not in self._by_reference:
            found = self._by_reference[name.type] = defaultdict(list)
            for resource in self.of_type(name.type):
                for each in reference_refs(resource):
                    found[each].append(resource)
        return self._by_reference[name.type].get(name, ())

    def nodes_with(self, resource: Resource) -> list[Node]:
        return self._node[self._resource.groups[resource]].distinct

    def on(self, node: Node) -> list[Resource]:
        return ResourcesByNode(self._node, self._resource)[node]

    def by_node(self, types: Collection[str]) -> "ResourcesByNode":
        rows = np.flatnonzero(self._resource.passes(lambda resource: resource.type in types))
        return ResourcesByNode(self._node[rows], self._resource[rows])

    @cached_property
    def _by_type(self) -> dict[str, list[Resource]]:
        return grouped(self._resource.distinct, lambda resource: resource.type)

    @cached_property
    def _by_code_name(self) -> dict[str, list[Resource]]:
        return grouped(self._resource.distinct, lambda resource: resource.ref.code_name)


class ResourcesByNode:
    def __init__(self, node: Column[Node], resource: Column[Resource]) -> None:
        self._node, self._resource = node, resource

    def __getitem__(self, node: Node) -> list[Resource]:
        return list(filter(None, self._resource[self._node.groups.get(node, slice(0))]))
