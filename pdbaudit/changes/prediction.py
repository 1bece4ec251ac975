"""Predicts, without compiling, which flows a change would begin and end.

The change is an edit to collectors, the removal of `@@`, or the retirement of nodes. `simulate`
uses the prediction, and so do the proofs of `fix`. A flow whose receiver is its exporter stands for
an export that its own node applies.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from pdbaudit.changes.difference import MAY_GAIN, MAY_LOSE
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of, negated
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun, queries_of
from pdbaudit.fleet.export_index import ExportIndex, Queries, match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.manifests import Collector

# What happens to an own export, by whether its node applies it before and after the change.
_OWN_MOVES = {
    (NO, YES): GAINS,
    (YES, NO): LOSES,
    (NO, MAYBE): MAY_GAIN,
    (MAYBE, YES): MAY_GAIN,
    (YES, MAYBE): MAY_LOSE,
    (MAYBE, NO): MAY_LOSE,
    (MAYBE, MAYBE): MAY_LOSE,
}


class ReplacedCollectors:
    """Today's collectors that an edit replaces or removes, and what they collect.

    If the manifests do not show them, `unseen_in` names the class or define that holds them. The
    `unreliable` collectors are about to change too, so nothing may count on what those collect.
    The `spared` nodes keep today's collectors.
    """

    def __init__(
        self,
        next_run: NextRun,
        type_: str,
        collectors: Sequence[Collector],
        unseen_in: str | None = None,
        unreliable: Collection[Collector] = (),
        spared: Collection[Node] = (),
    ) -> None:
        self.fleet, self.references = next_run.fleet, next_run.references
        self.type, self.collectors = type_, collectors
        self._unseen_in, self._spared = unseen_in, spared
        self._changing = {*collectors, *unreliable}
        self.flows_of = cache(self._find_flows)
        self.nodes: set[Node] = set()  # on which they run, and are replaced
        # Where their copies are collected: at each one's FILE:LINE. If it is not known which
        # collector took a copy, its place is the class around it, or "" without catalog edges.
        self._places = {collector.at for collector in collectors}
        if collectors or unseen_in is not None:
            self._places.add(unseen_in or "")
        for collector in collectors:
            for run in self.fleet.collectors.runs(collector):
                self._places.add(run.collected_at.code_name)
                if run.node not in spared:
                    self.nodes.add(run.node)

    def took(self, collected_at: CollectedAt) -> bool:
        """Tell whether a copy that was collected there may be one of these collectors'."""
        return collected_at.collector_or_code in self._places

    def _find_flows(self, family: Family) -> Flows:
        return self.fleet.copies.of_family(family).where(collected_at=self.took)

    @cached_property
    def families(self) -> dict[Family, None]:
        """Return the families that they collect from other nodes, as an ordered set."""
        families: set[Family] = set()
        for place in self._places:
            families.update(self.fleet.copies.families_collected_by(place))
        return dict.fromkeys(sorted(family for family in families if family.type == self.type))

    @cached_property
    def untraced(self) -> Flows:
        """Return their copies that cannot be traced to one export."""
        theirs = self.fleet.copies.untraced.where(collected_at=self.took)
        return theirs.where(copy=lambda copy: copy.type == self.type)

    @cached_property
    def own_exports(self) -> dict[Export, Verdict]:
        """Return the exports that they collect (YES or MAYBE) on the exports' own nodes."""
        own: dict[Export, Verdict] = {}
        if self._unseen_in is None:
            for collector in self.collectors:
                for export, verdict in self.fleet.collectors.own_exports(collector).items():
                    own[export] = max(verdict, own.get(export, NO))
        else:
            for family in self.families:
                own |= dict.fromkeys(self.fleet.exports.of_family(family), YES)
        for export in list(own):
            if export.node in self._spared or self.fleet.self_collection(export) is NO:
                del own[export]
        return own

    @cached_property
    def own_by_family(self) -> dict[Family, list[Export]]:
        return grouped(self.own_exports, lambda export: export.family)

    def bears_on(self, family: Family) -> bool:
        """Tell whether they collect any export of a family, on its own node or on another."""
        return family in self.families or family in self.own_by_family

    def staying(self, runs: Iterable[CollectorRun]) -> list[CollectorRun]:
        """Return the runs of the collectors that are not about to change."""
        return [run for run in runs if run.collector not in self._changing]

    def with_unknown_collectors(self, flows: Flows) -> Flows:
        """Return the flows whose receiver has another collector of the family, of unknown query."""
        unknown = self._code_with_unknown_collectors

        def runs_one(family: Family, node: Node) -> bool:
            return any(node in self.fleet.instances.of(name) for name in unknown[family])

        flows = flows.where(export=lambda export: export.family in unknown)
        return flows.where_pair(flows.export.mapped(lambda export: export.family), runs_one)

    @cached_property
    def _code_with_unknown_collectors(self) -> dict[Family, set[str]]:
        """Return, by family, the other code that collects it but that no manifest shows."""
        code_names = defaultdict(set)
        for family in self.families:
            for collected_at in self.fleet.copies.where_collected(family):
                if not (collected_at.collector or self.took(collected_at)):
                    code_names[family].add(collected_at.code_name)
        return code_names


@dataclass(frozen=True, eq=False)
class CollectorEdit:
    """New collectors in the place of old ones. Either may be none."""

    old: ReplacedCollectors
    runs: Sequence[CollectorRun]  # of the new collectors
    retagged: Mapping[Export, Export] = field(default_factory=dict)  # exports that gain a tag too

    @cached_property
    def new(self) -> Mapping[Node, list[CollectorRun]]:
        return grouped(self.runs, lambda run: run.node)

    def applies_on(self, node: Node) -> bool:
        return node in self.new or node in self.old.nodes

    def export(self, export: Export) -> Export:
        """Return an export as it is after the edit."""
        return self.retagged.get(export, export)

    def new_queries(self, node: Node) -> Queries:
        return queries_of(self.new.get(node, ()))

    def no_longer_collected(self, flows: Flows) -> tuple[Flows, Flows]:
        """Return those of today's flows that would surely end, and those that might."""
        if not flows:
            return flows, flows
        exports = [self.export(export) for export in flows.exports]
        today = self.old.fleet.collectors.that_may_collect(exports)

        def all_queries(node: Node) -> Queries:
            return self.new_queries(node) + queries_of(self.old.staying(today.get(node, ())))

        unmatched, unsure = ExportIndex(exports).unmatched(flows, all_queries)
        perhaps_kept = self.old.with_unknown_collectors(unmatched)
        return unmatched.without(perhaps_kept), Flows.joined([unsure, perhaps_kept])

    def collects_own(self, export: Export) -> Verdict:
        """Tell whether a new collector would collect an export on the export's own node."""
        collectors, runs = self.old.fleet.collectors, self.new.get(export.node, ())
        return any_of(collectors.collects_own(run, self.export(export)) for run in runs)

    def applies_own(self, export: Export) -> Verdict:
        """Tell whether an export's own node would apply it, by any collector or by `realize()`."""
        if (by_new_collector := self.collects_own(export)) is YES:
            return YES
        fleet, verdicts = self.old.fleet, [by_new_collector, self.old.references.realizes(export)]
        for exported in (True, False):
            today = fleet.collectors.self_collectors(self.export(export), exported=exported)
            verdicts += [today[run] for run in self.old.staying(today)]
        # If the old collectors do not explain that it is applied today, something else applies it.
        unexplained = negated(self.old.own_exports.get(export, NO))
        verdicts.append(min(fleet.self_collection(export), unexplained))
        return max(verdicts)


@dataclass(frozen=True, eq=False)
class PredictedFlows:
    """The flows that a change would begin and end."""

    nodes: set[Node]  # where the change applies
    moves: dict[str, Flows]  # under GAINS, LOSES, MAY_GAIN and MAY_LOSE
    lost_untraced: Flows  # lost copies that could have come from several exports
    # Flows that are no gain, but whose copy may change: a new collector with other overrides takes
    # them, or they perhaps exist today, as one of several exports that a copy may have come from.
    collected_anew: Flows = field(default_factory=Flows.of)


def predict_edit(edit: CollectorEdit, overrides_differ: bool) -> PredictedFlows:
    """Predict an edit to collectors. If their `overrides_differ`, the copies that stay change."""
    old, fleet = edit.old, edit.old.fleet
    index = fleet.collectors.export_index(old.type)
    queries = {node: edit.new_queries(node) for node in edit.new}
    matched = index.flows_to(queries, YES)
    today, perhaps_today = fleet.copies.of_type(old.type), _possible_flows(fleet, old.type)
    by_old = today.where(collected_at=old.took, receiver=edit.applies_on)
    lost, unsure = edit.no_longer_collected(by_old.where(export=lambda export: export.active))
    moves = {
        GAINS: matched.without(today).without(perhaps_today),
        LOSES: Flows.joined([lost, by_old.unless(export=lambda export: export.active)]),
        MAY_GAIN: index.flows_to(queries, MAYBE).without(today).without(perhaps_today),
        MAY_LOSE: unsure,
    }
    applies_own = {}
    for export in fleet.exports.of_type(old.type):
        if export in old.own_exports or edit.collects_own(export) > fleet.self_collection(export):
            applies_own[export] = edit.applies_own(export)
    collected_anew = [perhaps_today.without(perhaps_today.without(matched))]
    if overrides_differ:
        collected_anew.append(by_old.without(moves[LOSES]))
    return PredictedFlows(
        {*old.nodes, *edit.new},
        _with_own_exports(fleet, moves, applies_own),
        Flows.of(flow for flow in old.untraced if _is_untraced_copy_lost(edit, flow)),
        Flows.joined(collected_anew),
    )


def predict_made_local(
    fleet: Fleet, exports: Sequence[Export], also_lost: Iterable[Flows] = ()
) -> PredictedFlows:
    """Predict the removal of these exports' `@@`. `also_lost` are flows that other edits end."""
    made_local = set(exports)
    applies_own = {export: YES for export in exports if export.active}
    lost = Flows.joined([fleet.copies.of_exports(exports), *also_lost]).each_once()
    lost_untraced = fleet.copies.untraced.where(
        copy=lambda copy: copy.candidates and made_local.issuperset(copy.candidates)
    )
    moves = _with_own_exports(fleet, {LOSES: lost}, applies_own)
    return PredictedFlows({export.node for export in applies_own}, moves, lost_untraced)


def predict_retirement(fleet: Fleet, retired: Collection[Node]) -> PredictedFlows:
    """Predict what the other nodes lose when these are deactivated."""
    lost = sent_by(fleet.copies.traced, retired)
    untraced = fleet.copies.untraced.unless(receiver=lambda node: node in retired)
    lost_untraced = untraced.where(
        copy=lambda copy: copy.candidates and all(e.node in retired for e in copy.candidates)
    )
    return PredictedFlows(set(), _with_own_exports(fleet, {LOSES: lost}, {}), lost_untraced)


def sent_by(flows: Flows, nodes: Collection[Node]) -> Flows:
    """Return the flows from these nodes to any other."""
    sent = flows.where(exporter=lambda node: node in nodes)
    return sent.unless(receiver=lambda node: node in nodes)


def _with_own_exports(
    fleet: Fleet, moves: dict[str, Flows], applies_own: dict[Export, Verdict]
) -> dict[str, Flows]:
    """Return all four kinds of move, in order, with the own exports added.

    `applies_own` tells of some exports whether their own node applies them after the change.
    """
    own = defaultdict(list)
    for export, afterwards in applies_own.items():
        kind = _OWN_MOVES.get((fleet.self_collection(export), afterwards))
        own[kind].append(Flow(export, export.node))
    joined = {}
    for kind in (GAINS, LOSES, MAY_GAIN, MAY_LOSE):
        joined[kind] = Flows.joined([moves.get(kind, Flows.of()), Flows.of(own[kind])]).in_order()
    return joined


def _possible_flows(fleet: Fleet, type_: str) -> Flows:
    """Return a flow for each export from which an untraced copy of this type may have come."""
    possible = []
    for _, node, copy, _ in fleet.copies.untraced:
        if copy and copy.type == type_:
            possible += [Flow(export, node) for export in copy.candidates]
    return Flows.of(possible)


def _is_untraced_copy_lost(edit: CollectorEdit, untraced: Flow) -> bool:
    """Tell whether no collector would match any export from which this copy may have come."""
    _, node, copy, _ = untraced
    if not (node and copy and copy.candidates and edit.applies_on(node)):
        return False
    today = edit.old.fleet.collectors.by_node(copy.type).get(node, ())
    queries = edit.new_queries(node) + queries_of(edit.old.staying(today))
    return all(match(queries, export) is NO for export in copy.candidates)
