"""Tags split a family into groups, and the collector does not ask for them.

Severity: warning, or info where it may be meant.

## Evidence

Exporters of a family also receive it. Its explicit tags split them into groups,
and a node takes other groups' exports as well as its own group's. A tag for
each single host is no grouping.

It is info for `Sshkey` and `Host`, which are often fleet-wide, and where no
more than half of the exporters receive the family, or share a group.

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

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from pdbaudit.checks.contract import Check, Data, Result, lowered
from pdbaudit.checks.findings import End, Intent, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.host_names import HostNames

_OFTEN_FLEET_WIDE = ("Sshkey", "Host")

Group = frozenset[str]


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for family, flows in fleet.copies.by_family():
        groups, guess = _groups(fleet.exports.of_family(family), flows, next_run.receivers.hosts)
        if not groups:
            continue
        own: dict[Node, Group] = {}
        for export, group in groups.items():
            own[export.node] = own.get(export.node, group) | group
        for collecting, rows in _across_groups(fleet, flows, groups, own).by_collecting_code():
            node = rows.receivers[0]
            taken = set().union(*map(groups.__getitem__, rows.to(node).exports))
            fault = Occurrence(
                severity="warning",
                message=f"{family.heading} are tagged by group, but reach other groups",
                fix="Have the collector ask for the tag of its own node's group.",
                edits=(End.COLLECTOR,),
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(
                    f"{node.name} tags its own with {some(sorted(own[node]))}, "
                    f"and also takes those with {some(sorted(taken))}",
                ),
                intent=Intent(same_facts=policy.boundaries),
            )
            yield lowered(fault, guess)


def _groups(
    exports: Sequence[Export], flows: Flows, hosts: HostNames
) -> tuple[dict[Export, Group], str]:
    """Return the tags that put exports into groups, and any guess that they mean nothing."""
    tags = {export: hosts.shared_tags(export) for export in exports}
    bearers: dict[str, set[Node]] = defaultdict(set)
    for export, explicit in tags.items():
        for tag in explicit:
            bearers[tag].add(export.node)
    exporters = {export.node for export in exports}
    dividing = {tag for tag, nodes in bearers.items() if len(nodes) < len(exporters)}
    in_groups = set().union(*(bearers[tag] for tag in dividing if len(bearers[tag]) > 1))
    peers = exporters.intersection(flows.receivers)
    if not (in_groups and peers):
        return {}, ""
    guess = ""
    if exports[0].type in _OFTEN_FLEET_WIDE:
        guess = f"{exports[0].type} exports are often for the whole fleet"
    elif 2 * len(peers) <= len(exporters):
        guess = f"only {len(peers):,} of {len(exporters):,} exporters receive them"
    elif 2 * len(in_groups) <= len(exporters):
        guess = f"only {len(in_groups):,} of {len(exporters):,} exporters share a group"
    groups = {export: given & dividing for export, given in tags.items() if given & dividing}
    return groups, guess


def _across_groups(
    fleet: Fleet, flows: Flows, groups: dict[Export, Group], own: dict[Node, Group]
) -> Flows:
    """The flows from other groups to the nodes that take their own group's too."""
    crossing = flows.where_ends(groups.get, own.get, frozenset.isdisjoint)
    collects_own = set(flows.where_ends(groups.get, own.get, frozenset.intersection).receivers)
    if collects_own.isdisjoint(crossing.receivers):
        return Flows.of()
    # A group of one has no peer to take.
    members = Counter(chain(*own.values()))
    for export in groups:
        is_alone = all(members[tag] == 1 for tag in own[export.node])
        if is_alone and fleet.self_collection(export) is not NO:
            collects_own.add(export.node)
    return crossing.where(receiver=collects_own.__contains__)


CHECK = Check(find, leak=True, reads=Data.NONE)
