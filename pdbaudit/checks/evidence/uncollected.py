"""Exports that no node applies."""

from collections.abc import Iterable

from pdbaudit.common.verdict import NO
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.matching import without


def uncollected(fleet: Fleet, exports: Iterable[Export]) -> list[Export]:
    """One that only removes something, or whose node has no peer to take it, is not missed."""
    left = []
    for export in exports:
        if not export.active or fleet.copies.is_received(export):
            continue
        if export.parameters.get("ensure") == "absent" or fleet.self_collection(export) is not NO:
            continue
        if not any(excludes_own(run, export) for run in fleet.collectors.excluding(export)):
            left.append(export)
    return left


def is_read_instead(fleet: Fleet, export: Export) -> bool:
    """A query that returns it does not make up for the collector that takes its siblings."""
    return fleet.queries.is_read(export) and not fleet.copies.where_collected(export.family)


def excludes_own(run: CollectorRun, export: Export) -> bool:
    """Whether a node's collector would take its own export, but for a `!=`."""
    wider = tuple(without(query, lambda each: each.operator == "!=") for query in run.queries)
    return wider != run.queries and match(wider, export) is not NO
