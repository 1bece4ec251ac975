"""Lookups of the resources that nodes declare themselves, and of the nodes that run some code.

A declared resource is neither exported nor collected, but it may be inside a collected define.
Nodes that have the very same resource share one `Resource` object.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.exports import Exports
from pdbaudit.puppet.resources import Ref, Resource, refs_to

ResourcesByNode = defaultdict[Node, list[Resource]]


class DeclaredResources:
    """The declared resources of all nodes, as far as the source has read them."""

    def __init__(self, catalogs: Catalogs) -> None:
        self._node = Column(catalogs.nodes, catalogs.declared.node)
        self._resource = Column(catalogs.resources, catalogs.declared.resource)
        self._by_reference = cache(self._index_references)
        resources = self._resource.distinct
        self._by_type = grouped(resources, lambda resource: resource.type)
        self._by_code_name = grouped(resources, lambda resource: resource.ref.code_name)

    def of_type(self, type_: str) -> Sequence[Resource]:
        return self._by_type.get(type_, ())

    def instances_of(self, code_name: str) -> Sequence[Resource]:
        """Return the resources that stand for a class, a define or a node block."""
        return self._by_code_name.get(code_name, ())

    def known_as(self, reference: Ref) -> Sequence[Resource]:
        """Return the resources that a reference such as `File['/a']` finds, by any name."""
        return self._by_reference(reference.type).get(reference, ())

    def _index_references(self, type_: str) -> Mapping[Ref, list[Resource]]:
        resources = defaultdict(list)
        for resource in self.of_type(type_):
            for reference in refs_to(resource):
                resources[reference].append(resource)
        return resources

    def nodes_with(self, resource: Resource) -> list[Node]:
        """Return the nodes that declare this resource."""
        return self._node[self._resource.groups[resource]].distinct

    def on(self, node: Node) -> list[Resource]:
        """Return the resources that a node declares."""
        rows = self._node.groups.get(node, slice(0))
        return [resource for resource in self._resource[rows] if resource]

    def by_node(self, types: Collection[str]) -> ResourcesByNode:
        """Return each node's resources of these types, in the order in which they were read."""
        rows = self._resource.passes(lambda resource: resource.type in types)
        by_node: ResourcesByNode = defaultdict(list)
        for node, resource in zip(self._node[rows], self._resource[rows], strict=True):
            assert node and resource
            by_node[node].append(resource)
        return by_node


class Instances:
    """`instances.of(code_name)` says which nodes run a class, a define or a node block."""

    def __init__(self, declared: DeclaredResources, exports: Exports, copies: CopyIndex) -> None:
        self._declared = declared
        self._exports = exports
        self._copies = copies
        self.of = cache(self._of)

    def _of(self, code_name: str) -> Mapping[Node, list[Resource]]:
        """Return each node's instances of the code: declared, collected, or exported and used."""
        instances: dict[Node, list[Resource]] = defaultdict(list)
        for resource in self._declared.instances_of(code_name):
            for node in self._declared.nodes_with(resource):
                instances[node].append(resource)
        flows = self._copies.of_type(code_name)
        for node, copy in flows.receiver.paired_with(flows.copy):
            instances[node].append(copy)
        for export in self._exports.of_type(code_name):
            if export.active and export.expanded:
                instances[export.node].append(export)
        return dict(instances)
