"""Tags split a family into groups, and the collector does not ask for them.

Severity: warning. For `Sshkey` and `Host`, which are often fleet-wide, info.

## Evidence

Peers exchange a family: most of its exporters also receive it. Its explicit
tags split them into groups, and a node takes other groups' exports as well as
its own group's. A tag for each single host is no grouping.

## Before

    @@concat::fragment { "peer ${trusted['certname']}":
      target => $peers, tag => ['ring.peers', $cluster], ...
    }
    Concat::Fragment <<| target == $peers |>>

## After

    Concat::Fragment <<| target == $peers and tag == $cluster |>>

## How to accept it

    [[allow]]
    check = "ignored-tag"
    tag = "ring.peers"
    reason = "the tags are for reports; the rings are one mesh"

## What it cannot see

Groups that are marked by a parameter, or not at all. Name the fact that
separates them with `--boundary`.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pdbaudit.common.wording import some
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.host_names import HostNames
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.codes import NONE, codes, distinct, marked
from pdbaudit.model.findings import Finding, Result, by_collecting_code
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy

OFTEN_FLEET_WIDE = ("Sshkey", "Host")

Group = frozenset[str]


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    hosts = HostNames(fleet.nodes)
    for family, flows in fleet.flowing():
        groups = _groups(fleet, family, flows, hosts)
        if not groups:
            continue
        own: dict[int, Group] = defaultdict(frozenset)
        for export, group in groups.items():
            own[fleet.exports[export].node] |= group
        astray = _across_groups(fleet, family, flows, groups, own)
        for collecting, rows in by_collecting_code(fleet, astray):
            node = int(rows.receiver.min())
            taken = {t for e in rows.export[rows.receiver == node].tolist() for t in groups[e]}
            yield Finding(
                severity="info" if family.type in OFTEN_FLEET_WIDE else "warning",
                message=f"{family.heading} are tagged by group, but reach other groups",
                fix="Have the collector ask for the tag of its own node's group.",
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(
                    f"{fleet.nodes[node].name} tags its own with {some(sorted(own[node]))}, "
                    f"and also takes those with {some(sorted(taken))}",
                ),
            )


def _groups(fleet: Fleet, family: Family, flows: Flows, hosts: HostNames) -> dict[int, Group]:
    """Each export's grouping tags; nothing unless peers exchange the family in groups."""
    tags = {export: hosts.shared_tags(fleet.exports[export]) for export in family.exports}
    bearers: dict[str, set[int]] = defaultdict(set)
    for export, explicit in tags.items():
        for tag in explicit:
            bearers[tag].add(fleet.exports[export].node)
    exporters = {fleet.exports[export].node for export in family.exports}
    dividing = {tag for tag, nodes in bearers.items() if nodes != exporters}
    grouped = {node for tag in dividing if len(bearers[tag]) > 1 for node in bearers[tag]}
    if 2 * len(grouped) <= len(exporters):
        return {}
    if 2 * len(exporters.intersection(distinct(flows.receiver))) <= len(exporters):
        return {}
    return {export: explicit & dividing for export, explicit in tags.items()}


def _across_groups(
    fleet: Fleet, family: Family, flows: Flows, groups: dict[int, Group], own: dict[int, Group]
) -> Flows:
    kinds = sorted({*groups.values(), *own.values()} - {frozenset()}, key=sorted)
    numbers = {kind: number for number, kind in enumerate(kinds)}
    with_tag = defaultdict(list)
    for kind, number in numbers.items():
        for tag in kind:
            with_tag[tag].append(number)
    # The last row and column are for NONE: what is in no group is neither akin nor foreign.
    akin = np.zeros((len(kinds) + 1, len(kinds) + 1), np.bool_)
    for members in with_tag.values():
        akin[np.ix_(members, members)] = True
    foreign = ~akin
    foreign[NONE, :] = foreign[:, NONE] = False

    of_export = np.full(len(fleet.exports), NONE, np.int32)
    of_export[list(groups)] = [numbers.get(group, NONE) for group in groups.values()]
    of_node = codes(numbers.get(own.get(n, frozenset()), NONE) for n in range(len(fleet.nodes)))
    ends = of_export[flows.export], of_node[flows.receiver]
    takes_own = marked(flows.receiver[akin[ends]], len(fleet.nodes))
    crossing = foreign[ends]
    if not (takes_own & marked(flows.receiver[crossing], len(fleet.nodes))).any():
        return flows[:0]
    # A group of one has no peer to take.
    for export in family.exports:
        if fleet.self_collection(export) != SelfCollection.NO:
            node = fleet.exports[export].node
            takes_own[node] |= np.count_nonzero(akin[of_node[node], of_node]) == 1
    return flows[crossing & takes_own[flows.receiver]]
