"""A candidate run through the simulator: it must end the leak, and keep all that is meant."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdbaudit.change import stops
from pdbaudit.change.candidates import Candidate
from pdbaudit.change.effects import GAINS, KINDS, Effect
from pdbaudit.change.swap import Replaced, Swap, by_node
from pdbaudit.common.errors import UsageError
from pdbaudit.common.wording import some
from pdbaudit.fleet.collecting import Collecting
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import NO, YES, match
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import CHUNK, distinct
from pdbaudit.model.findings import Finding
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.manifests import Collector, Container, parse_collector
from pdbaudit.puppet.matching import compile_error, unknown_fields
from pdbaudit.puppet.resources import FRAGMENTS, references

_MOST_SAMPLES = 50


@dataclass
class Numbers:
    flows_ended: int = 0  # of the finding itself
    other_leaks_ended: int = 0
    flows_kept: int = 0  # that the same collector takes
    own_kept: int = 0
    own_presumed: int = 0  # of those kept, how many are only presumed to be applied today
    own_gained: int = 0


class Prover:
    """`leaks` are all the findings whose flows may end, this one among them.

    `collectors` are those to narrow. With none, it is the unknown one that took the leaked flows.
    """

    def __init__(
        self,
        fleet: Fleet,
        collecting: Collecting,
        finding: Finding,
        family: Family,
        leaks: Sequence[Finding],
        collectors: Sequence[Collector],
    ) -> None:
        self.fleet, self.finding, self.family = fleet, finding, family
        self._collecting = collecting
        self._leaks = [each for each in leaks if each.export_type == family.type]
        unseen_in = None if collectors else finding.collecting
        self.old = Replaced(fleet, collecting, family.type, collectors, unseen_in)

    @cached_property
    def other_exports(self) -> list[Export]:
        families = (family for family in self.old.families if family != self.family)
        return [self.fleet.exports[code] for family in families for code in family.exports]

    @cached_property
    def meant(self) -> tuple[int, int] | None:
        """One export of the family, and a node that is to keep it."""
        fleet = self.fleet
        exports = fleet.active_exports(self.family)
        sample = exports[:: max(1, len(exports) // _MOST_SAMPLES)]
        for export in sample:
            flows = fleet.flows.of_exports(export, export + 1)
            receivers = flows.receiver[self.old.sites[flows.site]]
            for leak in self._leaks:
                leaked = leak.rows.of_exports(export, export + 1).receiver
                receivers = receivers[~np.isin(receivers, leaked)]
            if len(receivers):
                return export, int(receivers[0])
        applied = (e for e in sample if fleet.self_collection(e) != SelfCollection.NO)
        return next(((e, fleet.exports[e].node) for e in applied if self.old.takes_own(e)), None)

    def narrowed(self, candidate: Candidate) -> Numbers | None:
        """The effect of adding to the collector's query, if that is a fix."""
        try:
            extras = self._as_collectors(f"{self.family.type} <<| {candidate.query} |>>")
        except UsageError:
            return None
        if not self._fits_samples(extras, candidate):
            return None
        runs = [each for extra in extras for each in self._collecting.runs_on(extra, None)]
        queries = [query for each in runs for query in each.resolved.queries]
        if unknown_fields(queries) or any(map(compile_error, queries)):
            return None
        # Whatever the conditions around it, the copies show that the collector ran.
        sure = by_node(each._replace(resolved=each.resolved.as_run()) for each in runs)
        swap = Swap(self.old, sure, narrows=True, retagged=candidate.retagged)
        numbers = self._of_flows(swap)
        if numbers is None or not self._keeps_untraced(swap):
            return None
        for _, before, after in swap.own():
            if after != YES:
                return None
            numbers.own_kept += 1
            numbers.own_presumed += before != YES
        return numbers

    def _as_collectors(self, text: str) -> list[Collector]:
        if self.old.collectors:
            return [parse_collector(text, replacing=each) for each in self.old.collectors]
        ref = self.fleet.site(int(self.finding.rows.site[0])).container
        container = Container("top")
        if ref and ref.type == "Node":
            container = Container("node", ref.title, (ref.title,))
        elif ref and ref.code_name != "main":
            container = Container("class" if ref.type == "Class" else "define", ref.code_name)
        return [self._collecting.manifests.parse(text, container)]

    def _fits_samples(self, extras: list[Collector], candidate: Candidate) -> bool:
        """Most candidates fail on one leaked flow or one that is meant, which is quick to see."""

        def verdict(code: int, node: int) -> int:
            export = candidate.retagged.get(code) or self.fleet.exports[code]
            runs = (each for extra in extras for each in self._collecting.runs_on(extra, {node}))
            own = export.node == node
            return max((match(each.resolved.queries, export, own=own) for each in runs), default=NO)

        export, node, _, _ = next(iter(self.finding.rows[:1]))
        return verdict(export, node) == NO and (not self.meant or verdict(*self.meant) == YES)

    def _of_flows(self, swap: Swap) -> Numbers | None:
        numbers, seen = Numbers(), 0
        for block in swap.blocks():
            leaked = swap.cells(block.exports, self.finding.rows)
            may_end = leaked.copy()
            for other in self._leaks:
                if other.family == block.family and other is not self.finding:
                    may_end |= swap.cells(block.exports, other.rows)
            # An inactive node's exports are withdrawn in any case.
            gone = ~self.fleet.active[self.fleet.exporter[block.exports.start : block.exports.stop]]
            may_end[gone] = True
            ends = block.at_stake & ((block.after == NO) | gone[:, None])
            stays = block.at_stake & (block.after == YES) & ~ends
            if (leaked & ~ends).any() or (block.at_stake & ~may_end & ~stays).any():
                return None
            seen += (ended := int(np.count_nonzero(leaked)))
            numbers.other_leaks_ended += int(np.count_nonzero(ends[~gone] & ~leaked[~gone]))
            numbers.flows_ended += ended
            numbers.flows_kept += int(np.count_nonzero(stays))
        # Copies on nodes where the collector is not known to run would go unexamined.
        return numbers if seen == len(self.finding.rows) and self._covers(swap) else None

    def _covers(self, swap: Swap) -> bool:
        return self._receivers <= set(swap.nodes.tolist())

    @cached_property
    def _receivers(self) -> set[int]:
        return {
            node for part in self._at_stake(self.old.families) for node in distinct(part.receiver)
        }

    def _at_stake(self, families: Iterable[Family]) -> Iterator[Flows]:
        for flows in map(self.fleet.flows_of, families):
            for start in range(0, len(flows), CHUNK):
                part = flows[start : start + CHUNK]
                yield part[self.old.sites[part.site]]

    def _keeps_untraced(self, swap: Swap) -> bool:
        return all(
            any(
                match(r.resolved.queries, swap.export(e), own=False) == YES
                for r in swap.new.get(node, [])
            )
            for _, node, copy, site in self.fleet.untraced
            if self.old.sites[site] and self.fleet.resources[copy].type == self.family.type
            for e in self.fleet.candidates[copy]
        )

    @cached_property
    def declared_together(self) -> list[Family]:
        """The families that one edit to the export's declaration changes."""
        return [each for each in self.old.of_type if each.at == self.family.at]

    def made_local(self) -> Numbers | str:
        """The effect of dropping the `@@`, or why that is no fix."""
        fleet, families = self.fleet, self.declared_together
        flows = sum(len(fleet.flows_of(family)) for family in families)
        local = (each for each in self._leaks if each.check == "host-local")
        leaked = sum(len(each.rows) for each in local if each.family in families)
        if flows > leaked:
            return f"also end {flows - leaked:,} of its flows that are meant"
        exports = [code for family in families for code in fleet.active_exports(family)]
        applied = [fleet.self_collection(export) for export in exports]
        gained = [
            e
            for e, is_applied in zip(exports, applied, strict=True)
            if is_applied == SelfCollection.NO
        ]
        if problem := self._problem_with(gained):
            return problem
        kept = self._at_stake([each for each in self.old.families if each not in families])
        return Numbers(
            flows_ended=len(self.finding.rows),
            other_leaks_ended=flows - len(self.finding.rows),
            flows_kept=sum(map(len, kept)),
            own_kept=len(exports) - len(gained),
            own_presumed=applied.count(SelfCollection.PRESUMED),
            own_gained=len(gained),
        )

    def _problem_with(self, gained: list[int]) -> str:
        """Why exporters should not begin to apply these exports of their own."""
        fleet, concats = self.fleet, self.fleet.concats
        exporters = fleet.exporter[gained]
        if self.family.type not in FRAGMENTS and not all(
            concats.carried(fleet.exports[e]) for e in gained
        ):
            return f"apply it on {some(fleet.names(exporters))}, where it is not applied today"
        homeless = [
            export.node
            for export in map(fleet.exports.__getitem__, gained)
            for fragment in map(concats.fragment, concats.carried(export))
            if not any(file.takes(fragment) for file in concats.files(export.node))
        ]
        if homeless:
            return f"leave a fragment without its concat on {some(fleet.names(homeless))}"
        # `leaks` does not read the resources that exports depend on.
        if needy := [e for e in gained if any(references(fleet.exports[e]))]:
            return (
                f"apply it on {some(fleet.names(fleet.exporter[needy]))}, where what it depends on "
                "may be missing (`pdbaudit simulate --make-local` tells)"
            )
        rows = dict.fromkeys(KINDS, Flows.joined([])) | {
            GAINS: Flows.of(export=gained, receiver=exporters)
        }
        found = stops.of_effect(fleet, Effect([], rows)) if gained else []
        return (
            f"stop {fleet.nodes[found[0].node].name} compiling ({found[0].reason})" if found else ""
        )
