"""Nobody takes an export whose siblings are collected.

Severity: warning. A family that nobody collects is info, since
`puppetdb_query` may read it.

## Evidence

No node holds a copy and its own node does not collect it. Besides that, either
its explicit tags match those of no sibling that is received, or every receiver
of its family has compiled since it was exported. A new export that its
receivers have yet to see is listed as not checked.

The near miss is suggested: a mistyped tag or target, or a filter on a parameter
that the export leaves at its default. A default is not stored, so no filter
matches it.

## Before

    @@concat::fragment { "server ${host}": tag => 'shpo', ... }
    Concat::Fragment <<| tag == 'shop' |>>

## After

    @@concat::fragment { "server ${host}": tag => 'shop', ... }

## How to accept it

    [[allow]]
    check = "uncollected-export"
    exporter = "*.staging.example.com"
    reason = "staging has no monitor"

## What it cannot see

Whether `puppetdb_query` or another program reads the export. Without manifests,
a node that runs the collecting class is presumed to collect its own.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pdbaudit.checks.evidence.grouping import labelled
from pdbaudit.checks.evidence.near_misses import NearMiss, near_miss, slip_for
from pdbaudit.common.wording import some
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.codes import codes, distinct, distinct_pairs
from pdbaudit.model.findings import Finding, Result, Severity, Unchecked
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.receivers import Takers

# Per-host targets make thousands of families, and looking for near misses is slow.
MOST_HINTS = 50


def uncollected(fleet: Fleet, exports: range) -> list[int]:
    return [
        export
        for export in exports
        if export not in fleet.received
        and fleet.is_active(export)
        and fleet.self_collection(export) == SelfCollection.NO
    ]


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    takers, collected_by_nobody = Takers(fleet), 0
    for family in fleet.families:
        left = uncollected(fleet, family.exports)
        if not left:
            continue
        flows = fleet.flows_of(family)
        if not flows:
            collected_by_nobody += 1
            miss = _near_miss(fleet, family, left) if collected_by_nobody <= MOST_HINTS else None
            yield _finding(family, left, "info", "no node holds any of this family", miss)
            continue
        since = fleet.compiled[distinct(flows.receiver)].min()
        passed_over = {e for e in left if fleet.compiled[fleet.exports[e].node] < since}
        unlike = _tagged_unlike(fleet, takers, flows, [e for e in left if e not in passed_over])
        if found := sorted(passed_over | unlike):
            why = "is tagged like none of the siblings that are received"
            if found[0] in passed_over:
                why = "was left by every receiver of its siblings, though all have compiled since"
            why = f"{labelled(fleet, found[0])} {why}"
            yield _finding(family, found, "warning", why, _near_miss(fleet, family, found))
        if waiting := set(left).difference(found):
            yield Unchecked(
                reason="not every receiver has compiled since they exported",
                nodes=tuple(fleet.names(fleet.exports[export].node for export in waiting)),
                family=family,
                exports=tuple(sorted(waiting)),
                routine=True,
            )


def _tagged_unlike(fleet: Fleet, takers: Takers, flows: Flows, exports: list[int]) -> set[int]:
    """The exports whose tags show that no collector will take them."""
    if not exports:
        return set()
    tags = {export: takers.kind(export).tags for export in distinct(flows.export)}
    kinds = list(set(tags.values()))
    unlike = {
        export
        for export in exports
        for own in [takers.kind(export).tags]
        if not any(own == kind or own & kind for kind in kinds)
        and not takers.surely_taken(export).any()
    }
    if not unlike or frozenset() in kinds:
        return set()
    # A node that takes unrelated tags in one place is not selecting by them.
    numbers = {kind: number for number, kind in enumerate(kinds)}
    by_export = np.zeros(len(fleet.exports), np.int32)
    by_export[list(tags)] = codes(map(numbers.__getitem__, tags.values()))
    for _, rows in flows.grouped(flows.site) if not fleet.collecting else ():
        held = defaultdict(list)
        for node, number in distinct_pairs(rows.receiver, by_export[rows.export]):
            held[node].append(kinds[number])
        if any(not frozenset.intersection(*each) for each in held.values()):
            every_tag = set().union(*kinds)
            return {e for e in unlike if any(slip_for(t, every_tag) for t in takers.kind(e).tags)}
    return unlike


def _finding(
    family: Family, exports: list[int], severity: Severity, why: str, miss: NearMiss | None
) -> Finding:
    fix = f"Collect it, or remove the export at {family.at} if nothing reads it."
    return Finding(
        severity=severity,
        message=f"{family.heading if severity == 'info' else f'Some {family}'} reach nobody",
        fix=miss.fix if miss else fix,
        rows=Flows.of(export=exports),
        family=family,
        evidence=(why, miss.why) if miss else (why,),
        values=miss.values if miss else (),
    )


def _near_miss(fleet: Fleet, family: Family, exports: list[int]) -> NearMiss | None:
    if fleet.collecting:
        everywhere = (r for here in fleet.collecting.by_node(family.type).values() for r in here)
        if miss := near_miss(fleet, everywhere, exports[:20]):
            return miss
    export = fleet.exports[exports[0]]
    flows = fleet.flows_of(family)
    siblings = [fleet.exports[each] for each in distinct(flows.export)]
    known = {tag for sibling in siblings for tag in sibling.explicit_tags}
    for each in map(fleet.exports.__getitem__, exports[:20]):
        for tag in sorted(each.explicit_tags - known):
            if close := slip_for(tag, known):
                why = f"\"{each.title}\" is tagged '{tag}', and received siblings '{close}'"
                return NearMiss(why, f"Change the tag '{tag}' to '{close}' (see {family.at}).", ())
    if not siblings:
        return _mistyped_target(fleet, family) if family.target else None
    always_set = set.intersection(*(set(sibling.parameters) for sibling in siblings))
    if unset := some(sorted(always_set - export.parameters.keys())):
        why = (
            f"received siblings set {unset}, which it leaves at the default; a default is not "
            "stored, so a filter on it matches nothing"
        )
        return NearMiss(why, f"Set {unset} in the export at {family.at}, even to the default.", ())
    return None


def _mistyped_target(fleet: Fleet, family: Family) -> NearMiss | None:
    names = {name for file in fleet.concats.all_files for name in (file.title, file.path)}
    close = None if family.target in names else slip_for(family.target, names, 0.85)
    if not close:
        return None
    why = f"no node has the concat {family.target}, but one has {close}"
    return NearMiss(why, f"Change the target at {family.at} to {close}.", ())
