"""Makes the `Catalogs` that a fleet would have after a change, so that a simulation can audit them.

This is `build_fleet` in reverse: exports and flows become arrays of codes again.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from pdbaudit.fleet.catalogs import Catalogs, Node, NodeResources, StoredExport
from pdbaudit.fleet.codes import NONE, codes, pair_keys
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import Ref, Resource

Holding = tuple[Node, Resource]  # a resource in one node's catalog


def rewritten(
    catalogs: Catalogs,
    exports: Iterable[Export],
    copies: Flows,
    no_longer_declared: Collection[Holding],
    newly_declared: Collection[Holding],
) -> Catalogs:
    """Return the catalogs with all exports and copies replaced, and some declared resources."""
    nodes = {node: code for code, node in enumerate(catalogs.nodes)}
    resources = {resource: code for code, resource in enumerate(catalogs.resources)}
    containers: dict[Ref, int] = {}

    def resource_code(resource: Resource) -> int:
        return resources.setdefault(resource, len(resources))

    def container_code(container: Ref | None) -> int:
        return containers.setdefault(container, len(containers)) if container else NONE

    def as_codes(pairs: Collection[Holding]) -> NodeResources:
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
