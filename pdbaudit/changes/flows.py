"""The flows of two fleets, matched by name."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.puppet.resources import Resource, comparable

GAINS, LOSES, CHANGES = "gains", "loses", "changes"
MAY_GAIN, MAY_LOSE = "may gain", "may lose"  # only in a prediction
Move = tuple[str, Flows]  # what happens, and to which flows


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class AlteredCopy(Copy):
    was: dict[str, Any]  # its parameters before

    @property
    def altered(self) -> list[str]:
        names = self.was.keys() | self.parameters.keys()
        return sorted(
            name for name in names if _differ(self.was.get(name), self.parameters.get(name))
        )


def moves_between(before: Fleet, after: Fleet) -> list[Move]:
    """What is lost is a flow of the old fleet. The rest are flows of the new one."""
    moves = _moves(before.copies.where(), after.copies.where())
    moves += _moves(_reads(before), _reads(after))
    moves += _own_moves(before, after)
    return [(kind, rows) for kind, rows in moves if rows]


def _moves(old: Flows, new: Flows) -> list[Move]:
    kept, still, lost, gained = old.paired_by_name(new, _name)
    # A copy whose export is gone, or has come back, is the same copy.
    untraced = {
        each.ref for each in lost.origin.distinct + gained.origin.distinct if isinstance(each, Copy)
    }
    if untraced:
        kept_too, still_too, lost, gained = lost.paired_by_name(
            gained, lambda each: each.ref if each.ref in untraced else _name(each)
        )
        kept, still = Flows.joined([kept, kept_too]), Flows.joined([still, still_too])
    altered = replace(still, copy=kept.copy.combined(still.copy, _altered)).where(copy=bool)
    return [(GAINS, gained), (LOSES, lost), (CHANGES, altered)]


def _name(origin: Export | Copy) -> Hashable:
    return origin.ref, origin.node.name if isinstance(origin, Export) else None


def _altered(old: Resource, new: Resource) -> Copy | None:
    if not _differ(old.parameters, new.parameters):
        return None
    return AlteredCopy(new.type, new.title, new.parameters, was=old.parameters)


def _differ(old: Any, new: Any) -> bool:
    """To Python 1, 1.0 and true are one value, but not to a template."""
    if old != new or type(old) is not type(new):
        return True
    if isinstance(old, dict):
        return any(_differ(value, new[key]) for key, value in old.items())
    return isinstance(old, list) and any(map(_differ, old, new))


def _reads(fleet: Fleet) -> Flows:
    """A query's row stands in for the copy."""
    flows = fleet.queries.flows.each_once()
    rows = flows.export.mapped(lambda each: Copy(each.type, each.title, each.parameters))
    return replace(flows, copy=rows)


def _own_moves(before: Fleet, after: Fleet) -> list[Move]:
    """Where it is certain that a node begins, or ceases, to apply an export of its own."""
    moves = []
    for kind, fleet, other in ((GAINS, after, before), (LOSES, before, after)):
        twins = grouped(other.exports.active, _name)
        own = []
        for export in fleet.exports.active:
            if fleet.self_collection(export) is not YES:
                continue
            namesakes = twins.get(_name(export), ())
            is_applied = any(other.self_collection(twin) is not NO for twin in namesakes)
            if not (is_applied or _declares(other, export)):
                own.append(Flow(export, export.node))
        moves.append((kind, Flows.of(own)))
    return moves


def _declares(fleet: Fleet, export: Export) -> bool:
    """Tell whether, in this fleet, the export's node declares the resource without `@@`."""
    for resource in fleet.declared.known_as(comparable(export.ref)):
        if export.node.name in certnames(fleet.declared.nodes_with(resource)):
            return True
    return False
