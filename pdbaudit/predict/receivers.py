"""Which nodes will take an export on their next run.

A failed compile stores nothing, so this must be predicted: from the collectors where the
manifests show them, and otherwise from the like exports that each node holds already.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.host_names import HostNames
from pdbaudit.fleet.matching import MAYBE, NO, YES
from pdbaudit.model.codes import Mask, codes, distinct, distinct_pairs, marked
from pdbaudit.model.flows import Flows
from pdbaudit.predict.newcomers import Newcomer, Newcomers
from pdbaudit.puppet.manifests import Collector

# What widely used modules' collectors ask for, besides tags.
_SELECTING_PARAMETERS = ("target", "listening_service")


class Kind(NamedTuple):
    """Exports that a collector is unlikely to tell apart."""

    type: str
    selecting: tuple[str, ...]
    tags: frozenset[str]
    family: int | None  # tags say more than the declaration does, so this is for the untagged


class Takers:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._hosts = HostNames(fleet.nodes)
        self._kinds: dict[str, dict[Kind, list[int]]] = {}
        self._with_tag: dict[tuple[object, str], list[Kind]] = defaultdict(list)
        self._newcomers = Newcomers(fleet, fleet.collecting) if fleet.collecting else None
        self.kind = cache(self._kind)
        self._flows = lru_cache(64)(self._flows_of_kind)
        self._takers_of_kind = cache(self._find_takers_of_kind)
        self._holding_several = lru_cache(64)(self._find_holding_several)
        self._by_manifests: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def _kind(self, export: int) -> Kind:
        resource = self._fleet.exports[export]
        tags = self._hosts.shared_tags(resource)
        selecting = tuple(str(resource.parameters.get(name)) for name in _SELECTING_PARAMETERS)
        family = None if tags else int(self._fleet.family_of[export])
        return Kind(resource.type, selecting, tags, family)

    def of(self, export: int, namesakes: Iterable[int] = ()) -> Mask:
        """By node, whether it would take the export. A catalog compiled since settles it."""
        fleet = self._fleet
        exporter = fleet.exports[export].node
        holders = marked(fleet.receivers(export), len(fleet.nodes))
        takers = self._by_likeness(export, namesakes)
        undecided = marked(codes(fleet.undecided_receivers.get(export, [])), len(fleet.nodes))
        if fleet.collecting:
            sure, possible = self._by_collectors(export)
            takers, undecided = sure | (takers & possible), undecided & possible
        takers &= fleet.compiled[:-1] <= fleet.compiled[exporter]
        takers[exporter] = False
        return takers | holders | undecided

    def of_any(self, type_: str) -> Mask:
        """The nodes that may take anything of a type. It is far cheaper than `of`."""
        fleet, span = self._fleet, self._fleet.of_type(type_)
        takers = marked(fleet.flows.of_exports(span.start, span.stop).receiver, len(fleet.nodes))
        if fleet.collecting:
            takers[list(fleet.collecting.by_node(type_))] = True
        takers[fleet.untraced.receiver] = True
        return takers

    def will_recompile(self, *exports: int) -> Mask:
        """The nodes whose stored catalog does not show that these exports compile there."""
        fleet = self._fleet
        older: Mask = fleet.compiled[:-1] <= fleet.compiled[fleet.exporter[list(exports)]].max()
        return older

    def _by_likeness(self, export: int, namesakes: Iterable[int]) -> Mask:
        fleet, kind = self._fleet, self.kind(export)
        takers = self._takers_of_kind(kind).copy()
        for other in namesakes:
            # Untagged exports of one title are alike, whichever line declares them.
            if self.kind(other)._replace(family=None) == kind._replace(family=None) != kind:
                takers[fleet.receivers(other)] = True
        if not kind.tags and fleet.exports[export].explicit_tags:
            # Its tags all name its host, and a node that holds only one may be asking for that.
            takers &= self._holding_several(kind)
        return takers & ~self._served_apart(export, kind, takers)

    def _find_holding_several(self, kind: Kind) -> Mask:
        return np.bincount(self._flows(kind).receiver, minlength=len(self._fleet.nodes)) > 1

    def _find_takers_of_kind(self, kind: Kind) -> Mask:
        fleet = self._fleet
        # The tags that all of a node's copies share are the most that its collector asks for.
        takers = np.zeros(len(fleet.nodes), np.bool_)
        shared: dict[int, frozenset[str]] = {}
        self._of_type(kind.type)
        for other in {kind}.union(*(self._with_tag[kind[:2], tag] for tag in kind.tags)):
            if other == kind or (other.tags and other.tags <= kind.tags):
                takers[distinct(self._flows(other).receiver)] = True
            elif other.tags & kind.tags:
                for node in distinct(self._flows(other).receiver):
                    shared[node] = shared.get(node, other.tags) & other.tags
        takers[[node for node, tags in shared.items() if tags <= kind.tags]] = True
        return takers & ~self._passed_over(kind)

    def _passed_over(self, kind: Kind) -> Mask:
        """The nodes that saw an export of this kind and left it: they select by something else."""
        fleet = self._fleet
        members = [export for export in self._of_type(kind.type)[kind] if fleet.is_active(export)]
        times = np.sort(fleet.compiled[fleet.exporter[members]])
        seen = np.searchsorted(times, fleet.compiled[:-1])
        flows = self._flows(kind)
        exporters = fleet.exporter[flows.export]
        earlier = fleet.active[exporters] & (
            fleet.compiled[exporters] < fleet.compiled[flows.receiver]
        )
        passed: Mask = seen > np.bincount(flows.receiver[earlier], minlength=len(fleet.nodes))
        return passed

    def _served_apart(self, export: int, kind: Kind, takers: Mask) -> Mask:
        """The nodes that hold other exports of the kind than this one's receivers do.

        So somebody selects by a parameter. Only a third party, beside the node that selects what
        it holds, is still expected to take both.
        """
        fleet, size = self._fleet, len(self._fleet.nodes)
        apart = np.zeros(size, np.bool_)
        own = fleet.flows.of_exports(export, export + 1)
        holders = marked(own.receiver, size)
        if not own or not (takers & ~holders).any():
            return apart
        flows, (_, by_site) = self._flows(kind), fleet.collecting_code()
        flows = flows[fleet.active[fleet.exporter[flows.export]]]
        others = flows[~holders[flows.receiver]]
        code_of = by_site[others.site]
        collected_by = distinct_pairs(others.export, code_of)
        in_two_codes = np.bincount([e for e, _ in collected_by], minlength=len(fleet.exports)) > 1
        third_party = marked(others.receiver[in_two_codes[others.export]], size)
        for code, group in own.grouped(by_site[own.site]):
            peer = int(group.receiver[0])
            with_peer = marked(flows.export[flows.receiver == peer], len(fleet.exports))
            with_peer[fleet.exports_by_node[peer]] = True
            shared = with_peer[others.export]
            apart[others.receiver[~shared & (code_of == code)]] = True
            disjoint = marked(others.receiver, size) & ~marked(others.receiver[shared], size)
            apart |= disjoint & ~third_party
        return apart

    def _by_collectors(self, export: int) -> tuple[Mask, Mask]:
        """The nodes whose collectors surely take the export, and those where any may."""
        type_ = self._fleet.exports[export].type
        if type_ not in self._by_manifests:
            self._by_manifests[type_] = self._verdicts(type_)
        rows, verdicts = self._by_manifests[type_]
        by_node = verdicts[:, export - self._fleet.of_type(type_).start][rows]
        return by_node == YES, by_node != NO

    def _verdicts(self, type_: str) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of verdicts on the type's exports, and which row each node has."""
        fleet, span = self._fleet, self._fleet.of_type(type_)
        assert fleet.collecting
        flows = fleet.flows.of_exports(span.start, span.stop)
        unnamed = np.array([*(not site.collector_at for site in fleet.sites), True])
        unseen = marked(flows.receiver[unnamed[flows.site]], len(fleet.nodes))
        unseen[fleet.untraced.receiver[unnamed[fleet.untraced.site]]] = True
        running_on = fleet.collecting.by_node(type_)
        keys: dict[object, int] = {}
        table: list[np.ndarray] = []
        rows = []
        for node in range(len(fleet.nodes)):
            resolved = [running.resolved for running in running_on.get(node, [])]
            key = unseen[node], *((each.runs, each.queries) for each in resolved)
            if key not in keys:
                keys[key] = len(table)
                verdicts = np.full(len(span), MAYBE if unseen[node] else NO, np.int8)
                for each in resolved:
                    matched = fleet.collecting.matched(each)
                    verdicts = np.maximum(
                        verdicts, matched if each.runs == YES else matched.clip(NO, MAYBE)
                    )
                table.append(verdicts)
            rows.append(keys[key])
        return codes(rows), np.array(table)

    def surely_taken(self, export: int) -> Mask:
        """The nodes whose collectors, by the manifests, match the export."""
        if not self._fleet.collecting:
            return np.zeros(len(self._fleet.nodes), np.bool_)
        sure = self._by_collectors(export)[0]
        sure[self._fleet.exports[export].node] = False
        return sure

    def newcomers(self, export: int) -> dict[Newcomer, Collector]:
        return self._newcomers.taking(export) if self._newcomers else {}

    def _of_type(self, type_: str) -> dict[Kind, list[int]]:
        if type_ not in self._kinds:
            self._kinds[type_] = defaultdict(list)
            for export in self._fleet.of_type(type_):
                self._kinds[type_][self.kind(export)].append(export)
            for kind, members in self._kinds[type_].items():
                for tag in () if self._fleet.received.isdisjoint(members) else kind.tags:
                    self._with_tag[kind[:2], tag].append(kind)
        return self._kinds[type_]

    def _flows_of_kind(self, kind: Kind) -> Flows:
        members = self._of_type(kind.type)[kind]
        flows = self._fleet.flows.of_exports(members[0], members[-1] + 1)
        if len(members) == members[-1] + 1 - members[0]:
            return flows
        return Flows.joined([flows.of_exports(export, export + 1) for export in members])
