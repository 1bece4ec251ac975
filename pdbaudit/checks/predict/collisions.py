"""Predicts where two resources of one name will be in one catalog, which stops its compile.

A name is a type with a title or alias. An export can clash with another export, with a resource
that the receiver declares, or through a resource inside an exported define.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pdbaudit.checks.predict.next_run import Failure, NextRun, UncompiledNode
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector
from pdbaudit.puppet.resources import Ref, Resource, normalise_ref


@dataclass(frozen=True, eq=False)
class Collision(Failure):
    """Resources that share a name. This is harmless unless two of them reach one node."""

    name: Ref
    exports: list[Export]  # all that have the name, or expand to a resource that has it
    clashing_exports: list[Export]  # those of them that stop some node's compile
    by_node: dict[Node, list[Resource]]  # the exports and own resources that clash on each node


def find_collisions(next_run: NextRun, exports: Iterable[Export]) -> Iterator[Collision]:
    """Yield a collision for each name that one of these exports shares with another resource."""
    fleet = next_run.fleet
    names = set()
    for export in exports:
        names |= fleet.exports.expansion_of(export.ref)
        names.update(Ref(export.type, title) for title in export.names)

    shared_names = []
    for name in names:
        exported, declared = _exports_named(fleet, name), _declared_resources_named(fleet, name)
        if exported and len(exported) + len(declared) > 1:
            is_alias_or_inner = exported[0].ref != name
            shared_names.append((is_alias_or_inner, name, exported, declared))

    # Resources that share several names are one collision. Their title sorts first, and names it.
    seen = set()
    for _, name, exported, declared in sorted(shared_names):
        resources = (*exported, *declared)
        if resources not in seen:
            seen.add(resources)
            yield _predict(next_run, name, exported, declared)


def has_name(resource: Resource, name: Ref) -> bool:
    """Return whether the name is the resource's title or one of its aliases."""
    return resource.type == name.type and name.title in resource.names


def _exports_named(fleet: Fleet, name: Ref) -> list[Export]:
    """Return the active exports that have the name, or expand to a resource that has it."""
    exports = set()
    exporting_code: set[str] = set()
    for export in fleet.exports.known_as(normalise_ref(name)):
        if has_name(export, name):
            exports.add(export)
            exporting_code.update(export.containers)
    for define in fleet.exports.defines_containing(name):
        # If the define itself makes one of those exports, they are one resource and not two.
        if define.active and define.type.lower() not in exporting_code:
            exports.add(define)
    return sorted(exports)


def _declared_resources_named(fleet: Fleet, name: Ref) -> dict[Resource, set[Node]]:
    """Return the unexported resources that have the name, with the nodes that declare each."""
    declared = {}
    for resource in fleet.declared.known_as(normalise_ref(name)):
        if not has_name(resource, name):
            continue
        nodes = set(fleet.declared.nodes_with(resource))
        # What a collected define declares looks like the receiver's own resource, and is not.
        for define in fleet.exports.defines_containing(resource.ref):
            nodes.difference_update(fleet.copies.of_export(define).receiver.distinct)
            nodes.difference_update(fleet.copies.undecided_receivers(define))
            if define.expanded:
                nodes.discard(define.node)
        if nodes:
            declared[resource] = nodes
    return declared


def _clashes_by_node(
    next_run: NextRun, name: Ref, exports: list[Export], declared: dict[Resource, set[Node]]
) -> dict[Node, list[Resource]]:
    """Return the nodes whose next catalog will hold several of the resources, and which."""
    copies = next_run.fleet.copies
    # Similar exports have the same receivers, so one received export of each kind is enough.
    samples = {}
    for export in exports:
        if copies.is_received(export):
            samples[next_run.receivers.selection_key(export)] = export
    last_exporter = max((export.node for export in exports), key=lambda node: node.compile_time)

    resources: dict[Node, list[Resource]] = defaultdict(list)
    # What a node holds already has compiled together, so only a node that gains one can fail.
    gaining: set[Node] = set()
    for export in exports:
        held = copies.of_export(export)
        if has_name(export, name):
            # An export is in its own node's catalog, whether that node collects it or not.
            nodes = next_run.nodes_collecting(export, samples.values()) | {export.node}
            # An older copy may lack an alias that the export has now.
            held = held.where(copy=lambda copy: has_name(copy, name))
        else:
            nodes = next_run.nodes_expanding(export, samples.values())
        for node in nodes:
            resources[node].append(export)
        for node in nodes.difference(held.receiver.distinct, [export.node]):
            if not node.compiled_after(last_exporter):
                gaining.add(node)
        gaining |= next_run.change.nodes_gaining(export)

    for resource, nodes in declared.items():
        for node in nodes & gaining:
            resources[node].append(resource)
    return {node: resources[node] for node in sorted(gaining) if len(resources[node]) > 1}


def _predict(
    next_run: NextRun, name: Ref, exports: list[Export], declared: dict[Resource, set[Node]]
) -> Collision:
    """Return the collision, with the nodes, compiled or not, that would hold several resources."""
    by_node = _clashes_by_node(next_run, name, exports, declared)
    clashing: set[Resource] = set()
    for resources in by_node.values():
        clashing.update(resources)
    collected: dict[UncompiledNode, dict[Export, Collector]] = defaultdict(dict)
    for export in exports:
        for node, collector in next_run.uncompiled.collecting(export).items():
            collected[node][export] = collector
    uncompiled = []
    for node, collectors in collected.items():
        if len(collectors) > 1:
            clashing.update(collectors)
            uncompiled += [(node, collector) for collector in collectors.values()]
    fatal = [export for export in exports if export in clashing]
    return Collision(name, exports, fatal, by_node, nodes=set(by_node), uncompiled=uncompiled)
