"""What nodes would take if some collectors were swapped for others."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain

from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES, Verdict, any_of, negated
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun, queries_of
from pdbaudit.fleet.export_index import ExportIndex, Queries
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.manifests import Collector


class ReplacedCollectors:
    """Collectors that run today, and the copies that depend on them.

    Where the manifests do not show them, `unseen_in` names the code that holds them. The
    `unreliable` ones are about to change too, so nothing may count on what they take. On the
    `spared` nodes they all stay.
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
        self.fleet = fleet = next_run.fleet
        self.references = next_run.references
        self.type, self.collectors, self._unseen_in = type_, collectors, unseen_in
        self._changing = {*collectors, *unreliable}
        runs = list(chain(*map(fleet.collectors.runs, collectors)))
        self.nodes, self._spared = {run.node for run in runs}.difference(spared), spared
        # A copy whose collector is undecided may be theirs too.
        self._takers = {each.at for each in collectors} | {
            run.collected_at.code_name for run in runs
        }
        if collectors or unseen_in is not None:
            self._takers.add(unseen_in or "")
        self.flows_of = cache(
            lambda family: fleet.copies.of_family(family).where(collected_at=self.took)
        )

    def took(self, site: CollectedAt) -> bool:
        return site.collector_or_code in self._takers

    @cached_property
    def families(self) -> dict[Family, None]:
        """Those that they take from other nodes, in order."""
        families = set().union(*map(self.fleet.copies.families_collected_by, self._takers))
        return dict.fromkeys(sorted(family for family in families if family.type == self.type))

    @cached_property
    def untraced(self) -> Flows:
        return self.fleet.copies.untraced.where(
            collected_at=self.took, copy=lambda c: c.type == self.type
        )

    @cached_property
    def own_exports(self) -> dict[Export, Verdict]:
        """What they take, or may, of their nodes' own."""
        found: dict[Export, Verdict] = {}
        for collector in self.collectors:
            for export, verdict in self.fleet.collectors.own_exports(collector).items():
                found[export] = max(verdict, found.get(export, NO))
        if self._unseen_in is not None:
            found = dict.fromkeys(chain(*map(self.fleet.exports.of_family, self.families)), YES)
        for export in list(found):
            if export.node in self._spared or self.fleet.self_collection(export) is NO:
                del found[export]
        return found

    @cached_property
    def own_by_family(self) -> dict[Family, list[Export]]:
        return grouped(self.own_exports, lambda export: export.family)

    def bears_on(self, family: Family) -> bool:
        return family in self.families or family in self.own_by_family

    def others(self, runs: Iterable[CollectorRun]) -> list[CollectorRun]:
        return [run for run in runs if run.collector not in self._changing]

    def with_unknown_collectors(self, flows: Flows) -> Flows:
        """Those whose receiver has other code that collects the family, by an unknown query."""
        rivalled = flows.where(export=lambda export: self._rivals[export.family])
        return rivalled.where_pair(rivalled.export.mapped(lambda e: e.family), self._runs_a_rival)

    def _runs_a_rival(self, family: Family, node: Node) -> bool:
        return any(node in self.fleet.instances.of(name) for name in self._rivals[family])

    @cached_property
    def _rivals(self) -> dict[Family, set[str]]:
        rivals = {}
        for family in self.families:
            unseen = (
                site for site in self.fleet.copies.where_collected(family) if not site.collector
            )
            rivals[family] = {site.code_name for site in unseen if not self.took(site)}
        return rivals


@dataclass(frozen=True, eq=False)
class CollectorEdit:
    old: ReplacedCollectors
    new: Mapping[Node, list[CollectorRun]]
    retagged: Mapping[Export, Export] = field(default_factory=dict)

    def applies_on(self, node: Node) -> bool:
        return node in self.new or node in self.old.nodes

    def export(self, export: Export) -> Export:
        return self.retagged.get(export, export)

    def new_queries(self, node: Node) -> Queries:
        return queries_of(self.new.get(node, ()))

    def no_longer_collected(self, held: Flows) -> tuple[Flows, Flows]:
        """Of these flows, those that none of the receiver's collectors would take, and may not."""
        if not held:
            return held, held
        exports = list(map(self.export, held.exports))
        today = self.old.fleet.collectors.that_may_collect(exports)

        def all_asked_by(node: Node) -> Queries:
            return self.new_queries(node) + queries_of(self.old.others(today.get(node, ())))

        lost, unsure = ExportIndex(exports).unmatched(held, all_asked_by)
        caught = self.old.with_unknown_collectors(lost)
        return lost.without(caught), Flows.joined([unsure, caught])

    def collects_own(self, export: Export) -> Verdict:
        collectors, changed = self.old.fleet.collectors, self.export(export)
        return any_of(
            collectors.collects_own(run, changed) for run in self.new.get(export.node, ())
        )

    def applies_own(self, export: Export) -> Verdict:
        """Whether its node would apply an export, by any means."""
        fleet, verdicts = self.old.fleet, [self.collects_own(export)]
        if verdicts == [YES]:
            return YES
        for exported in (True, False):
            takers = fleet.collectors.self_collectors(self.export(export), exported=exported)
            verdicts += map(takers.__getitem__, self.old.others(takers))
        verdicts.append(self.old.references.realizes(export))
        # What the old collectors do not explain is applied by something else.
        unexplained = negated(self.old.own_exports.get(export, NO))
        return max(*verdicts, min(fleet.self_collection(export), unexplained))
