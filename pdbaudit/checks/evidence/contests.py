"""A setting to which two hosts give different values on one node, and the search for such."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows

_MOST_RIVALS = 20


class Claim(NamedTuple):
    """One value for a setting, in the `opening`-th block of the file."""

    value: str
    export: Export | None  # None: it is the node's own, or untraced
    foreign: bool
    presumed: bool = False  # the node's own export, which it is presumed to collect
    opening: int = 0


@dataclass(frozen=True, eq=False)
class ContestedSetting:
    node: Node
    path: str
    section: str
    key: str
    claims: list[Claim]
    reason: str  # why it can have one value only; empty if only its block stands once

    @cached_property
    def openings(self) -> int:
        return len({claim.opening for claim in self.claims})

    @cached_property
    def distinct_values(self) -> int:
        return len({claim.value for claim in self.claims})

    @cached_property
    def own_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if not claim.foreign]

    def contradicted(self) -> Iterator[Export]:
        """Those at odds with the node's own value, or if it has none with a third host's."""
        if self.distinct_values < 2 or (self.openings == 1 and not self.reason):
            return
        by_value = {claim.value: claim for claim in self.own_claims or self.claims}
        rivals = list(by_value.values())[-_MOST_RIVALS:]
        for claim in self.claims:
            if claim.export and claim.foreign and any(self._differ(claim, r) for r in rivals):
                yield claim.export

    def _differ(self, claim: Claim, rival: Claim) -> bool:
        same_host = claim.export and rival.export and rival.export.node is claim.export.node
        if rival.value == claim.value or (rival.foreign and same_host):
            return False
        return bool(self.reason) or rival.opening != claim.opening


class Clash(NamedTuple):
    setting: ContestedSetting
    mixed: bool = False  # the foreign text also holds what the node's own lacks
    guess: str = ""  # why it may be meant, or ""

    @property
    def with_own(self) -> bool:
        return bool(self.setting.own_claims)


def peers_among(flows: Flows) -> set[Node]:
    """Return the exporters that also receive."""
    return set(flows.exporters).intersection(flows.receivers)


def search(
    flows: Flows,
    suspects: Mapping[Export, Hashable],
    clashes_on: Callable[[Node], Iterator[tuple[Export, Clash]]],
    may_have_own: Callable[[Node], bool],
) -> dict[Export, Clash]:
    """The most telling clash of each suspect. With each comes what it sets.

    Exports of one family that set the same are of one sort, and one clash with a node's own
    value settles the sort. So most nodes are never looked at.
    """
    numbers: dict[Hashable, int] = {}
    sort_of: dict[Export, int] = {}
    for export, settings in suspects.items():
        sort_of[export] = numbers.setdefault((export.family, settings), len(numbers) + 1)
    flows = flows.where(export=sort_of.__contains__)
    sorts_on: dict[Node, set[int]] = defaultdict(set)
    for node, sort in flows.receiver.paired_with(flows.export.mapped(sort_of.get)):
        sorts_on[node].add(sort)

    found: dict[int, Clash] = {}
    for node, sorts in sorted(sorts_on.items()):
        if found.keys() >= sorts and (
            all(found[sort].with_own for sort in sorts) or not may_have_own(node)
        ):
            continue
        for export, clash in clashes_on(node):
            sort = sort_of.get(export, 0)
            if sort not in found or clash.with_own > found[sort].with_own:
                found[sort] = clash
    return {export: found[sort] for export, sort in sort_of.items() if sort in found}
