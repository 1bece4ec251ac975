"""A candidate run through the simulator: it must end the leak, and keep all that is meant."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from itertools import chain, filterfalse

from pdbaudit.change.candidates import Candidate
from pdbaudit.change.leak import Leak
from pdbaudit.change.stops import collision_stops
from pdbaudit.change.swap import ReplacedCollectors, Swap
from pdbaudit.common.errors import UsageError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.common.wording import some
from pdbaudit.fleet.export_index import match
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.findings import Fault
from pdbaudit.model.flows import Flows
from pdbaudit.predict.next_run import NextRun, PendingChange
from pdbaudit.puppet.manifests import Collector, Container, parse_collector
from pdbaudit.puppet.matching import compile_error, unknown_fields
from pdbaudit.puppet.resources import Ref, references

_MOST_SAMPLES = 50


@dataclass
class ProvenEffect:
    flows_ended: int = 0  # of the finding itself
    other_leaks_ended: int = 0
    flows_kept: int = 0  # that the same collector takes
    own_kept: int = 0
    own_presumed: int = 0  # of those kept, how many are only presumed to be applied today
    own_gained: int = 0


class Prover:
    """Tries fixes for the leaks through some collectors, or through an unknown one in a class."""

    def __init__(
        self,
        next_run: NextRun,
        expendable: Mapping[Family | None, list[Fault]],
        type_: str,
        collectors: Sequence[Collector],
        unseen_in: str | None,
    ) -> None:
        self.fleet, self._next_run, self._expendable = next_run.fleet, next_run, expendable
        self.old = ReplacedCollectors(self.fleet, type_, collectors, unseen_in)
        # The leaks through one collector have most of their candidates in common.
        self._additions = cache(self._parsed)
        self._narrowing = lru_cache(16)(self._resolved)
        self._of_bystander = lru_cache(1 << 14)(self._of_family)

    def _may_end(self, family: Family, faults: Iterable[Fault]) -> list[Flows]:
        return [fault.rows for fault in dict.fromkeys([*faults, *self._expendable.get(family, ())])]

    def meant_flow(self, leak: Leak) -> tuple[Export, Node] | None:
        """One of the leaking exports, and a node that is to keep it."""
        exports = leak.active_exports(self.fleet)
        sample = exports[:: max(1, len(exports) // _MOST_SAMPLES)]
        for export in sample:
            meant = set(self.fleet.trail.of_export(export).where(site=self.old.took).receivers)
            for leaked in self._may_end(export.family, leak.by_family[export.family]):
                meant.difference_update(leaked.of_export(export).receivers)
            if meant:
                return export, min(meant)
        return next(((each, each.node) for each in sample if each in self.old.own_exports), None)

    def narrowed(
        self, leak: Leak, candidate: Candidate, meant: tuple[Export, Node] | None
    ) -> ProvenEffect | None:
        """The effect of adding to the collector's query, if that is a fix."""
        first = leak.finding.rows.first
        additions = self._additions(
            candidate.query, None if self.old.collectors else first.site.container
        )
        assert first.export and first.receiver
        # Most candidates fail on one leaked flow or one that is meant, which is quick to see.
        if (
            not additions
            or self._verdict(additions, candidate, first.export, first.receiver) is not NO
        ):
            return None
        if meant and self._verdict(additions, candidate, *meant) is not YES:
            return None
        if (plain := self._narrowing(additions)) is None:
            return None
        swap = replace(plain, retagged=candidate.retagged)
        changed = {*leak.families, *(export.family for export in swap.retagged)}
        effect = Counter(flows_ended=len(leak.finding.rows))
        if candidate.spares_others:
            effect.update(self._all_untouched)
        for family in chain(changed, () if candidate.spares_others else self._bystanders(changed)):
            faults = leak.by_family.get(family, ())
            outcome = (
                self._of_family(swap, family, faults)
                if family in changed
                else self._of_bystander(plain, family)
            )
            if outcome is None:
                return None
            effect.update(outcome)
            if candidate.spares_others:
                effect.subtract(self._untouched(family))
        return ProvenEffect(**effect) if self._keeps_untraced(swap) else None

    def _bystanders(self, changed: Collection[Family]) -> Iterator[Family]:
        return filterfalse(changed.__contains__, self._families)

    @cached_property
    def _families(self) -> list[Family]:
        return sorted({*self.old.families, *self.old.own_by_family})

    def _untouched(self, family: Family) -> Counter[str]:
        """What the collectors take of a family, and go on taking if nothing changes for it."""
        own = list(map(self.fleet.self_collection, self.old.own_by_family.get(family, ())))
        held = self.old.flows_of(family).where(export=lambda export: export.active)
        return Counter(flows_kept=len(held), own_kept=len(own), own_presumed=own.count(MAYBE))

    @cached_property
    def _all_untouched(self) -> Counter[str]:
        return sum(map(self._untouched, self._families), Counter())

    def _parsed(self, query: str, unseen_in: Ref | None) -> tuple[Collector, ...]:
        """The addition as a collector, in the place of each that is to be narrowed."""
        text, container = f"{self.old.type} <<| {query} |>>", Container("top")
        if unseen_in and unseen_in.type == "Node":
            container = Container("node", unseen_in.title, (unseen_in.title,))
        elif unseen_in and unseen_in.code_name != "main":
            container = Container(
                "class" if unseen_in.type == "Class" else "define", unseen_in.code_name
            )
        try:
            replacements = tuple(
                parse_collector(text, replacing=old) for old in self.old.collectors
            )
            return replacements or (self.fleet.collectors.manifests.parse(text, container),)
        except UsageError:
            return ()

    def _verdict(
        self, additions: tuple[Collector, ...], candidate: Candidate, export: Export, node: Node
    ) -> Verdict:
        runs = chain.from_iterable(
            self.fleet.collectors.runs_on(each, [node]) for each in additions
        )
        changed, own = candidate.retagged.get(export, export), export.node is node
        return any_of(match(run.resolved.queries, changed, own=own) for run in runs)

    def _resolved(self, additions: tuple[Collector, ...]) -> Swap | None:
        """None unless the addition is known, and valid, wherever the collectors run."""
        runs = []
        for addition in additions:
            for run in self.fleet.collectors.runs_on(addition, None):
                if unknown_fields(run.queries) or any(map(compile_error, run.queries)):
                    return None
                # Whatever the conditions around it, the copies show that the collector ran.
                runs.append(replace(run, resolved=run.resolved.as_run()))
        return Swap(self.old, grouped(runs, lambda run: run.node))

    def _of_family(
        self, swap: Swap, family: Family, faults: Sequence[Fault] = ()
    ) -> Counter[str] | None:
        """None if a flow of these faults stays, or if anything ends that is meant."""
        held, leaked = self.old.flows_of(family), Flows.joined(fault.rows for fault in faults)
        # Copies on nodes where the collector is not known to run would go unexamined.
        if not all(map(swap.applies_on, held.receivers)) or leaked.unless(site=self.old.took):
            return None
        # An inactive node's exports are withdrawn in any case.
        held, leaked = (rows.where(export=lambda export: export.active) for rows in (held, leaked))
        if len(swap.let_go(leaked)[0]) < len(leaked):
            return None
        lost, unsure = swap.let_go(held)
        ending = Flows.joined([lost, unsure])
        if len(ending) > len(leaked) and reduce(
            Flows.without, self._may_end(family, faults), ending
        ):
            return None
        for export in self.old.own_by_family.get(family, ()):
            if swap.applies_on(export.node) and swap.applies_own(export) is not YES:
                return None
        effect = self._untouched(family)
        effect.update(flows_kept=-len(ending), other_leaks_ended=len(lost) - len(leaked))
        return effect

    def _keeps_untraced(self, swap: Swap) -> bool:
        for copy, node in self.old.untraced.copy.paired_with(self.old.untraced.receiver):
            for export in copy.candidates:
                if match(swap.asked_by(node), swap.export(export)) is not YES:
                    return False
        return True

    def declared_with(self, leak: Leak) -> list[Family]:
        """The families that an edit to the leaking declarations changes."""
        return sorted(set().union(*map(self.fleet.exports.declared_with, leak.families)))

    def made_local(self, leak: Leak) -> ProvenEffect | str:
        """The effect of dropping the `@@`, or why that is no fix."""
        fleet, families = self.fleet, self.declared_with(leak)
        flows = leaked = 0
        for family in families:
            flows += len(fleet.trail.of_family(family))
            faults = {*leak.by_family.get(family, ()), *self._expendable.get(family, ())}
            leaked += sum(len(each.rows) for each in faults if each.check == leak.finding.check)
        if flows > leaked:
            return f"also end {flows - leaked:,} of its flows that are meant"
        exports = [each for each in chain(*map(fleet.exports.of_family, families)) if each.active]
        applied = Counter(map(fleet.self_collection, exports))
        if problem := self._problem_with([e for e in exports if fleet.self_collection(e) is NO]):
            return problem
        return ProvenEffect(
            flows_ended=len(leak.finding.rows),
            other_leaks_ended=flows - len(leak.finding.rows),
            flows_kept=self._all_untouched["flows_kept"]
            - sum(self._untouched(each)["flows_kept"] for each in families),
            own_kept=applied[YES] + applied[MAYBE],
            own_presumed=applied[MAYBE],
            own_gained=applied[NO],
        )

    def _problem_with(self, gained: list[Export]) -> str:
        """Why exporters should not begin to apply these exports of their own."""
        concats, homeless = self.fleet.concats, []
        if not all(map(concats.carried, gained)):
            return f"apply it on {_exporters(gained)}, where it is not applied today"
        for export in gained:
            fragments = map(concats.fragment, concats.carried(export))
            if not all(map(concats.files(export.node).taking, fragments)):
                homeless.append(export)
        if homeless:
            return f"leave a fragment without its concat on {_exporters(homeless)}"
        # `leaks` does not read the resources that exports depend on.
        if needy := [export for export in gained if any(references(export))]:
            return (
                f"apply it on {_exporters(needy)}, where what it depends on may be missing "
                "(`pdbaudit simulate --make-local` tells)"
            )
        own = {export: {export.node} for export in gained}
        change = PendingChange(takers=lambda export: own.get(export, set()))
        stop = next(collision_stops(replace(self._next_run, change=change), gained), None)
        return f"stop {stop.node.name} compiling ({stop.reason})" if stop else ""


def _exporters(exports: list[Export]) -> str:
    return some(certnames(export.node for export in exports))
