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

## What it cannot see

Groups that are marked by a parameter, or not at all. Name the fact that
separates them with `--boundary`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind, lowered
from pdbaudit.checks.findings import End, Intent, Occurrence
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, HostNames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows

_OFTEN_FLEET_WIDE = ("Sshkey", "Host")

# Group tags are the explicit tags that only some of a family's exporters use.
GroupTags = frozenset[str]


def find(inputs: CheckInputs) -> Results:
    fleet, policy, next_run = inputs.fleet, inputs.policy, inputs.next_run
    for family, flows in fleet.copies.by_family():
        exports = fleet.exports.of_family(family)
        export_tags, guess = _find_group_tags(exports, flows, next_run.receivers.hosts)
        if not export_tags:
            continue
        node_tags: dict[Node, GroupTags] = {}
        for export, tags in export_tags.items():
            node_tags[export.node] = node_tags.get(export.node, tags) | tags

        leaked = _flows_across_groups(fleet, flows, export_tags, node_tags)
        for collecting, rows in leaked.by_collecting_code():
            node = rows.receivers[0]
            other_tags: set[str] = set()
            for export in rows.to(node).exports:
                other_tags |= export_tags[export]
            occurrence = Occurrence(
                severity="warning",
                message=f"{family.heading} are tagged by group, but reach other groups",
                fix="Have the collector ask for the tag of its own node's group.",
                edits=(End.COLLECTOR,),
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(
                    f"{node.name} tags its own with {some(sorted(node_tags[node]))}, "
                    f"and also takes those with {some(sorted(other_tags))}",
                ),
                intent=Intent(same_facts=policy.boundaries),
            )
            yield lowered(occurrence, guess)


def _find_group_tags(
    exports: Sequence[Export], flows: Flows, hosts: HostNames
) -> tuple[dict[Export, GroupTags], str]:
    """Return the group tags of one declaration's exports, and why ignoring them may be meant.

    A group tag is one that does not name its own exporter, and that some exporters lack.
    The reason may be "". No tags are returned unless two exporters share a group, and some
    exporter also receives.
    """
    tags_of = {export: hosts.shared_tags(export) for export in exports}
    nodes_with: dict[str, set[Node]] = defaultdict(set)
    for export, tags in tags_of.items():
        for tag in tags:
            nodes_with[tag].add(export.node)
    exporters = {export.node for export in exports}
    group_tags = {tag for tag, nodes in nodes_with.items() if len(nodes) < len(exporters)}
    sharing_a_group: set[Node] = set()
    for tag in group_tags:
        if len(nodes_with[tag]) > 1:
            sharing_a_group |= nodes_with[tag]
    peers = exporters.intersection(flows.receivers)
    if not (sharing_a_group and peers):
        return {}, ""

    guess = ""
    if exports[0].type in _OFTEN_FLEET_WIDE:
        guess = f"{exports[0].type} exports are often for the whole fleet"
    elif 2 * len(peers) <= len(exporters):
        guess = f"only {len(peers):,} of {len(exporters):,} exporters receive them"
    elif 2 * len(sharing_a_group) <= len(exporters):
        guess = f"only {len(sharing_a_group):,} of {len(exporters):,} exporters share a group"
    by_export = {export: tags & group_tags for export, tags in tags_of.items() if tags & group_tags}
    return by_export, guess


def _flows_across_groups(
    fleet: Fleet,
    flows: Flows,
    export_tags: dict[Export, GroupTags],
    node_tags: dict[Node, GroupTags],
) -> Flows:
    """Return the flows from other groups to the nodes that also collect from their own group."""
    # Each compares the tags of a flow's export with those of its receiver.
    across = flows.where_ends(export_tags.get, node_tags.get, frozenset.isdisjoint)
    within = flows.where_ends(export_tags.get, node_tags.get, frozenset.intersection)
    collect_own_group = set(within.receivers)
    if collect_own_group.isdisjoint(across.receivers):
        return Flows.of()
    # A node that is alone in its group has no peer to collect, so its own export counts.
    group_sizes: Counter[str] = Counter()
    for tags in node_tags.values():
        group_sizes.update(tags)
    for export in export_tags:
        is_alone = all(group_sizes[tag] == 1 for tag in node_tags[export.node])
        if is_alone and fleet.self_collection(export) is not NO:
            collect_own_group.add(export.node)
    return across.where(receiver=lambda node: node in collect_own_group)


CHECK = Check(find, RowKind.LEAKS, reads=Data.NONE)
