"""Exports that no node applies."""

from collections.abc import Iterable

from pdbaudit.common.verdict import NO
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.exports import Export


def uncollected(fleet: Fleet, exports: Iterable[Export]) -> list[Export]:
    left = []
    for export in exports:
        reaches_nobody = export.active and not fleet.trail.is_received(export)
        if reaches_nobody and fleet.self_collection(export) is NO:
            left.append(export)
    return left
