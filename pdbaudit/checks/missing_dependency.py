"""An export needs a resource that its receiver lacks, and stops it compiling.

Severity: error.

## Evidence

The export's `require`, `before`, `notify` or `subscribe` names a resource. The
nodes that take its same-tag siblings, or by the manifests would take it, do
not have that resource and would not collect it along with the export.

The relationship need not be written in the export. `File <| |> ~> Service['x']`
on the exporter writes it into every exported file there. With `--manifests`
that collector is named as the cause.

## Before

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| |> ~> Service['app']

## After

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| tag == 'app_config' |> ~> Service['app']

## How to accept it

    [[allow]]
    check = "missing-dependency"
    tag = "check"
    reason = "the collector overrides notify"

## What it cannot see

Code that the receiver has gained since its last good catalog, and the inside
of a define that has never been collected.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np

from pdbaudit.checks.evidence.grouping import by_family, labelled
from pdbaudit.common.wording import some
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import Mask, distinct
from pdbaudit.model.findings import Finding, Result
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.newcomers import Newcomer
from pdbaudit.predict.receivers import Takers
from pdbaudit.puppet.resources import (
    Ref,
    Resource,
    plain_name,
    reference_names,
    references,
    strings,
)


@dataclass
class _Unmet:
    parameter: str
    needed: Ref
    stops: set[int] = field(default_factory=set)
    never_compiled: set[str] = field(default_factory=set)


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    wanted = {
        export: needs
        for export in fleet.active_exports()
        if (needs := list(references(fleet.exports[export])))
    }
    if not wanted:
        return
    takers = Takers(fleet)
    supply = _Supply(fleet, takers, {ref.type for needs in wanted.values() for _, ref in needs})
    unmet: dict[int, _Unmet] = {}
    collecting = cache(takers.of_any)
    for export, needs in wanted.items():
        at_risk = collecting(fleet.exports[export].type) & takers.will_recompile(export)
        for parameter, needed in needs:
            failing = at_risk & ~supply.nodes(needed) if at_risk.any() else at_risk
            if failing.any():
                failing &= takers.of(export)
            stops = _not_overridden(fleet, export, parameter, failing)
            never = set() if export in fleet.received else supply.newcomers_without(needed, export)
            if stops or never:
                found = unmet.setdefault(export, _Unmet(parameter, needed))
                found.stops |= stops | {each.node for each in never if each.node is not None}
                found.never_compiled |= {each.name for each in never if each.node is None}
    for family, members in by_family(fleet, unmet):
        yield _finding(fleet, family, members)


class _Supply:
    """Which nodes have a resource, or will collect it."""

    def __init__(self, fleet: Fleet, takers: Takers, types: set[str]) -> None:
        self._fleet, self._takers = fleet, takers
        self._declared: dict[Ref, list[int]] = defaultdict(list)
        self._exported: dict[Ref, list[int]] = defaultdict(list)
        for type_ in types:
            for code in fleet.declared_by_type.get(type_, []):
                for name in _names(fleet.resources[code]):
                    self._declared[name].append(code)
        for export in fleet.active_exports():
            resource = fleet.exports[export]
            for name in _names(resource) | fleet.inside(resource.ref):
                if name.type in types:
                    self._exported[name].append(export)
        self.nodes = lru_cache(8192)(self._nodes)

    def _nodes(self, needed: Ref) -> Mask:
        fleet, name = self._fleet, _plain(needed)
        having = np.zeros(len(fleet.nodes), np.bool_)
        for code in self._declared.get(name, []):
            having[fleet.holders[code]] = True
        for export in self._exported.get(name, []):
            having |= self._takers.of(export)
            having[[fleet.exports[export].node, *fleet.undecided_receivers.get(export, [])]] = True
        return having

    def newcomers_without(self, needed: Ref, export: int) -> set[Newcomer]:
        suppliers = self._exported.get(_plain(needed), [])
        return {
            newcomer
            for newcomer in self._takers.newcomers(export)
            if not newcomer.code.may_declare(*needed)
            and not any(newcomer in self._takers.newcomers(each) for each in suppliers)
        }


def _plain(ref: Ref) -> Ref:
    return Ref(ref.type, ref.title.lower() if ref.type == "Class" else plain_name(*ref))


def _names(resource: Resource) -> set[Ref]:
    return {_plain(Ref(resource.type, name)) for name in reference_names(resource)}


def _not_overridden(fleet: Fleet, export: int, parameter: str, nodes: Mask) -> set[int]:
    """The nodes, but for those whose collector replaces the relationship."""
    if not nodes.any():
        return set()
    left = set(np.flatnonzero(nodes).tolist())
    resource = fleet.exports[export]
    siblings = fleet.flows_of(fleet.families[fleet.family_of[export]])
    siblings = siblings[nodes[siblings.receiver]]
    for sibling in distinct(siblings.export):
        written = set(strings(fleet.exports[sibling].parameters.get(parameter)))
        flows = siblings.of_exports(sibling, sibling + 1)
        # A receiver that has run since, and dropped a sibling's relationship, drops this one too.
        flows = flows[fleet.compiled[flows.receiver] > fleet.compiled[fleet.exporter[sibling]]]
        for copy in distinct(flows.copy) if written else ():
            if written.isdisjoint(strings(fleet.resources[copy].parameters.get(parameter))):
                left.difference_update(flows.receiver[flows.copy == copy].tolist())
    running_on = fleet.collecting.by_node(resource.type) if fleet.collecting else {}
    return {
        node
        for node in left
        if not any(
            override.name == parameter and not override.appends
            for running in running_on.get(node, [])
            for override in running.collector.overrides
        )
    }


def _finding(fleet: Fleet, family: Family, members: dict[int, _Unmet]) -> Finding:
    stops = sorted(set().union(*(each.stops for each in members.values())))
    never = sorted(set().union(*(each.never_compiled for each in members.values())))
    victims = [*fleet.names(stops), *never]
    export, first = next(iter(members.items()))
    evidence = [
        f"{labelled(fleet, export)} has {first.parameter} => {first.needed}",
        f"these lack it, and will not compile: {some(victims, 20)}",
    ]
    fix = (
        f"Remove {first.parameter} from the export at {family.at}, or declare {first.needed} on "
        "the receivers."
    )
    if culprit := _chained_collector(fleet, export, first):
        at, text = culprit
        evidence.append(f"{text} at {at} wrote that into the export")
        fix = f"Narrow the collector at {at}, by a tag or title, so that it misses the exports."
    elif first.parameter in ("before", "notify") and not fleet.collecting:
        fix += " If it is not written there, --manifests finds the chained collector that adds it."
    return Finding(
        severity="error",
        message=f"{family.heading} need what is missing, and will stop {some(victims)} compiling",
        fix=fix,
        rows=Flows.of(export=list(members)),
        family=family,
        evidence=tuple(evidence),
        stops=tuple(stops),
    )


def _chained_collector(fleet: Fleet, export: int, unmet: _Unmet) -> tuple[str, str] | None:
    """The place and text of the exporter's own collector that sets the relationship."""
    if not fleet.collecting:
        return None
    resource = fleet.exports[export]
    found = []
    for exported in (False, True):
        here = fleet.collecting.by_node(resource.type, exported=exported).get(resource.node, [])
        for running in here:
            collector = running.collector
            if not fleet.collecting.from_itself(running, export):
                continue
            for link in collector.chain:
                if link.writes == unmet.parameter:
                    ends = [collector.text, link.neighbour][:: 1 if link.side == "left" else -1]
                    found.append((collector.at, f" {link.arrow} ".join(ends)))
            found += (
                (collector.at, f"{collector.text} {{ {override.text} }}")
                for override in collector.overrides
                if override.name == unmet.parameter
            )
    return max(found, key=lambda each: unmet.needed.title in each[1], default=None)
