"""The little of a finding, or of a list of flows, that people are shown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Copy, Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import with_environments
from pdbaudit.puppet.names import host_name


class Spread(NamedTuple):
    """One export, or untraced copy, and how far it goes."""

    origin: Export | Copy
    exporter: str
    receivers: str


def short_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """Each node's host name, or its certname where that is ambiguous."""
    names = {}
    for host, namesakes in grouped(nodes, lambda node: host_name(node.name)).items():
        for node in namesakes:
            names[node] = host if len(namesakes) == 1 else node.name
    return names


def first_spreads(rows: Flows, names: Mapping[Node, str], most: int) -> tuple[list[Spread], int]:
    """The first few exports with their receivers, and how many exports there are."""
    origins, spreads = rows.origin, []
    in_order: list[Export | Copy] = [*rows.exports] or origins.distinct
    for origin in in_order[:most]:
        own = rows[origins.groups[origin]]
        # A title that a query repeats has no one exporter.
        untraced = "" if own.first.collected_at.via == "query" else "(unknown)"
        exporter = names[origin.node] if isinstance(origin, Export) else untraced
        spreads.append(Spread(origin, exporter, some(own.receivers, shown=names.__getitem__)))
    return spreads, len(in_order)


def exporters_by_place(rows: Flows) -> dict[str, set[Node]]:
    nodes = defaultdict(set)
    for export in sorted(rows.exports, key=lambda export: export.location):
        if export.file:
            nodes[str(export.location)].add(export.node)
    return nodes


def collectors_by_place(rows: Flows) -> list[tuple[str, str]]:
    """The place and the text of each collector that is known."""
    found = []
    for text, sites in grouped(rows.collected_at.distinct, lambda site: site.collector).items():
        for place in with_environments(site.location for site in sites if site.location):
            found.append((place, text))
    return sorted(found)


def unexplained_containers(rows: Flows) -> list[str]:
    """Those in which the collector is unknown."""
    return sorted(
        {str(s.container) for s in rows.collected_at.distinct if s.container and not s.collector}
    )
