"""The command `simulate`: tries a change on the stored fleet, without compiling.

It predicts the flows that begin and end, and the nodes that would stop compiling. Then it builds
the fleet as it would be, audits and compares the two, and says what it could not follow.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from pdbaudit.audit.coverage import find_unreadable_code, find_unseen_queries
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.rechecks import inferred_of_types, notices_of_inferred, with_edges_read
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.difference import MAY_GAIN, FleetDifference, Stop, compare_fleets
from pdbaudit.changes.edits import Change, CollectorChange
from pdbaudit.changes.prediction import CollectorEdit, PredictedFlows, sent_by
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.changes.simulated_fleet import AppliedChange, build_changed_fleet
from pdbaudit.changes.stops import (
    LostReferences,
    describe_reliance_on_export,
    invalid_query_stops,
    stops_after,
)
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun, PendingChange
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked, find_incomplete_source, find_uncompiled
from pdbaudit.fleet.selection import Selection, Source
from pdbaudit.manifests import Manifests
from pdbaudit.manifests.defines import default_of
from pdbaudit.puppet.matching import AnyOf, comparisons
from pdbaudit.puppet.resources import may_be_define, may_wrap
from pdbaudit.sources.compiler.source import CompilingSource
from pdbaudit.sources.compiler.worker import without_node_name


def simulate(
    source: Source, change: Change, manifests: Manifests | None, policy: Policy, with_diffs: bool
) -> FleetDifference:
    """Read the fleet, and return how a change would alter it."""
    needs = replace(needs_for(policy, Selection(), CHECKS), with_diffs=with_diffs)
    if isinstance(change, CollectorChange):
        needs = change.add_needs(needs)
    fleet = load_fleet(source, needs, manifests)
    require_known_names(fleet, policy)
    types = change.types(fleet)
    fleet = with_edges_read(fleet, inferred_of_types(fleet, types))

    today = NextRun.of(fleet)
    applied = change.apply(today)
    references = LostReferences(source, today, applied.flows)
    stops = sorted({*_find_stops(fleet, applied), *references.stops}, key=_stop_order)
    stopped = {stop.node for stop in stops if stop.certain}
    # A node that stops has its old catalog, so the checks must be told of the change too.
    pending = _as_pending(fleet, applied, applied.flows.moves[GAINS])
    afterwards = NextRun.of(build_changed_fleet(fleet, applied, stopped), pending)
    not_checked = list(find_uncompiled(fleet.catalogs.recordings, certnames(fleet.nodes)))
    if isinstance(source, CompilingSource):
        # With --compile, a node may also fail on the answers of the changed fleet.
        for node, compiled in source.compile_again(afterwards.fleet):
            if compiled.error and node not in stopped:
                stops.append(Stop(node, None, without_node_name(compiled.error, node)))
            elif compiled.unknown:
                reason = f"{node.name} could not be compiled again, since {compiled.unknown}"
                not_checked.append(NotChecked("uncompiled-nodes", reason, forbids_exit_0=True))

    moves = [*applied.flows.moves.items(), (LOSES, applied.flows.lost_untraced)]
    if applied.retired:
        moves.append((LOSES, sent_by(fleet.queries.flows.each_once(), applied.retired)))
    audits = audit_fleet(today, policy), audit_fleet(afterwards, policy)
    difference = compare_fleets(change.description, *audits, with_diffs, certnames(stopped), moves)

    notices = [*fleet.notices, *notices_of_inferred(fleet, inferred_of_types(fleet, types))]
    not_checked += find_incomplete_source(fleet.catalogs) + find_unreadable_code(fleet)
    caveats = [*(notice.text for notice in notices), *_describe_unfollowed(fleet, applied)]
    for item in not_checked:
        if item.nodes:
            caveats.append(f"Not checked on {some(item.nodes)}: {item.reason}.")
    return replace(
        difference,
        caveats=caveats,
        not_checked=not_checked + references.not_checked,
        edited=applied.flows.nodes,
        stops=stops,
    )


def _as_pending(fleet: Fleet, change: AppliedChange, gained: Flows) -> PendingChange:
    """Return a change in the form that the predictors of failed compiles take.

    Exports are looked up by node and name, so that it holds for the changed fleet's too.
    """
    todays_export = {(export.node, export.ref): export for export in fleet.exports}
    made_local, every_node = set(change.made_local), set(fleet.nodes)
    collected = Flows.joined([gained, change.flows.collected_anew])

    def nodes_gaining(export: Export) -> set[Node]:
        export = todays_export[export.node, export.ref]
        if export in made_local:
            return {export.node}
        return set(collected.of_export(export).receiver.distinct)

    def nodes_losing(export: Export) -> set[Node]:
        export = todays_export[export.node, export.ref]
        if export in made_local:
            return every_node
        return set(change.flows.moves[LOSES].of_export(export).receiver.distinct)

    return PendingChange(nodes_gaining, nodes_losing, change.new_collectors)


def _find_stops(fleet: Fleet, change: AppliedChange) -> set[Stop]:
    """Return the compiles that would or might fail on what their node collects."""
    moves = change.flows.moves
    collectors = replace(fleet.collectors, manifests=change.manifests, only_on=change.only_on)
    pending = _as_pending(fleet, change, moves[GAINS])
    next_run = NextRun.of(replace(fleet, collectors=collectors), pending)
    gained = [*moves[GAINS].exports, *change.flows.collected_anew.exports]
    stops = stops_after(next_run, gained)
    if moves[MAY_GAIN]:
        pending = _as_pending(fleet, change, Flows.joined([moves[GAINS], moves[MAY_GAIN]]))
        possible = stops_after(replace(next_run, change=pending), gained + moves[MAY_GAIN].exports)
        stops |= {stop._replace(certain=False) for stop in possible - stops}
    if change.edit:
        stops.update(invalid_query_stops(change.edit))
    return stops


def _stop_order(stop: Stop) -> tuple[str, int, str]:
    return stop.node.name, stop.export.position if stop.export else -1, stop.reason


def _describe_unfollowed(fleet: Fleet, change: AppliedChange) -> Iterator[str]:
    """Yield a notice for each part of the change that the simulation cannot follow."""
    if fleet.catalogs.doubt:
        yield f"The data is in doubt: {fleet.catalogs.doubt}."
    yield from _describe_unfollowed_defines(fleet, change.flows)
    if change.edit:
        yield from _describe_stored_defaults(change.edit, change.flows)
        if any(run.collector.overrides for run in change.edit.runs):
            yield "Overrides are applied to other nodes' exports only, not to a node's own."
        if not fleet.has_manifests:
            yield (
                "Without --manifests, the nodes' other collectors are known only by what they took."
            )
    if effect := describe_reliance_on_export(fleet, change.made_local):
        yield f"Without its @@ the resource would {effect}. That is not followed."
    if change.retired:
        yield from _describe_unfollowed_queries(fleet, change.retired)
        for item in find_unseen_queries(fleet.manifests, fleet):
            yield f"Not checked: {item.reason}."


def _describe_unfollowed_defines(fleet: Fleet, flows: PredictedFlows) -> Iterator[str]:
    """Yield notices of moved defines that share in turn, or whose contents nobody has yet."""
    gained, lost = flows.moves[GAINS].exports, flows.moves[LOSES].exports
    moved_defines = {export.type.lower() for export in gained + lost if may_wrap(export.type)}
    sharing_code = {container.code_name for container in fleet.catalogs.containers}
    sharing_code.update(collector.container.name for collector in fleet.manifests.collectors)
    for export in fleet.exports:
        sharing_code.update(export.containers)
    if nested := sorted(moved_defines & sharing_code):
        yield f"What {some(nested)} exports or collects in turn is not followed."

    unseen = set()
    for export in gained:
        is_define = may_wrap(export.type) and fleet.exports.expands(export.type)
        if is_define and not fleet.exports.expansion_of(export.ref):
            unseen.add(export.ref)
    if unseen:
        yield f"No node has collected {some(sorted(unseen))}, so what it expands to is unknown."


def _describe_stored_defaults(edit: CollectorEdit, flows: PredictedFlows) -> Iterator[str]:
    """Yield a notice if nodes begin or cease to collect a define of their own that has defaults.

    Only such a node stores the export with its defaults, and other nodes' queries can match those.
    """
    fleet, type_ = edit.old.fleet, edit.old.type
    own = flows.moves[GAINS].within_a_node().exports + flows.moves[LOSES].within_a_node().exports
    if not (own and may_be_define(type_)):
        return
    parameters = fleet.manifests.parameters_of(own[0].node.environment, type_)
    if parameters is None and not fleet.exports.expands(type_):
        return
    collectors = {*fleet.manifests.collectors_of(type_), *(run.collector for run in edit.runs)}
    queries = tuple(collector.query for collector in collectors.difference(edit.old.collectors))
    fields = sorted({comparison.field for comparison in comparisons(AnyOf(queries))})
    if names := [name for name in fields if default_of(type_, name, parameters) is not None]:
        yield (
            f"A {type_} is stored with its defaults only while its own node collects it, and "
            f"that changes here. Queries on {some(names)} may match otherwise one run later."
        )


def _describe_unfollowed_queries(fleet: Fleet, retired: Collection[Node]) -> Iterator[str]:
    """Yield a notice for each query that may lose rows which are no flows, or are not known."""
    unfollowed = []
    for run in fleet.queries.runs:
        select = run.answer.select
        has_flows = run.is_certain and not run.answer.refusal and select and not select.only_counts
        if not (has_flows or run.node in retired):
            unfollowed.append(run)
    for place, runs in grouped(unfollowed, lambda run: str(run.collected_at.location)).items():
        yield (
            f"On {some(certnames(run.node for run in runs))}, the query at {place} may "
            "lose rows too. What the code makes of them is not followed."
        )
