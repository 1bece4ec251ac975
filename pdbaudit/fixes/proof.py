"""The proof that a change to the code ends a leak and loses nothing else.

The change removes an `@@`, or adds a condition, the *candidate*, to the queries of some collectors.
It is tried on the catalogs in PuppetDB, and whatever is unknown counts against it. It is proven if:

1. Every leaked flow of the finding ends.
2. Every other flow stays, unless it is a leak too, and each node keeps its own exports.
3. No node stops compiling, since none refers to a copy that it would lose.
4. The edit does nothing else. A new tag replaces no other. What stays keeps its collector's
   overrides and arrows. An export that loses its `@@` is safe to apply on its own node.
5. All the code and Hiera data of the nodes that lose a flow could be read.
6. The fleet, built as the fix would leave it, passes as it would in `simulate`.

Steps 1 to 4 are here, and a change that fails them makes way for the next candidate. Steps 5 and 6
are in `safety`. Step 6 cannot replace the others, for it starts from the flows that they predict.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

from pdbaudit.changes.prediction import CollectorEdit, ReplacedCollectors
from pdbaudit.changes.stops import (
    collision_stops,
    describe_reliance_on_export,
    describe_stop_without,
)
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import NextRun, PendingChange
from pdbaudit.common.errors import UsageError
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.common.wording import some
from pdbaudit.fixes.candidates import Candidate, Leak, WantedFlow, exports_of
from pdbaudit.fixes.edits import DeclaredExports, group_by_declaration, has_tag, why_not_taggable
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests import Collector, Container, parse_collector
from pdbaudit.puppet.matching import AllOf, Query, compile_error, unknown_fields
from pdbaudit.puppet.resources import Ref, relationship_targets

_MOST_SAMPLES = 50
_NO_CANDIDATE = Candidate(query="")


@dataclass(frozen=True)
class FixEffect:
    """What a fix does, in numbers. The fields are the keys of `effect` in the JSON output."""

    flows_ended: int  # of the finding itself
    other_leaks_ended: int
    flows_kept: int  # that the same collector takes
    own_kept: int  # exports that their own nodes go on applying
    own_presumed: int  # of those kept, how many are only presumed to be applied today
    own_gained: int = 0


@dataclass(frozen=True, eq=False)
class Fix:
    """A change that has passed steps 1 to 4: what it edits, and what it does to the flows."""

    prover: "Prover"
    leak: Leak
    effect: FixEffect
    lost: Flows  # all that it ends, those of other leaks too
    made_local: Sequence[DeclaredExports] = ()  # the declarations that lose their @@
    candidate: Candidate = _NO_CANDIDATE
    # If part of the fix has been deployed already, these two hold only what is left to edit.
    tagged: Sequence[DeclaredExports] = ()
    narrowed: Sequence[Collector] = ()

    @property
    def kind(self) -> str:
        if not self.candidate.query:
            return "make-local"
        return "tag-then-narrow" if self.candidate.tag else "narrow"

    @property
    def local_exports(self) -> list[Export]:
        return list(chain.from_iterable(declared.exports for declared in self.made_local))

    @property
    def tagged_families(self) -> list[Family]:
        exports = chain.from_iterable(declared.exports for declared in self.tagged)
        return sorted({export.family for export in exports})

    @property
    def edited(self) -> list[Location]:
        """The lines that the fix changes."""
        if self.kind == "make-local":
            return [family.location for family in self.leak.families]
        collectors = [self.prover.fleet.locate.collector(old) for old in self.narrowed]
        return collectors + [family.location for family in self.tagged_families]

    @cached_property
    def reach_nobody(self) -> list[Export]:
        """The exports that the fix leaves with no receiver, other than host-local ones."""
        if self.leak.intent.own_host:
            return []
        fleet, exports = self.prover.fleet, []
        for family, flows in self.lost.by_family():
            leaks = self.prover.known_leaks.get(family, ())
            if any(leak.intent and leak.intent.own_host for leak in leaks):
                continue
            for export, lost_by in flows.export.counts().items():
                is_lost_by_all = lost_by == len(fleet.copies.of_export(export))
                if is_lost_by_all and not fleet.queries.is_read(export):
                    exports.append(export)
        return sorted(exports)

    def holds_without(self, collectors: set[Collector]) -> bool:
        """Tell whether the proof stands even if these other collectors took nothing.

        A proof may rest on another collector, which takes over what the narrowed one lets go.
        """
        prover, own = self.prover, self.prover.replaced.collectors
        others = collectors.difference(own)
        if self.kind == "make-local" or not others:
            return True
        prover = Prover(prover.next_run, prover.known_leaks, self.leak.type, own, None, others)
        again = prover.try_narrowing(self.leak, self.candidate, None)
        return isinstance(again, Fix) and not again.lost.without(self.lost)

    def changes_kept_copies(self) -> bool:
        """Tell whether a wanted export would pass to a collector with other overrides or arrows.

        Puppet gives a copy only the overrides and arrows of the collector that takes it.
        """
        own = self.prover.replaced.collectors
        of_type = set(self.prover.fleet.manifests.collectors_of(self.leak.type))
        altering = {collector for collector in of_type if collector.overrides or collector.chain}
        unlike = altering if altering.isdisjoint(own) else of_type
        return bool(own) and not self.holds_without(unlike)


class _Ended(NamedTuple):
    """The flows of one family that a narrowed collector ends or may end."""

    flows: Flows
    of_other_leaks: int  # how many of them surely end, and are not of the leak being fixed


class Prover:
    """Tries fixes for the leaks through some collectors of one type.

    `known_leaks` holds the occurrences whose flows any fix may end. If the manifests do not show
    the collector, `unseen_in` names its class. Nothing may count on the `unreliable` collectors.
    """

    def __init__(
        self,
        next_run: NextRun,
        known_leaks: Mapping[Family | None, list[Occurrence]],
        type_: str,
        collectors: Sequence[Collector],
        unseen_in: str | None,
        unreliable: Collection[Collector] = (),
    ) -> None:
        self.fleet, self.next_run, self.known_leaks = next_run.fleet, next_run, known_leaks
        # The collectors to be narrowed, with all that they take today.
        self.replaced = ReplacedCollectors(next_run, type_, collectors, unseen_in, unreliable)
        # The leaks through one collector have most of their candidates in common.
        self._additions = cache(self._parse_addition)
        self._narrowing = lru_cache(16)(self._evaluate_additions)
        self._ended_in_unedited_family = cache(self._find_ended)

    def is_ended_in_code(self, leak: Leak) -> bool:
        """Tell whether the collectors, as they are now written, refuse every leaked flow."""
        runs = []
        for collector in self.replaced.collectors:
            runs += self.fleet.collectors.runs(collector)
        as_written = CollectorEdit(self.replaced, runs)
        if not (runs and all(as_written.applies_on(node) for node in leak.flows.receivers)):
            return False
        refused, _ = as_written.no_longer_collected(leak.flows)
        return len(refused) == len(leak.flows)

    def sample_wanted_flow(self, leak: Leak) -> WantedFlow | None:
        """Return an export of the leaking families and a node that must keep it, if one is seen."""
        exports = self._active_exports(leak.families)
        sample = exports[:: max(1, len(exports) // _MOST_SAMPLES)]
        for export in sample:
            flows = self.fleet.copies.of_export(export).where(collected_at=self.replaced.took)
            receivers = set(flows.receivers)
            for occurrence in self._leaks_of(export.family, leak.occurrences[export.family]):
                receivers.difference_update(occurrence.rows.of_export(export).receivers)
            if receivers:
                return export, min(receivers)
        for export in sample:
            if export in self.replaced.own_exports:
                return export, export.node
        return None

    def try_making_local(self, leak: Leak) -> Fix | str:
        """Return the fix that removes a leak's `@@`, or the harm, as words that follow "would"."""
        fleet, families = self.fleet, self.families_declared_with(leak)
        lost = fleet.copies.of_exports(sorted(exports_of(fleet, families)))
        # Step 2: every flow of these declarations ends, so each must be a leak.
        wanted_count = len(lost)
        for family in families:
            for occurrence in self._leaks_of(family, leak.occurrences.get(family, ())):
                if occurrence.check == leak.finding.check:
                    wanted_count -= len(occurrence.rows)
        if wanted_count > 0:
            return f"also end {wanted_count:,} of its flows that are meant"

        # Steps 3 and 4.
        exports = self._active_exports(families)
        newly_applied = [export for export in exports if fleet.self_collection(export) is NO]
        if reason := (
            describe_reliance_on_export(fleet, exports)
            or self.why_not_to_apply(newly_applied)
            or describe_stop_without(self.next_run, fleet.copies.of_exports(sorted(exports)))
        ):
            return reason
        applied = Counter(fleet.self_collection(export) for export in exports)
        effect = FixEffect(
            flows_ended=len(leak.flows),
            other_leaks_ended=len(lost) - len(leak.flows),
            flows_kept=self._flows_today - sum(len(self._collected(f)) for f in families),
            own_kept=applied[YES] + applied[MAYBE],
            own_presumed=applied[MAYBE],
            own_gained=applied[NO],
        )
        return Fix(self, leak, effect, lost, made_local=group_by_declaration(fleet, exports))

    def families_declared_with(self, leak: Leak) -> list[Family]:
        """Return all the families that an edit to the leaking declarations would change."""
        exports, families = self.fleet.exports, set()
        for family in leak.families:
            families.update(exports.declared_with(family))
        # In a declaration with several bodies, each body has its own line, and so its own family.
        for declared in group_by_declaration(self.fleet, self._active_exports(leak.families)):
            has_one_body = declared.code is None or declared.code.colon is not None
            if has_one_body:
                continue
            sample = declared.exports[0]
            for family in exports.declared_in_file(sample.type, sample.location.file):
                neighbours = group_by_declaration(self.fleet, exports.of_family(family))
                if any(neighbour.code is declared.code for neighbour in neighbours):
                    families.add(family)
        return sorted(families)

    def why_not_to_apply(self, exports: list[Export]) -> str:
        """Return the risk if nodes began to apply these exports of their own, or "".

        Only a fragment is safe: with its concat on the node, no relationships and no duplicate.
        """
        concats, without_concat = self.fleet.concats, []
        if not all(concats.fragments_in(export) for export in exports):
            return f"apply it on {_name_exporters(exports)}, where it is not applied today"
        for export in exports:
            files = concats.files(export.node)
            if not all(
                files.targeted_by(concats.fragment(f)) for f in concats.fragments_in(export)
            ):
                without_concat.append(export)
        if without_concat:
            return f"leave a fragment without its concat on {_name_exporters(without_concat)}"
        # `leaks` does not read the resources that exports depend on.
        if dependent := [export for export in exports if any(relationship_targets(export))]:
            return (
                f"apply it on {_name_exporters(dependent)}, where what it depends on may be "
                "missing (`pdbaudit simulate --make-local` tells)"
            )
        own_node = {export: {export.node} for export in exports}
        change = PendingChange(nodes_gaining=lambda export: own_node.get(export, set()))
        stop = next(collision_stops(replace(self.next_run, change=change), exports), None)
        return f"stop {stop.node.name} compiling ({stop.reason})" if stop else ""

    def try_narrowing(
        self, leak: Leak, candidate: Candidate, wanted: WantedFlow | None
    ) -> Fix | str:
        """Return the fix that adds a candidate to the collectors' queries, or why that is none.

        The reason is "" if the candidate does not even move the right flows (steps 1 and 2).
        """
        export, receiver, _, collected_at = leak.flows.first
        assert export and receiver
        unseen_in = None if self.replaced.collectors else collected_at.container
        additions = self._additions(candidate.query, unseen_in)
        # Most candidates fail on one leaked flow or one wanted flow, which is quick to see.
        if not additions or self._matches(additions, candidate, export, receiver) is not NO:
            return ""
        if wanted and self._matches(additions, candidate, *wanted) is not YES:
            return ""
        narrowing = self._narrowing(additions)
        ended = self._try_every_family(narrowing, leak, candidate) if narrowing else None
        if ended is None:
            return ""

        # Step 3.
        lost = Flows.joined(part.flows for part in ended)
        if stop := describe_stop_without(self.next_run, lost):
            return f"ending these flows would {stop}"
        # Step 4.
        declarations = group_by_declaration(self.fleet, candidate.retagged)
        untagged = [declared for declared in declarations if not has_tag(declared, candidate.tag)]
        for declared in untagged:
            if declared.code and (reason := why_not_taggable(self.fleet, declared)):
                location = declared.exports[0].location
                return f"the export at {location} needs the tag {candidate.tag} too, but {reason}"

        pairs = zip(self.replaced.collectors, additions, strict=False)
        narrowed = [old for old, addition in pairs if not self._has_addition(old, addition)]
        effect = FixEffect(
            flows_ended=len(leak.flows),
            other_leaks_ended=sum(part.of_other_leaks for part in ended),
            flows_kept=self._flows_today - len(lost),
            own_kept=self._own_today.total(),
            own_presumed=self._own_today[MAYBE],
        )
        return Fix(self, leak, effect, lost, (), candidate, untagged, narrowed)

    def _parse_addition(self, query: str, unseen_in: Ref | None) -> tuple[Collector, ...]:
        """Return the query as a collector in the scope of each old one, or () if it is invalid."""
        text = f"{self.replaced.type} <<| {query} |>>"
        try:
            if self.replaced.collectors:
                return tuple(parse_collector(text, replacing=c) for c in self.replaced.collectors)
            return (self.fleet.manifests.parse(text, _as_container(unseen_in)),)
        except UsageError:
            return ()

    def _matches(
        self, additions: Iterable[Collector], candidate: Candidate, export: Export, node: Node
    ) -> Verdict:
        """Tell whether the addition, evaluated on a node, matches an export with its new tag."""
        runs = []
        for addition in additions:
            runs += self.fleet.collectors.runs_on(addition, [node])
        tagged, is_own = candidate.retagged.get(export, export), export.node is node
        return any_of(match(run.resolved.queries, tagged, own=is_own) for run in runs)

    def _evaluate_additions(self, additions: tuple[Collector, ...]) -> CollectorEdit | None:
        """Evaluate the addition on every node. Return None if it is unknown or invalid on one."""
        runs = []
        for addition in additions:
            for run in self.fleet.collectors.runs_on(addition, None):
                if unknown_fields(run.queries) or any(compile_error(q) for q in run.queries):
                    return None
                # Whatever the conditions around it, the copies show that the collector ran.
                runs.append(replace(run, resolved=run.resolved.as_run()))
        return CollectorEdit(self.replaced, runs)

    def _try_every_family(
        self, narrowing: CollectorEdit, leak: Leak, candidate: Candidate
    ) -> list[_Ended] | None:
        """Return what ends in each family that is collected, or None if step 1 or 2 fails."""
        edit, ended = replace(narrowing, retagged=candidate.retagged), {}
        for family in {*leak.families, *(export.family for export in candidate.retagged)}:
            if not (part := self._find_ended(edit, family, leak.occurrences.get(family, ()))):
                return None
            ended[family] = part
        # Some candidates cannot change what the collectors take of any other family.
        for family in () if candidate.spares_others else self._families:
            if not (part := ended.get(family) or self._ended_in_unedited_family(narrowing, family)):
                return None
            ended[family] = part

        # A copy that several exports could explain must stay, whichever of them it is.
        untraced = self.replaced.untraced
        for copy, node in untraced.copy.paired_with(untraced.receiver):
            for export in copy.candidates:
                if match(edit.new_queries(node), edit.export(export)) is not YES:
                    return None
        return [ended[family] for family in sorted(ended)]

    def _find_ended(
        self, edit: CollectorEdit, family: Family, to_end: Sequence[Occurrence] = ()
    ) -> _Ended | None:
        """Return what an edit ends of a family, or None if a leak stays or a wanted flow ends."""
        leaked = Flows.joined(occurrence.rows for occurrence in to_end)
        if leaked.unless(collected_at=self.replaced.took):
            return None
        # Copies on nodes where the collector is not known to run would go unexamined.
        if not all(edit.applies_on(node) for node in self.replaced.flows_of(family).receivers):
            return None
        leaked = leaked.where(export=lambda export: export.active)
        surely_ended, _ = edit.no_longer_collected(leaked)
        if len(surely_ended) < len(leaked):
            return None

        surely_ended, perhaps_ended = edit.no_longer_collected(self._collected(family))
        ended = Flows.joined([surely_ended, perhaps_ended])
        if len(ended) > len(leaked):
            wanted = ended
            for occurrence in self._leaks_of(family, to_end):
                wanted = wanted.without(occurrence.rows)
            if wanted:
                return None
        for export in self.replaced.own_by_family.get(family, ()):
            if edit.applies_on(export.node) and edit.applies_own(export) is not YES:
                return None
        return _Ended(ended, len(surely_ended) - len(leaked))

    def _has_addition(self, collector: Collector, addition: Collector) -> bool:
        """Tell whether a query already has the addition, by its value on every node."""
        old_runs = self.fleet.collectors.runs_on(collector, None)
        new_runs = self.fleet.collectors.runs_on(addition, None)
        for old, new in zip(old_runs, new_runs, strict=True):
            for query, added in zip(old.resolved.queries, new.resolved.queries, strict=True):
                if added not in _and_terms(query):
                    return False
        return True

    def _leaks_of(self, family: Family, to_end: Iterable[Occurrence]) -> set[Occurrence]:
        """Return the occurrences of a family whose flows may end."""
        return {*to_end, *self.known_leaks.get(family, ())}

    def _active_exports(self, families: Iterable[Family]) -> list[Export]:
        return [export for export in exports_of(self.fleet, families) if export.active]

    def _collected(self, family: Family) -> Flows:
        """Return what the collectors take of a family. An inactive node's exports end anyway."""
        return self.replaced.flows_of(family).where(export=lambda export: export.active)

    @cached_property
    def _families(self) -> list[Family]:
        return sorted({*self.replaced.families, *self.replaced.own_by_family})

    @cached_property
    def _flows_today(self) -> int:
        return sum(len(self._collected(family)) for family in self._families)

    @cached_property
    def _own_today(self) -> Counter[Verdict]:
        """How many of their nodes' own exports the collectors surely take, and how many perhaps."""
        return Counter(self.fleet.self_collection(export) for export in self.replaced.own_exports)


def _as_container(ref: Ref | None) -> Container:
    """Return the class, define or node block of a catalog as the manifests would name it."""
    if ref and ref.type == "Node":
        return Container("node", ref.title, (ref.title,))
    if ref and ref.code_name != "main":
        return Container("class" if ref.type == "Class" else "define", ref.code_name)
    return Container("top")


def _and_terms(query: Query) -> Iterator[Query]:
    """Yield a query, and each part of it that is joined by `and`."""
    yield query
    if isinstance(query, AllOf):
        for part in query.parts:
            yield from _and_terms(part)


def _name_exporters(exports: list[Export]) -> str:
    return some(certnames(export.node for export in exports))
