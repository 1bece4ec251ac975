"""A candidate run through the simulator: it must end the leak, and keep all that is meant."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, reduce
from itertools import chain, filterfalse
from typing import NamedTuple

from pdbaudit.changes.obstacles import describe_reliance_on_export, describe_stop_without
from pdbaudit.changes.stops import collision_stops
from pdbaudit.changes.swap import CollectorEdit, ReplacedCollectors
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import NextRun, PendingChange
from pdbaudit.common.errors import UsageError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.common.wording import some
from pdbaudit.fixes.candidates import Candidate
from pdbaudit.fixes.declarations import declarations_of, has_tag, tagging
from pdbaudit.fixes.leak import Leak
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.manifests import Collector, Container, parse_collector
from pdbaudit.puppet.matching import AllOf, Query, compile_error, unknown_fields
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


class Narrowing(NamedTuple):
    """An addition to a query that moves the right flows."""

    effect: ProvenEffect
    lost: Flows
    to_edit: list[Collector]  # those that do not ask for it yet
    obstacle: str  # why it is no fix all the same


class Prover:
    """Tries fixes for the leaks through some collectors, or through an unknown one in a class."""

    def __init__(
        self,
        next_run: NextRun,
        expendable: Mapping[Family | None, list[Occurrence]],
        type_: str,
        collectors: Sequence[Collector],
        unseen_in: str | None,
        unreliable: Collection[Collector] = (),
    ) -> None:
        self.fleet, self._next_run, self._expendable = next_run.fleet, next_run, expendable
        self.old = ReplacedCollectors(next_run, type_, collectors, unseen_in, unreliable)
        # The leaks through one collector have most of their candidates in common.
        self._additions = cache(self._parsed)
        self._narrowing = lru_cache(16)(self._resolved)
        self._of_bystander = lru_cache(1 << 14)(self._of_family)
        # A narrowing that passes is asked for the same flows again.
        self._let_go = lru_cache(1)(self._find_let_go)

    def not_counting_on(self, unreliable: Collection[Collector]) -> "Prover":
        old = self.old
        return Prover(self._next_run, self._expendable, old.type, old.collectors, None, unreliable)

    def _may_end(self, family: Family, faults: Iterable[Occurrence]) -> list[Flows]:
        return [fault.rows for fault in dict.fromkeys([*faults, *self._expendable.get(family, ())])]

    def is_host_local(self, family: Family) -> bool:
        return any(
            each.intent and each.intent.own_host for each in self._expendable.get(family, ())
        )

    def meant_flow(self, leak: Leak) -> tuple[Export, Node] | None:
        """One of the leaking exports, and a node that is to keep it."""
        exports = leak.active_exports(self.fleet)
        sample = exports[:: max(1, len(exports) // _MOST_SAMPLES)]
        for export in sample:
            meant = set(
                self.fleet.copies.of_export(export).where(collected_at=self.old.took).receivers
            )
            for leaked in self._may_end(export.family, leak.by_family[export.family]):
                meant.difference_update(leaked.of_export(export).receivers)
            if meant:
                return export, min(meant)
        return next(((each, each.node) for each in sample if each in self.old.own_exports), None)

    def narrowed(
        self, leak: Leak, candidate: Candidate, meant: tuple[Export, Node] | None
    ) -> Narrowing | None:
        """None unless adding this to the collector's query ends the leak and keeps the rest."""
        first = leak.finding.rows.first
        additions = self._additions(
            candidate.query, None if self.old.collectors else first.collected_at.container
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
        if not self._keeps_untraced(swap):
            return None
        lost = self._lost(
            swap, leak, changed if candidate.spares_others else {*changed, *self._families}
        )
        obstacle = self._obstacle_to_tagging(candidate)
        if stop := describe_stop_without(self._next_run, lost):
            obstacle = f"ending these flows would {stop}"
        to_edit = []
        for old, addition in zip(self.old.collectors, additions, strict=False):
            if not self._asks_for(old, addition):
                to_edit.append(old)
        return Narrowing(ProvenEffect(**effect), lost, to_edit, obstacle)

    def _lost(self, swap: CollectorEdit, leak: Leak, families: Collection[Family]) -> Flows:
        """Only the flows of a leak can have ended by now."""
        lost: list[Flows] = []
        for family in sorted(families):
            if family in leak.by_family or family in self._expendable:
                lost += self._let_go(swap, family)
        return Flows.joined(lost)

    def _find_let_go(self, swap: CollectorEdit, family: Family) -> tuple[Flows, Flows]:
        # An inactive node's exports are withdrawn in any case.
        return swap.no_longer_collected(
            self.old.flows_of(family).where(export=lambda export: export.active)
        )

    def _obstacle_to_tagging(self, candidate: Candidate) -> str:
        for declared in declarations_of(self.fleet, candidate.retagged):
            if declared.code is None or has_tag(declared, candidate.tag):
                continue
            if isinstance(why := tagging(self.fleet, declared, candidate.tag), str):
                place = declared.exports[0].location
                return f"the export at {place} needs the tag {candidate.tag} too, but {why}"
        return ""

    def _asks_for(self, old: Collector, addition: Collector) -> bool:
        """By the values on each node, since one filter can be written in many ways."""
        today, added = (
            self.fleet.collectors.runs(old),
            self.fleet.collectors.runs_on(addition, None),
        )
        for run, more in zip(today, added, strict=True):
            for query, wanted in zip(run.resolved.queries, more.resolved.queries, strict=True):
                if wanted not in _conjuncts(query):
                    return False
        return True

    def is_ended_in_code(self, leak: Leak) -> bool:
        """Whether the collectors, as they are written, refuse every leaked flow."""
        if not self.old.collectors:
            return False
        runs = chain.from_iterable(map(self.fleet.collectors.runs, self.old.collectors))
        as_written, leaked = (
            CollectorEdit(self.old, grouped(runs, lambda run: run.node)),
            leak.finding.rows,
        )
        if not all(map(as_written.applies_on, leaked.receivers)):
            return False
        return len(as_written.no_longer_collected(leaked)[0]) == len(leaked)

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
            return replacements or (self.fleet.manifests.parse(text, container),)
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

    def _resolved(self, additions: tuple[Collector, ...]) -> CollectorEdit | None:
        """None unless the addition is known, and valid, wherever the collectors run."""
        runs = []
        for addition in additions:
            for run in self.fleet.collectors.runs_on(addition, None):
                if unknown_fields(run.queries) or any(map(compile_error, run.queries)):
                    return None
                # Whatever the conditions around it, the copies show that the collector ran.
                runs.append(replace(run, resolved=run.resolved.as_run()))
        return CollectorEdit(self.old, grouped(runs, lambda run: run.node))

    def _of_family(
        self, swap: CollectorEdit, family: Family, faults: Sequence[Occurrence] = ()
    ) -> Counter[str] | None:
        """None if a flow of these faults stays, or if anything ends that is meant."""
        held, leaked = self.old.flows_of(family), Flows.joined(fault.rows for fault in faults)
        # Copies on nodes where the collector is not known to run would go unexamined.
        if not all(map(swap.applies_on, held.receivers)) or leaked.unless(
            collected_at=self.old.took
        ):
            return None
        leaked = leaked.where(export=lambda export: export.active)
        if len(swap.no_longer_collected(leaked)[0]) < len(leaked):
            return None
        lost, unsure = self._let_go(swap, family)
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

    def _keeps_untraced(self, swap: CollectorEdit) -> bool:
        for copy, node in self.old.untraced.copy.paired_with(self.old.untraced.receiver):
            for export in copy.candidates:
                if match(swap.new_queries(node), swap.export(export)) is not YES:
                    return False
        return True

    def declared_with(self, leak: Leak) -> list[Family]:
        """The families that an edit to the leaking declarations changes."""
        exports, families = self.fleet.exports, set()
        for family in leak.families:
            families.update(exports.declared_with(family))
        # Each body of one declaration has a line of its own.
        for declared in declarations_of(self.fleet, leak.active_exports(self.fleet)):
            if (code := declared.code) is None or code.colon:
                continue
            sample = declared.exports[0]
            for family in exports.declared_in_file(sample.type, sample.location.file):
                beside = declarations_of(self.fleet, exports.of_family(family))
                if any(each.code is code for each in beside):
                    families.add(family)
        return sorted(families)

    def made_local(self, leak: Leak) -> ProvenEffect | str:
        """The effect of dropping the `@@`, or why that is no fix."""
        fleet, families = self.fleet, self.declared_with(leak)
        flows = leaked = 0
        for family in families:
            flows += len(fleet.copies.of_family(family))
            faults = {*leak.by_family.get(family, ()), *self._expendable.get(family, ())}
            leaked += sum(len(each.rows) for each in faults if each.check == leak.finding.check)
        if flows > leaked:
            return f"also end {flows - leaked:,} of its flows that are meant"
        exports = [each for each in chain(*map(fleet.exports.of_family, families)) if each.active]
        applied = Counter(map(fleet.self_collection, exports))
        problem = (
            describe_reliance_on_export(fleet, exports)
            or self.problem_with([e for e in exports if fleet.self_collection(e) is NO])
            or describe_stop_without(self._next_run, fleet.copies.of_exports(exports))
        )
        if problem:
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

    def problem_with(self, gained: list[Export]) -> str:
        """Why exporters should not begin to apply these exports of their own."""
        concats, homeless = self.fleet.concats, []
        if not all(map(concats.fragments_in, gained)):
            return f"apply it on {_exporters(gained)}, where it is not applied today"
        for export in gained:
            fragments = map(concats.fragment, concats.fragments_in(export))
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
        change = PendingChange(nodes_gaining=lambda export: own.get(export, set()))
        stop = next(collision_stops(replace(self._next_run, change=change), gained), None)
        return f"stop {stop.node.name} compiling ({stop.reason})" if stop else ""


def _conjuncts(query: Query) -> Iterator[Query]:
    yield query
    if isinstance(query, AllOf):
        for part in query.parts:
            yield from _conjuncts(part)


def _exporters(exports: list[Export]) -> str:
    return some(certnames(export.node for export in exports))
