"""From exports and flows back to catalogs, for a fleet as it would be after a change."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from pdbaudit.fleet.catalogs import Catalogs, Node, NodeResources, StoredExport
from pdbaudit.fleet.codes import NONE, codes, pair_keys
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import Ref, Resource

Holding = tuple[Node, Resource]


def rewritten(
    catalogs: Catalogs,
    exports: Iterable[Export],
    copies: Flows,
    no_longer_declared: Collection[Holding],
    newly_declared: Collection[Holding],
) -> Catalogs:
    """The same nodes, with these exports and copies in place of theirs."""
    nodes = {node: code for code, node in enumerate(catalogs.nodes)}
    resources = {resource: code for code, resource in enumerate(catalogs.resources)}
    containers: dict[Ref, int] = {}

    def resource_code(resource: Resource) -> int:
        return resources.setdefault(resource, len(resources))

    def container_code(container: Ref | None) -> int:
        return containers.setdefault(container, len(containers)) if container else NONE

    def coded(held: Collection[Holding]) -> NodeResources:
        holders = codes(nodes[node] for node, _ in held)
        return NodeResources(holders, codes(resource_code(resource) for _, resource in held))

    today, gone, come = catalogs.declared, coded(no_longer_declared), coded(newly_declared)
    kept = ~np.isin(pair_keys(today.node, today.resource), pair_keys(gone.node, gone.resource))
    held = NodeResources(
        copies.receiver.numbers(nodes.__getitem__),
        copies.copy.numbers(resource_code),
        copies.collected_at.numbers(lambda site: container_code(site.container)),
    )
    return replace(
        catalogs,
        exports=[_stored(export, nodes[export.node]) for export in exports],
        copies=held,
        declared=NodeResources(
            np.concatenate([today.node[kept], come.node]),
            np.concatenate([today.resource[kept], come.resource]),
        ),
        resources=list(resources),
        containers=list(containers),
    )


def deactivated(catalogs: Catalogs, retired: Collection[Node]) -> Catalogs:
    """The same fleet, once PuppetDB answers nothing of these nodes."""
    if not retired:
        return catalogs
    is_retired = np.array([node in retired for node in catalogs.nodes])

    def remaining(held: NodeResources) -> NodeResources:
        kept = ~is_retired[held.node]
        containers = held.container[kept] if len(held.container) else held.container
        return NodeResources(held.node[kept], held.resource[kept], containers)

    return replace(
        catalogs,
        nodes=[replace(n, active=False) if n in retired else n for n in catalogs.nodes],
        exports=[export for export in catalogs.exports if not is_retired[export.node]],
        copies=remaining(catalogs.copies),
        declared=remaining(catalogs.declared),
    )


def _stored(export: Export, node: int) -> StoredExport:
    return StoredExport(
        *(export.type, export.title, export.parameters, export.file, export.line),
        node=node,
        tags=export.tags,
        containers=export.containers,
        expanded=export.expanded,
    )
