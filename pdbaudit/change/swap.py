"""What nodes would take if some collectors were swapped for others.

Nodes that ask the same are matched once, and the flows are compared a block of exports at a time,
so the memory needed does not grow with their number.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdbaudit.fleet.collecting import Collecting, Running
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import MAYBE, NO, YES, Matcher, Verdicts
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import CHUNK, NONE, Codes, Mask, codes, distinct
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.manifests import Collector, no_manifests

APPLIED = {SelfCollection.CERTAIN: YES, SelfCollection.PRESUMED: MAYBE, SelfCollection.NO: NO}


def collecting_of(fleet: Fleet) -> Collecting:
    return fleet.collecting or Collecting(fleet, no_manifests())


def by_node(runs: Iterable[Running]) -> dict[int, list[Running]]:
    found = defaultdict(list)
    for running in runs:
        found[running.node].append(running)
    return dict(found)


class Replaced:
    """Collectors that run today, and the copies that depend on them.

    Where the manifests do not show them, `unseen_in` names the code that holds them.
    """

    def __init__(
        self,
        fleet: Fleet,
        collecting: Collecting,
        type_: str,
        collectors: Sequence[Collector] = (),
        unseen_in: str | None = None,
    ) -> None:
        self.fleet, self.collecting, self.type = fleet, collecting, type_
        self.collectors, self.unseen_in = collectors, unseen_in
        self.runs = by_node(each for old in collectors for each in collecting.runs(old))
        places = {collector.at for collector in collectors}
        names = {each.container.code_name for here in self.runs.values() for each in here}
        names |= set() if unseen_in is None else {unseen_in}
        names |= {""} if collectors else set()
        # A copy whose collector is undecided may be theirs too.
        self.sites: Mask = np.array(
            [
                site.collector_at in places if site.collector_at else site.code_name in names
                for site in map(fleet.site, [*range(len(fleet.sites)), NONE])
            ]
        )
        span = fleet.of_type(type_)
        self.of_type = [family for family in fleet.families if family.exports.start in span]

    @cached_property
    def _sites_by_family(self) -> dict[Family, list[int]]:
        flows = ((family, self.fleet.flows_of(family)) for family in self.of_type)
        return {
            family: distinct(rows.site) + [NONE] * bool(rows.site.min() == NONE)
            for family, rows in flows
            if rows
        }

    @cached_property
    def families(self) -> KeysView[Family]:
        """Those that it takes from other nodes, in order."""
        sites = self._sites_by_family
        return dict.fromkeys(each for each in sites if self.sites[sites[each]].any()).keys()

    def rivals(self, family: Family) -> set[int]:
        """The nodes with other code that is seen to collect the family, by an unknown query."""
        sites = self._sites_by_family.get(family, [])
        others = (self.fleet.site(site) for site in sites if not self.sites[site])
        names = {site.code_name for site in others if not site.collector_at}
        return set().union(*map(self.fleet.nodes_with, names))

    def others(self, node: int, *, exported: bool = True) -> list[Running]:
        here = self.collecting.by_node(self.type, exported=exported).get(node, [])
        return [running for running in here if running.collector not in self.collectors]

    def takes_own(self, export: int) -> int:
        if self.unseen_in is None:
            here = self.runs.get(self.fleet.exports[export].node, [])
            return max((self.collecting.from_itself(each, export) for each in here), default=NO)
        return YES if self.fleet.families[self.fleet.family_of[export]] in self.families else NO


class Block(NamedTuple):
    """Some exports of one family by the swap's nodes, without the nodes' own."""

    family: Family
    exports: range
    held: Mask
    at_stake: Mask  # held by way of a collector that goes
    new: Verdicts  # what the new collectors say
    after: Verdicts  # what all the node's collectors say


@dataclass(eq=False)
class Swap:
    """With `narrows`, the new queries are joined to the old with `and`: nothing can be gained."""

    old: Replaced
    new: Mapping[int, list[Running]]
    narrows: bool = False
    retagged: Mapping[int, Export] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> Codes:
        return codes(sorted({*self.old.runs, *self.new}))

    def export(self, code: int) -> Export:
        return self.retagged.get(code) or self.old.fleet.exports[code]

    def blocks(self) -> Iterator[Block]:
        fleet, old = self.old.fleet, self.old
        families = old.families if self.narrows else old.of_type
        matcher = Matcher([self.export(code) for family in families for code in family.exports])
        new = _Answers(matcher, [self.new.get(node, []) for node in self.nodes.tolist()])
        rest = _Answers(matcher, [old.others(node) for node in self.nodes.tolist()])
        step, first = max(1, CHUNK // max(1, len(self.nodes))), 0
        for family in families:
            offset, first = first - family.exports.start, first + len(family.exports)
            if not (family in old.families or new.table[first - len(family.exports) : first].any()):
                continue
            rivals = np.isin(self.nodes, list(old.rivals(family))) * np.int8(MAYBE)
            for start in family.exports[::step]:
                exports = range(start, min(start + step, family.exports.stop))
                rows = slice(exports.start + offset, exports.stop + offset)
                flows = fleet.flows.of_exports(exports.start, exports.stop)
                exporters = fleet.exporter[exports.start : exports.stop, None]
                offered = exporters != self.nodes
                if not self.narrows:
                    offered &= fleet.active[exporters]
                asked = new[rows] * offered
                after = np.maximum(asked, np.maximum(rest[rows], rivals) * offered)
                staked = self.cells(exports, flows[old.sites[flows.site]])
                yield Block(family, exports, self.cells(exports, flows), staked, asked, after)

    def cells(self, exports: range, flows: Flows) -> Mask:
        """Flows, which must be in order of export, as a block."""
        part = flows.of_exports(exports.start, exports.stop)
        marks = np.zeros((len(exports), len(self.nodes) + 1), np.bool_)
        marks[part.export - exports.start, self._columns[part.receiver]] = True
        return marks[:, :-1]

    def flows(self, block: Block, cells: Mask) -> Flows:
        rows, columns = np.nonzero(cells)
        return Flows.of(export=rows + block.exports.start, receiver=self.nodes[columns])

    @cached_property
    def _columns(self) -> Codes:
        columns = np.full(len(self.old.fleet.nodes) + 1, NONE, np.int32)
        columns[self.nodes] = np.arange(len(self.nodes))
        return columns

    def own(self) -> Iterator[tuple[int, int, int]]:
        """The own exports that these collectors bear on: whether applied now, and after."""
        fleet, old = self.old.fleet, self.old
        span = fleet.of_type(old.type)
        here = self._columns[fleet.exporter[span.start : span.stop]] != NONE
        for export in (np.flatnonzero(here) + span.start).tolist():
            node, before = fleet.exports[export].node, APPLIED[fleet.self_collection(export)]
            by_old = old.takes_own(export) if before != NO else NO
            if self.narrows and by_old == NO:
                continue
            by_new = self._takes_own(self.new.get(node, []), export)
            if self.narrows and by_new == YES:
                yield export, before, YES
            elif by_old != NO or by_new > before:
                others = [*old.others(node), *old.others(node, exported=False)]
                # What the old collector does not explain is applied by something else.
                otherwise = min(before, YES - by_old)
                yield export, before, max(by_new, otherwise, self._takes_own(others, export))

    def _takes_own(self, here: list[Running], export: int) -> int:
        verdicts = (self.old.collecting.from_itself(each, self.export(export)) for each in here)
        return max(verdicts, default=NO)


class _Answers:
    """What each node's collectors say of each export, kept once for all the nodes that agree."""

    def __init__(self, matcher: Matcher, asking: Sequence[list[Running]]) -> None:
        groups: dict[object, int] = {}
        answers, group_of = [matcher.any_of([])], []
        for here in asking:
            key = tuple((each.resolved.queries, each.resolved.runs) for each in here)
            if key not in groups:
                groups[key] = len(answers)
                answers.append(said_by(matcher, here))
            group_of.append(groups[key])
        self.table, self._group_of = np.stack(answers, axis=1), codes(group_of)

    def __getitem__(self, exports: slice) -> Verdicts:
        return self.table[exports].take(self._group_of, axis=1)


def said_by(matcher: Matcher, here: Iterable[Running]) -> Verdicts:
    """What one node's collectors say of other nodes' exports."""
    said = matcher.any_of([])
    for running in here:
        most = YES if running.resolved.runs == YES else MAYBE
        np.maximum(said, np.minimum(matcher.any_of(running.resolved.queries), most), out=said)
    return said
