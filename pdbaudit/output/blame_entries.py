"""What collected resources write into a file that is no concat, such as /etc/hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import UNKNOWN_COLLECTOR, CollectedAt, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.entries import ENTRY_TYPES, Purging, written_path
from pdbaudit.puppet.resources import Ref, Resource, comparable


class Entry(NamedTuple):
    resource: Resource
    export: Export | None  # that it is or is inside; None if that cannot be traced
    site: CollectedAt = UNKNOWN_COLLECTOR
    presumed: bool = False  # the node's own export, which it is presumed to collect


def entries_by_path(fleet: Fleet, node: Node) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in sorted(_entries(fleet, node), key=lambda each: each.resource.ref):
        if path := written_path(entry.resource):
            found.setdefault(path, []).append(entry)
    return found


def _entries(fleet: Fleet, node: Node) -> Iterator[Entry]:
    held: list[Entry] = []
    for flows in (fleet.copies.traced, fleet.copies.untraced):
        held += (Entry(copy, export, site) for export, _, copy, site in flows.to(node) if copy)
    for export in fleet.exports.of_node(node):
        if (applied := fleet.self_collection(export)) is not NO:
            held.append(Entry(export, export, presumed=applied is MAYBE))
    for entry in held:
        yield entry
        for ref in fleet.exports.expansion_of(entry.resource.ref):
            if ref.type in ENTRY_TYPES:
                yield from (entry._replace(resource=each) for each in _inner(fleet, node, ref))


def _inner(fleet: Fleet, node: Node, ref: Ref) -> list[Resource]:
    """An older snapshot may hold no more of it than its title."""
    known = [each for each in fleet.declared.known_as(comparable(ref)) if each.ref == ref]
    if not known:
        return [Resource(*ref, {})]
    return [each for each in known if node in fleet.declared.nodes_with(each)]


def unpurged_types(fleet: Fleet, node: Node, entries: list[Entry]) -> list[str]:
    """Those whose entries surely stay in the file once their exports are gone."""
    purged = set()
    for each in fleet.declared.of_type("Resources"):
        # An older snapshot does not hold the parameter.
        if each.parameters.get("purge") not in (
            False,
            "false",
        ) and node in fleet.declared.nodes_with(each):
            purged.add(each.title.lower())
    types = []
    for type_ in sorted({entry.resource.type for entry in entries}):
        purging = ENTRY_TYPES[type_].purging
        if purging is Purging.NEVER or (purging is Purging.BY_TYPE and type_.lower() not in purged):
            types.append(type_)
    return types
