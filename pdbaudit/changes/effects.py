"""The flows that a change begins and ends. A row whose receiver is its exporter is a node's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pdbaudit.changes.difference import MAY_GAIN, MAY_LOSE
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.changes.swap import CollectorEdit
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import queries_of
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows

KINDS = GAINS, LOSES, MAY_GAIN, MAY_LOSE
_BEFORE_AND_AFTER = {
    (NO, YES): GAINS,
    (YES, NO): LOSES,
    (NO, MAYBE): MAY_GAIN,
    (MAYBE, YES): MAY_GAIN,
    (YES, MAYBE): MAY_LOSE,
    (MAYBE, NO): MAY_LOSE,
    (MAYBE, MAYBE): MAY_LOSE,
}


@dataclass(frozen=True, eq=False)
class PredictedFlows:
    nodes: set[Node]  # where the change applies
    rows: dict[str, Flows]  # by kind, in order of export and receiver
    dropped: Flows  # the untraced copies that are lost
    collected_anew: Flows  # held today, or perhaps so, but not as the new collector takes it

    @property
    def touched_nodes(self) -> set[Node]:
        return self.nodes.union(*(rows.receivers for rows in (*self.rows.values(), self.dropped)))


def predict_edit(swap: CollectorEdit, overrides_differ: bool) -> PredictedFlows:
    old, fleet = swap.old, swap.old.fleet
    index, held = fleet.collectors.export_index(old.type), fleet.copies.of_type(old.type)
    asking = {node: swap.new_queries(node) for node in swap.new}
    taken, undecided = index.flows_to(asking, YES), _undecided(fleet, old.type)
    at_stake = held.where(collected_at=old.took, receiver=swap.applies_on)
    lost, unsure = swap.no_longer_collected(at_stake.where(export=lambda export: export.active))
    rows = {
        GAINS: taken.without(held).without(undecided),
        LOSES: Flows.joined([lost, at_stake.unless(export=lambda export: export.active)]),
        MAY_GAIN: index.flows_to(asking, MAYBE).without(held).without(undecided),
        MAY_LOSE: unsure,
    }
    own = {}
    for export in fleet.exports.of_type(old.type):
        if export in old.own_exports or swap.collects_own(export) > fleet.self_collection(export):
            own[export] = swap.applies_own(export)
    anew = [undecided.without(undecided.without(taken))]
    if overrides_differ:
        anew.append(at_stake.without(rows[LOSES]))
    dropped = Flows.of(filter(partial(_is_dropped, swap), old.untraced))
    return PredictedFlows(
        {*old.nodes, *swap.new}, _with_own(fleet, rows, own), dropped, Flows.joined(anew)
    )


def predict_made_local(fleet: Fleet, exports: Sequence[Export]) -> PredictedFlows:
    made_local = set(exports)
    own = {export: YES for export in exports if export.active}
    rows = dict.fromkeys(KINDS, Flows.of()) | {LOSES: fleet.copies.of_exports(exports)}
    dropped = fleet.copies.untraced.where(
        copy=lambda copy: copy.candidates and made_local.issuperset(copy.candidates)
    )
    return PredictedFlows(
        {export.node for export in own}, _with_own(fleet, rows, own), dropped, Flows.of()
    )


def _with_own(fleet: Fleet, rows: dict[str, Flows], own: dict[Export, Verdict]) -> dict[str, Flows]:
    """`own` says of some exports whether their own node applies them afterwards."""
    by_kind = grouped(own, lambda e: _BEFORE_AND_AFTER.get((fleet.self_collection(e), own[e])))
    joined = {}
    for kind in KINDS:
        own_rows = Flows.of(Flow(export, export.node) for export in by_kind.get(kind, ()))
        joined[kind] = Flows.joined([rows[kind], own_rows]).in_order()
    return joined


def _undecided(fleet: Fleet, type_: str) -> Flows:
    """The flows that the copies may be which several exports could explain."""
    possible: list[Flow] = []
    for _, node, copy, _ in fleet.copies.untraced:
        if copy and copy.type == type_:
            possible += (Flow(export, node) for export in copy.candidates)
    return Flows.of(possible)


def _is_dropped(swap: CollectorEdit, untraced: Flow) -> bool:
    _, node, copy, _ = untraced
    if not (node and copy and copy.candidates and swap.applies_on(node)):
        return False
    today = swap.old.fleet.collectors.by_node(copy.type).get(node, ())
    queries = swap.new_queries(node) + queries_of(swap.old.others(today))
    return all(match(queries, export) is NO for export in copy.candidates)
