"""Why a node would not compile after a change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdbaudit.change.effects import GAINS, LOSES, MAY_GAIN, Effect
from pdbaudit.change.swap import Swap, said_by
from pdbaudit.common.verdict import Verdict
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import NO, YES, Matcher
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.codes import NONE, distinct
from pdbaudit.puppet.matching import compile_error
from pdbaudit.puppet.names import short_path
from pdbaudit.puppet.resources import Ref, Resource, plain_name, reference_names, references


class Stop(NamedTuple):
    node: int
    export: int  # NONE: the query itself is at fault
    reason: str
    certain: bool = True


def of_swap(swap: Swap, effect: Effect) -> list[Stop]:
    after = _CatalogsAfter(swap.old.fleet, effect)
    found = [*_refused(swap), *_duplicates(swap, after), *_of_gains(after), *_of_losses(after)]
    return sorted(set(found))


def of_effect(fleet: Fleet, effect: Effect) -> list[Stop]:
    after = _CatalogsAfter(fleet, effect)
    return sorted({*_of_gains(after), *_of_losses(after)})


class _CatalogsAfter:
    def __init__(self, fleet: Fleet, effect: Effect) -> None:
        self.fleet, self.effect = fleet, effect
        self._by_name: dict[str, tuple[dict[str, list[int]], dict[str, list[int]]]] = {}

    def changes(self, kind: str, export: int, node: int) -> bool:
        return node in self.effect.rows[kind].of_exports(export, export + 1).receiver

    def applies(self, export: int, node: int) -> bool:
        """Whether the node has the export in force afterwards, or may."""
        if self.changes(GAINS, export, node) or self.changes(MAY_GAIN, export, node):
            return True
        if self.fleet.exports[export].node == node:
            today = self.fleet.self_collection(export) != SelfCollection.NO
        else:
            today = node in self.fleet.receivers(export)
        return today and not self.changes(LOSES, export, node)

    def declares(self, resource: int, node: int) -> bool:
        """Whether the node has it, and not by way of a define that it loses."""
        owners = self.owners(self.fleet.resources[resource].ref)
        held = node in self.fleet.holders[resource]
        return held and not any(self.changes(LOSES, export, node) for export in owners)

    def has(self, ref: Ref, node: int) -> bool:
        declared, exported = self._named(ref.type)
        name = plain_name(ref.type, ref.title)
        return (
            any(self.declares(resource, node) for resource in declared.get(name, ()))
            or any(self.applies(e, node) for e in exported.get(name, ()))
            or any(self.applies(e, node) for e in self.owners(ref))
            or (ref, node) in self._untraced
        )

    def _named(self, type_: str) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        if type_ not in self._by_name:
            fleet = self.fleet
            declared = ((c, fleet.resources[c]) for c in fleet.declared_by_type.get(type_, []))
            exported = ((code, fleet.exports[code]) for code in fleet.of_type(type_))
            self._by_name[type_] = _by_reference(declared), _by_reference(exported)
        return self._by_name[type_]

    @cached_property
    def _inside(self) -> dict[Ref, list[int]]:
        owners = defaultdict(list)
        for code, export in enumerate(self.fleet.exports):
            if export.ref in self.fleet.catalogs.expansions:
                for ref in self.fleet.inside(export.ref):
                    owners[ref].append(code)
        return dict(owners)

    @cached_property
    def _untraced(self) -> set[tuple[Ref, int]]:
        return {(self.fleet.resources[copy].ref, node) for _, node, copy, _ in self.fleet.untraced}

    def owners(self, ref: Ref) -> list[int]:
        """The exported defines that have been seen to expand to it."""
        return self._inside.get(ref, [])

    def declared_as(self, ref: Ref) -> list[int]:
        return [
            c
            for c in self._named(ref.type)[0].get(ref.title, ())
            if ref == self.fleet.resources[c].ref
        ]


def _by_reference(resources: Iterable[tuple[int, Resource]]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for code, resource in resources:
        for name in reference_names(resource):
            found[name].append(code)
    return dict(found)


def _refused(swap: Swap) -> Iterator[Stop]:
    for node, here in swap.new.items():
        for running in here:
            if any(map(compile_error, running.resolved.queries)):
                reason = "the query compares tag or title with something that is not a string"
                yield Stop(node, NONE, reason, running.resolved.runs is Verdict.YES)


def _duplicates(swap: Swap, after: _CatalogsAfter) -> Iterator[Stop]:
    """What a new collector takes under a name that something else on the node has."""
    fleet, type_ = swap.old.fleet, swap.old.type
    exported, declared = defaultdict(list), defaultdict(list)
    for code in filter(fleet.is_active, fleet.of_type(type_)):
        for name in fleet.exports[code].names:
            exported[name].append(code)
    for code in fleet.declared_by_type.get(type_, []):
        for name in fleet.resources[code].names & exported.keys():
            declared[name].append(code)
    names = [name for name in exported if len(exported[name]) > 1 or name in declared]
    contested = sorted({code for name in names for code in exported[name]})
    matcher = Matcher([fleet.exports[code] for code in contested])
    exporters = fleet.exporter[contested]
    for node, here in swap.new.items() if contested else ():
        new = said_by(matcher, here) * (exporters != node)
        if not new.any():
            continue
        # A node's own export is in its catalog, collected or not.
        present = np.where(
            exporters == node, YES, said_by(matcher, [*here, *swap.old.others(node)])
        )
        taken = dict(zip(contested, present.tolist(), strict=True))
        for position in np.flatnonzero(new).tolist():
            code, sure = contested[position], bool(new[position] == YES)
            start = f"duplicate {fleet.exports[code].ref} from {_exporter(fleet, code)}"
            for name in sorted(fleet.exports[code].names):
                for local in declared.get(name, ()):
                    if after.declares(local, node):
                        yield Stop(node, code, f"{start}: {_declares(fleet, local, node)}", sure)
                rivals = {e: _presence(after, e, node, taken) for e in exported[name] if e != code}
                if any(rivals.values()):
                    rival = max(rivals, key=rivals.__getitem__)
                    whose = _exporter(fleet, rival)
                    reason = f"{start}: {whose} exports {fleet.exports[rival].ref} too"
                    yield Stop(node, code, reason, sure and rivals[rival] == YES)


def _presence(after: _CatalogsAfter, export: int, node: int, taken: dict[int, int]) -> int:
    if taken.get(export, NO) == YES or after.changes(MAY_GAIN, export, node):
        return taken[export]
    return YES if after.applies(export, node) else taken.get(export, NO)


def _of_gains(after: _CatalogsAfter) -> Iterator[Stop]:
    for kind in (GAINS, MAY_GAIN):
        rows = after.effect.rows[kind]
        for code in distinct(rows.export):
            nodes = rows.of_exports(code, code + 1).receiver.tolist()
            for parameter, ref in references(after.fleet.exports[code]):
                yield from _lacking(after, code, parameter, ref, nodes, kind == GAINS)
            # With a presumed own export, its children would be there already.
            if kind == GAINS:
                yield from _duplicates_inside(after, code, nodes)


def _of_losses(after: _CatalogsAfter) -> Iterator[Stop]:
    """What a node keeps, though it depends on an export that the node loses."""
    fleet, lost = after.fleet, after.effect.rows[LOSES]
    losing: dict[tuple[str, str], list[int]] = defaultdict(list)
    for code in distinct(lost.export):
        for name in reference_names(fleet.exports[code]):
            losing[fleet.exports[code].type, name].append(code)
    for code, export in enumerate(fleet.exports):
        for parameter, ref in references(export):
            for needed in losing.get((ref.type, plain_name(ref.type, ref.title)), ()):
                nodes = lost.of_exports(needed, needed + 1).receiver.tolist()
                keeping = [node for node in nodes if after.applies(code, node)]
                yield from _lacking(after, code, parameter, ref, keeping, True)


def _lacking(
    after: _CatalogsAfter, code: int, parameter: str, ref: Ref, nodes: list[int], certain: bool
) -> Iterator[Stop]:
    start = f"{after.fleet.exports[code].ref} from {_exporter(after.fleet, code)}"
    reason = f"{start} names {ref} in {parameter}, which the node would lack"
    return (Stop(node, code, reason, certain) for node in nodes if not after.has(ref, node))


def _duplicates_inside(after: _CatalogsAfter, code: int, nodes: list[int]) -> Iterator[Stop]:
    """What a gained define is known to expand to, and the node has besides."""
    fleet = after.fleet
    for ref in sorted(fleet.inside(fleet.exports[code].ref)):
        start = f"duplicate {ref} inside {fleet.exports[code].ref}"
        others = [each for each in after.owners(ref) if each != code]
        for node in nodes:
            other = next((each for each in others if after.applies(each, node)), None)
            local = next((r for r in after.declared_as(ref) if after.declares(r, node)), None)
            if other is not None:
                yield Stop(node, code, f"{start}: it is inside {fleet.exports[other].ref} too")
            elif local is not None:
                yield Stop(node, code, f"{start}: {_declares(fleet, local, node)}")


def _exporter(fleet: Fleet, export: int) -> str:
    return fleet.nodes[fleet.exports[export].node].name


def _declares(fleet: Fleet, resource: int, node: int) -> str:
    local = fleet.resources[resource]
    place = short_path(local.at, fleet.nodes[node].environment)
    return f"the node declares {local.ref}" + (f" at {place}" if place else "")
