"""The flows that a change begins and ends. A row whose receiver is its exporter is a node's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pdbaudit.change.swap import APPLIED, Swap, said_by
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import MAYBE, NO, YES, Matcher
from pdbaudit.model.codes import codes, marked
from pdbaudit.model.flows import Flows

GAINS, LOSES, MAY_GAIN, MAY_LOSE = KINDS = ("gains", "loses", "may gain", "may lose")


@dataclass(frozen=True, eq=False)
class Effect:
    nodes: list[int]  # where the change applies
    rows: dict[str, Flows]  # by kind, in order of export and receiver
    dropped: list[int] = field(default_factory=list)  # rows of `fleet.untraced` that are lost

    def __bool__(self) -> bool:
        return any(self.rows.values()) or bool(self.dropped)


def of_swap(swap: Swap) -> Effect:
    fleet = swap.old.fleet
    parts: dict[str, list[Flows]] = {kind: [] for kind in KINDS}
    undecided, dropped = _undecided(swap)
    for block in swap.blocks():
        lacking = ~(block.held | swap.cells(block.exports, undecided))
        cells = {
            GAINS: lacking & (block.new == YES),
            MAY_GAIN: lacking & (block.new == MAYBE),
            LOSES: block.at_stake & (block.after == NO),
            MAY_LOSE: block.at_stake & (block.after == MAYBE),
        }
        for kind, marks in cells.items():
            parts[kind].append(swap.flows(block, marks))
    for kind, rows in _own_rows(fleet, list(swap.own())):
        parts[kind].append(rows)
    return Effect(swap.nodes.tolist(), {kind: _sorted(parts[kind]) for kind in KINDS}, dropped)


def of_made_local(fleet: Fleet, exports: Sequence[int]) -> Effect:
    chosen = set(exports)
    parts: dict[str, list[Flows]] = {kind: [] for kind in KINDS}
    parts[LOSES].append(fleet.flows[marked(codes(exports), len(fleet.exports))[fleet.flows.export]])
    own = [(e, APPLIED[fleet.self_collection(e)], YES) for e in exports if fleet.is_active(e)]
    for kind, rows in _own_rows(fleet, own):
        parts[kind].append(rows)
    sources = (fleet.candidates[copy] for _, _, copy, _ in fleet.untraced)
    dropped = [row for row, each in enumerate(sources) if each and chosen.issuperset(each)]
    nodes = sorted({fleet.exports[export].node for export, _, _ in own})
    return Effect(nodes, {kind: _sorted(parts[kind]) for kind in KINDS}, dropped)


def _own_rows(fleet: Fleet, own: list[tuple[int, int, int]]) -> Iterator[tuple[str, Flows]]:
    kinds = {
        (NO, YES): GAINS,
        (YES, NO): LOSES,
        (NO, MAYBE): MAY_GAIN,
        (MAYBE, YES): MAY_GAIN,
        (YES, MAYBE): MAY_LOSE,
        (MAYBE, NO): MAY_LOSE,
        (MAYBE, MAYBE): MAY_LOSE,
    }
    for kind in KINDS:
        exports = codes(e for e, before, after in own if kinds.get((before, after)) == kind)
        yield kind, Flows.of(export=exports, receiver=fleet.exporter[exports])


def _undecided(swap: Swap) -> tuple[Flows, list[int]]:
    """Of copies that several exports could explain: the flows that they may be, and those lost."""
    fleet, old, nodes = swap.old.fleet, swap.old, set(swap.nodes.tolist())
    possible, dropped = [], []
    for row, (_, node, copy, site) in enumerate(fleet.untraced):
        candidates = fleet.candidates[copy]
        if candidates and node in nodes and fleet.resources[copy].type == old.type:
            possible.append(Flows.of(export=candidates, receiver=node))
            matcher = Matcher([fleet.exports[export] for export in candidates])
            here = [*swap.new.get(node, []), *old.others(node)]
            if old.sites[site] and not said_by(matcher, here).any():
                dropped.append(row)
    return _sorted(possible), dropped


def _sorted(parts: list[Flows]) -> Flows:
    rows = Flows.joined([part for part in parts if part])
    return rows[np.lexsort((rows.receiver, rows.export))]
