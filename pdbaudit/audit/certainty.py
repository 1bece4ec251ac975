"""Has the edges read on which an answer would rest, where the containers were only inferred."""

from collections.abc import Collection, Iterable, Set
from dataclasses import replace

from pdbaudit.checks.findings import Occurrence
from pdbaudit.fleet.catalogs import QUICKLY_PROVEN, CopyGroup
from pdbaudit.fleet.caveats import Notice
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.inference import inferred_groups, notice_of


def with_edges_read(fleet: Fleet, wanted: Set[CopyGroup]) -> Fleet:
    """It keeps its trail if every inference was right. A snapshot has no more edges to give."""
    source = fleet.catalogs.edge_source
    if source is None or not wanted:
        return fleet
    catalogs, is_corrected = source.read_edges(wanted)
    # What the manifests dispute is judged anew once it is known.
    if is_corrected or fleet.disputed:
        return build_fleet(catalogs, fleet.manifests if fleet.has_manifests else None)
    return replace(fleet, catalogs=replace(fleet.catalogs, inferred=catalogs.inferred))


def of_types(fleet: Fleet, types: Collection[str]) -> set[CopyGroup]:
    """All that is inferred of these types. A change to a collector can bear on any of it."""
    return {each for each in fleet.catalogs.inferred if each.type in types}


def behind_faults(fleet: Fleet, faults: Iterable[Occurrence]) -> set[CopyGroup]:
    """With manifests, all that a fix's proof may rest on. Else, the faults that are soon read."""
    grave = [fault for fault in faults if fault.severity != "info"]
    if fleet.has_manifests:
        return of_types(fleet, {fault.export_type for fault in grave})
    wanted: set[CopyGroup] = set()
    nodes: set[str] = set()
    for receipts in sorted((inferred_groups(fleet.catalogs, f.rows) for f in grave), key=len):
        more = {each.certname for each in receipts} - nodes
        if len(nodes) + len(more) <= QUICKLY_PROVEN:
            wanted |= receipts
            nodes |= more
    return wanted


def still_inferred(fleet: Fleet, faults: Iterable[Occurrence]) -> list[Notice]:
    receipts: set[CopyGroup] = set()
    for fault in faults:
        if fault.severity != "info":
            receipts |= inferred_groups(fleet.catalogs, fault.rows)
    return unless_disputed(fleet, receipts)


def unless_disputed(fleet: Fleet, receipts: Set[CopyGroup]) -> list[Notice]:
    """A notice that these are inferred, unless the fleet's own says so."""
    return [notice_of(receipts)] if receipts - fleet.disputed else []
