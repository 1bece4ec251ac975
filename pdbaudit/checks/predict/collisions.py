"""Two resources of one name that will meet in a catalog, and so stop its compile."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from pdbaudit.checks.predict.newcomers import Newcomer
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.manifests import Collector
from pdbaudit.puppet.resources import Ref, Resource, comparable


@dataclass(frozen=True, eq=False)
class Collision:
    """Resources that share a name. It does no harm while they meet nowhere."""

    name: Ref
    claimants: list[Export]  # that have the name, or expand to something that has
    meetings: dict[Node, list[Resource]]  # by node that stops: exports, and its own resources
    newcomers: dict[Newcomer, dict[Export, Collector]]

    @cached_property
    def exports(self) -> list[Export]:
        """Those that meet somewhere."""
        meeting = set().union(*self.meetings.values(), *self.newcomers.values())
        return list(filter(meeting.__contains__, self.claimants))


def collisions(next_run: NextRun, exports: Iterable[Export]) -> Iterator[Collision]:
    """For each name that one of these exports shares with another, or with a node's resource."""
    fleet = next_run.fleet
    names = set()
    for export in exports:
        names |= fleet.exports.expansion_of(export.ref)
        names.update(Ref(export.type, title) for title in export.names)
    contested = []
    for name in filter(partial(_may_be_contested, next_run), names):
        claimants, declared = _claimants(next_run, name), _declared(next_run, name)
        if claimants and len(claimants) + len(declared) > 1:
            contested.append((claimants[0].ref != name, name, claimants, declared))
    # Namesakes that share an alias or their insides too are one collision, named by the title.
    seen = set()
    for _, name, claimants, declared in sorted(contested):
        if (parties := (*claimants, *declared)) not in seen:
            seen.add(parties)
            meetings = _meetings(next_run, name, claimants, declared)
            yield Collision(name, claimants, meetings, _newcomers(next_run, claimants))


def has_name(resource: Resource, name: Ref) -> bool:
    return resource.type == name.type and name.title in resource.names


def _may_be_contested(next_run: NextRun, name: Ref) -> bool:
    """Nearly every name is one export's alone, which is quick to see."""
    exports, declared, known = next_run.fleet.exports, next_run.fleet.declared, comparable(name)
    return len(exports.known_as(known)) > 1 or bool(
        exports.defines_containing(name) or declared.known_as(known)
    )


def _claimants(next_run: NextRun, name: Ref) -> list[Export]:
    exports = next_run.fleet.exports
    named = [export for export in exports.known_as(comparable(name)) if has_name(export, name)]
    # An export that a define makes is the very thing that the define is seen to hold.
    exporting = set().union(*(export.containers for export in named))
    defines = [
        each for each in exports.defines_containing(name) if each.type.lower() not in exporting
    ]
    return sorted({*named, *(define for define in defines if define.active)})


def _declared(next_run: NextRun, name: Ref) -> dict[Resource, set[Node]]:
    """What a collected define declares looks like the receiver's own, and is not."""
    fleet, found = next_run.fleet, {}
    for resource in fleet.declared.known_as(comparable(name)):
        if not has_name(resource, name):
            continue
        holders = set(fleet.declared.nodes_with(resource))
        for define in fleet.exports.defines_containing(resource.ref):
            holders.difference_update(
                fleet.copies.of_export(define).receiver.distinct,
                fleet.copies.undecided_receivers(define),
                [define.node] if define.expanded else [],
            )
        if holders:
            found[resource] = holders
    return found


def _meetings(
    next_run: NextRun, name: Ref, claimants: list[Export], declared: dict[Resource, set[Node]]
) -> dict[Node, list[Resource]]:
    trail, likeness = next_run.fleet.copies, next_run.receivers.likeness
    # Like exports have the same receivers, so one of each stands for its namesakes.
    samples = {likeness(export): export for export in claimants if trail.is_received(export)}
    newest = max((export.node for export in claimants), key=lambda node: node.compile_time)
    present: dict[Node, list[Resource]] = defaultdict(list)
    # What a node holds already has compiled together, unless one has changed its name since.
    untried: set[Node] = set()
    for export in claimants:
        held = trail.of_export(export)
        if has_name(export, name):
            # An export stands in its own node's catalog, collected there or not.
            nodes = next_run.collecting(export, samples.values()) | {export.node}
            held = held.where(copy=lambda copy: has_name(copy, name))
        else:
            nodes = next_run.expanding(export, samples.values())
        for node in nodes:
            present[node].append(export)
        arriving = nodes.difference(held.receiver.distinct, [export.node])
        untried.update(node for node in arriving if not node.compiled_after(newest))
        untried |= next_run.change.takers(export)
    for resource, holders in declared.items():
        for node in holders & untried:
            present[node].append(resource)
    return {node: present[node] for node in sorted(untried) if len(present[node]) > 1}


def _newcomers(
    next_run: NextRun, claimants: list[Export]
) -> dict[Newcomer, dict[Export, Collector]]:
    taken: dict[Newcomer, dict[Export, Collector]] = defaultdict(dict)
    for export in claimants:
        for newcomer, collector in next_run.newcomers.taking(export).items():
            taken[newcomer][export] = collector
    return {newcomer: exports for newcomer, exports in taken.items() if len(exports) > 1}
