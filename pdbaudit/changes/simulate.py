"""A change tried on a fleet from end to end."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from pdbaudit.audit.coverage import find_incomplete_source, find_unreadable_code
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.rechecks import inferred_of_types, notices_of_inferred, with_edges_read
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.caveats import caveats_of
from pdbaudit.changes.difference import MAY_GAIN, FleetDifference, Stop, compare_fleets
from pdbaudit.changes.edits import Change, CollectorChange, MadeLocal
from pdbaudit.changes.effects import PredictedFlows, predict_edit, predict_made_local
from pdbaudit.changes.retirement import (
    Retirement,
    of_retirement,
    sent_by,
    unfollowed_queries,
)
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.changes.simulated_catalogs import SimulatedCatalogs
from pdbaudit.changes.stops import (
    ComputedReferences,
    describe_reliance_on_export,
    invalid_query_stops,
    reference_stops,
    stops_after,
)
from pdbaudit.changes.swap import CollectorEdit, ReplacedCollectors
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun, PendingChange
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import did_you_mean
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.rewriting import deactivated
from pdbaudit.fleet.selection import Selection, Source, selected_nodes
from pdbaudit.manifests import Collector, Manifests


@dataclass(frozen=True, eq=False)
class _Trial:
    """A change, as it bears on one fleet."""

    effect: PredictedFlows
    manifests: Manifests  # with the change made
    swap: CollectorEdit | None = None
    only_on: Mapping[Collector, Collection[Node]] = field(default_factory=dict)
    made_local: Sequence[Export] = ()
    retired: Collection[Node] = ()


def simulate(
    source: Source, change: Change, manifests: Manifests | None, policy: Policy, with_diffs: bool
) -> FleetDifference:
    needs = replace(needs_for(policy, Selection(), CHECKS), with_diffs=with_diffs)
    fleet = load_fleet(source, change.needs(needs), manifests)
    require_known_names(fleet, policy)
    types = change.types(fleet)
    fleet = with_edges_read(fleet, inferred_of_types(fleet, types))
    before = NextRun.of(fleet)
    if isinstance(change, MadeLocal):
        trial = _made_local(fleet, change)
    elif isinstance(change, Retirement):
        nodes = change.nodes(fleet)
        trial = _Trial(of_retirement(fleet, nodes), change.manifests, retired=nodes)
    else:
        trial = _swapped(before, change)
    computed = ComputedReferences(source, before, trial.effect)
    pending, stops = _pending(fleet, trial, [GAINS]), _stops(before, trial, computed.stops)

    simulated = SimulatedCatalogs(
        fleet, trial.effect, {stop.node for stop in stops if stop.certain}
    )
    changed = build_fleet(
        deactivated(simulated.catalogs(pending.new_collectors, trial.made_local), trial.retired),
        trial.manifests if manifests else None,
        only_on=trial.only_on,
        self_collected=simulated.self_collected,
    )
    # A node that stops has its old catalog, so its checks must know of the change too.
    after = NextRun.of(changed, pending)
    notices = [*fleet.notices, *notices_of_inferred(fleet, inferred_of_types(fleet, types))]
    caveats = [*(each.text for each in notices), *caveats_of(fleet, trial.effect, trial.swap)]
    if lost := describe_reliance_on_export(fleet, trial.made_local):
        caveats.append(f"Without its @@ the resource would {lost}. That is not followed.")
    unread = Flows.of()
    if trial.retired:
        unread = sent_by(fleet.queries.flows.each_once(), trial.retired)
        caveats += unfollowed_queries(fleet, trial.retired)
    difference = compare_fleets(
        change.description,
        audit_fleet(before, policy),
        audit_fleet(after, policy),
        with_diffs,
        frozen={stop.node.name for stop in stops if stop.certain},
        predicted=[*trial.effect.rows.items(), (LOSES, trial.effect.dropped), (LOSES, unread)],
    )
    not_checked = find_incomplete_source(fleet.catalogs) + find_unreadable_code(fleet)
    not_checked += computed.not_checked
    return replace(
        difference, caveats=caveats, not_checked=not_checked, edited=trial.effect.nodes, stops=stops
    )


def _made_local(fleet: Fleet, change: MadeLocal) -> _Trial:
    exports = change.exports(fleet)
    return _Trial(predict_made_local(fleet, exports), change.manifests, made_local=exports)


def _swapped(today: NextRun, change: CollectorChange) -> _Trial:
    fleet = today.fleet
    nodes = selected_nodes(fleet.nodes, change.where)
    runs = chain.from_iterable(fleet.collectors.runs_on(each, nodes) for each in change.new)
    spared = set(fleet.nodes) - nodes
    old = ReplacedCollectors(today, change.type, change.old, spared=spared)
    swap = CollectorEdit(old, grouped(runs, lambda run: run.node))
    # A slip of the keyboard must not pass as a harmless change.
    if not (swap.new or swap.old.nodes):
        container, known = (change.old or change.new)[0].container, fleet.catalogs.code_names
        hint = "" if container.name in known else did_you_mean(container.name, known)
        raise CannotAuditError(f"That collector, in {container}, would run on no node.{hint}")
    if not (change.old or fleet.exports.of_type(change.type)):
        hint = did_you_mean(change.type, fleet.exports.types)
        raise CannotAuditError(f"No export has the type '{change.type}'.{hint}")
    manifests = change.manifests.changed(() if spared else change.old, change.new)
    only_on: dict[Collector, Collection[Node]] = dict.fromkeys(change.old, spared)
    only_on |= dict.fromkeys(change.new, swap.new.keys())
    effect = predict_edit(swap, change.overrides_differ)
    return _Trial(effect, manifests, swap, only_on)


def _pending(fleet: Fleet, trial: _Trial, gains: list[str]) -> PendingChange:
    """It goes by names, so that it holds for the changed fleet too."""
    effect, made_local, everyone = trial.effect, set(trial.made_local), set(fleet.nodes)
    by_name = {(export.node, export.ref): export for export in fleet.exports}
    taken = [*map(effect.rows.__getitem__, gains), effect.collected_anew]

    def takers(namesake: Export) -> set[Node]:
        if (export := by_name[namesake.node, namesake.ref]) in made_local:
            return {export.node}
        return set().union(*(rows.of_export(export).receiver.distinct for rows in taken))

    def losers(namesake: Export) -> set[Node]:
        if (export := by_name[namesake.node, namesake.ref]) in made_local:
            return everyone
        return set(effect.rows[LOSES].of_export(export).receiver.distinct)

    return PendingChange(takers, losers, trial.swap.new if trial.swap else {})


def _stops(today: NextRun, trial: _Trial, more: list[Stop]) -> list[Stop]:
    fleet, rows = today.fleet, trial.effect.rows
    with_change = replace(
        fleet, collectors=fleet.collectors.changed(trial.manifests, trial.only_on)
    )
    next_run = NextRun.of(with_change, _pending(fleet, trial, [GAINS]))
    taken = [*rows[GAINS].exports, *trial.effect.collected_anew.exports]
    stops = stops_after(next_run, taken)
    if rows[MAY_GAIN]:
        perhaps = replace(next_run, change=_pending(fleet, trial, [GAINS, MAY_GAIN]))
        further = stops_after(perhaps, taken + rows[MAY_GAIN].exports) - stops
        stops.update(stop._replace(certain=False) for stop in further)
    stops.update(reference_stops(today, trial.effect), more)
    if trial.swap:
        stops.update(invalid_query_stops(trial.swap))
    return sorted(
        stops, key=lambda s: (s.node.name, s.export.position if s.export else -1, s.reason)
    )
