"""Two resources of one name will meet on a node, and stop it compiling.

Severity: error. Duplicates that nobody collects are info.

## Evidence

A failed compile stores nothing, and Puppet's error names no exporter, so this
is predicted from the exports. A node that takes one export would also take
another with the same title or alias, or one that collides with a resource of
its own, or two exported defines that expand to the same inner resource.

With `--manifests` the collectors decide who takes what, also for a node block
or role that has never compiled. Otherwise a node is expected to take exports
tagged like those it holds. A node that has compiled since both were exported
is not reported.

## Before

    @@file { '/etc/checks/queue': tag => 'check', ... }

## After

    @@file { "/etc/checks/queue-${trusted['certname']}": tag => 'check', ... }

If one of the exporters is retired, `puppet node deactivate` it instead.
Two members of a zone may each export that zone, with only themselves in it.
Renaming would make two zones, so export one resource for each member instead,
and join them on the receiver.

Exports that are identical can come from just one node. If the receiver declares
the name itself, its collector can leave that title out.

## What it cannot see

A collision with code that the receiver has gained since its last good catalog,
and the inside of a define that has never been collected. Without manifests, a
collector that selects by an unusual parameter may be misjudged.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results, consequences_of_failure
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import Failure, NextRun, StoppedNodes, UncompiledNode
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests import Collector
from pdbaudit.puppet.resources import (
    RELATIONSHIPS,
    Ref,
    Resource,
    host_name,
    may_wrap,
    normalise_ref,
)

_METAPARAMETERS = ("tag", "alias", *RELATIONSHIPS)


@dataclass(frozen=True, eq=False)
class Collision(Failure):
    """Resources that share a type and a title or alias. Two of them must not reach one node."""

    name: Ref
    exports: list[Export]  # all that have the name, or expand to a resource that has it
    clashing_exports: list[Export]  # those of them that stop some node's compile
    by_node: dict[Node, list[Resource]]  # the exports and own resources that clash on each node


class _DefineCalls(NamedTuple):
    """Instances of a define that have one title on several nodes, and the lines declaring them."""

    refs: tuple[Ref, ...]
    locations: tuple[Location, ...]


def find(inputs: CheckInputs) -> Results:
    fleet, next_run = inputs.fleet, inputs.next_run
    collisions = list(find_collisions(next_run, fleet.exports.active))
    fatal = [collision for collision in collisions if collision.clashing_exports]
    fatal.sort(key=lambda collision: collision.clashing_exports[0])
    # A collision between two families counts as that of its first export.
    by_family = grouped(fatal, lambda collision: collision.clashing_exports[0].family)

    # One define may export several families, which then all collide because of its title.
    chains = CallChains(fleet)
    by_cause: dict[object, list[list[Collision]]] = {}
    for family, of_family in by_family.items():
        cause = _find_define_calls(fleet, chains, of_family) or family
        by_cause.setdefault(cause, []).append(of_family)

    for calls, groups in by_cause.items():
        for group in groups:
            error = _describe_error(fleet, group)
            # Blame the define's callers if it has several exports, or the site cannot edit it.
            is_installed = group[0].clashing_exports[0].location.installed
            if isinstance(calls, _DefineCalls) and (len(groups) > 1 or is_installed):
                error = _blame_define_calls(fleet, error, calls, groups)
            yield error
    yield from _find_uncollected_duplicates(fleet, collisions)


def _find_uncollected_duplicates(fleet: Fleet, collisions: list[Collision]) -> Results:
    """Yield an info for each family with duplicates that no node collects yet."""
    collision_of: dict[Export, Collision] = {}
    clashing: set[Export] = set()
    for collision in collisions:
        exports = collision.exports
        if collision.clashing_exports:
            clashing.update(collision.clashing_exports)
        elif len(exports) > 1 and not any(fleet.copies.is_received(export) for export in exports):
            collision_of.update(dict.fromkeys(exports, collision))
    for family, rows in Flows.of_exports(collision_of.keys() - clashing).by_family():
        of_family = dict.fromkeys(collision_of[export] for export in rows.exports)
        yield Occurrence(
            severity="info",
            message=f"{family.heading} share a name, but nobody collects them",
            fix="Put the certname in the title before anything collects these.",
            rows=rows,
            family=family,
            subject="uncollected",
            evidence=tuple(_describe_first_few(fleet, list(of_family))),
        )


def _describe_error(fleet: Fleet, collisions: list[Collision]) -> Occurrence:
    """Return the error for one family's collisions. The first of them decides the fix."""
    exports: set[Export] = set()
    for collision in collisions:
        exports.update(collision.clashing_exports)
    family, stopped = min(exports).family, StoppedNodes(fleet, collisions)

    evidence = _describe_first_few(fleet, collisions)
    if stopped.nodes:
        evidence.append(f"these will not compile: {some(certnames(stopped.nodes), 20)}")
    if never_seen := some(sorted(stopped.never_seen), 20):
        evidence.append(f"by the manifests, these cannot compile a first time: {never_seen}")

    name, clashing = collisions[0].name, collisions[0].clashing_exports
    # An export whose title names its own host has the better right to that title.
    culprit = min(clashing, key=lambda export: host_name(export.node.name) in name.title)
    related = stopped.collector_locations
    edited: Location | None
    if own_resource := _find_receivers_own(fleet, collisions[0]):
        ref, edited = own_resource
        related += (edited,)
        fix = f"Remove the receiver's own {ref} at {edited}."
    elif name.type != family.type:
        edited = fleet.locate.define(family.type, culprit.node.environment)
        fix = f"In the define {family.type.lower()}, put $title in the title of {name}."
    else:
        edited = culprit.family.location
        fix = _advise_unique_name("the name", str(edited), collisions)
    return Occurrence(
        severity="error",
        message=f"{family.heading} collide, and will stop {some(stopped.names)} compiling",
        fix=fix,
        edits=(edited,),
        rows=Flows.of_exports(exports),
        family=family,
        evidence=tuple(evidence),
        related=related,
        stops=frozenset(stopped.nodes),
        parameters=("title",),
    )


def _find_define_calls(
    fleet: Fleet, chains: CallChains, collisions: list[Collision]
) -> _DefineCalls | None:
    """Return the instances of a define whose repeated titles cause all these collisions, if any."""
    refs, locations = set(), set()
    for collision in collisions:
        if _find_receivers_own(fleet, collision):
            return None
        instance_refs = set()
        for export in collision.clashing_exports:
            instance = chains.define_around(export)
            if not (instance and instance.file and instance.title in export.title):
                return None
            if export.ref != collision.name:
                return None
            instance_refs.add(instance.ref)
            locations.add(fleet.locate(instance, export.node))
        if len(instance_refs) > 1:
            return None
        refs |= instance_refs
    # An installed module that calls the define is no easier to edit than the define.
    if any(location.installed for location in locations):
        return None
    return _DefineCalls(tuple(sorted(refs)), tuple(sorted(locations)))


def _blame_define_calls(
    fleet: Fleet, error: Occurrence, calls: _DefineCalls, by_family: list[list[Collision]]
) -> Occurrence:
    """Return the error with its fix moved to the lines that declare the define."""
    collisions = list(chain.from_iterable(by_family))
    message = error.message
    if len(by_family) > 1:
        stopped = some(StoppedNodes(fleet, collisions).names)
        message = f"The exports of {some(calls.refs)} collide, and will stop {stopped} compiling"
    at = some(dict.fromkeys(str(location) for location in calls.locations))
    return replace(
        error,
        message=message,
        fix=_advise_unique_name(f"the title of {some(calls.refs)}", at, collisions),
        edits=calls.locations,
        related=(*calls.locations, *error.related),
        same_mistake=calls,
    )


def _advise_unique_name(name: str, at: str, collisions: list[Collision]) -> str:
    """Return the fix: a certname in the name, unless each exporter has a part of one group."""
    # The array of a native type, such as a File's sources, lists no members of a group.
    for collision in filter(lambda collision: may_wrap(collision.name.type), collisions):
        lists = [key for key in _differing_parameters(collision) if key not in _METAPARAMETERS]
        values = product(collision.clashing_exports, lists)
        if lists and all(isinstance(e.parameters.get(key), list | dict) for e, key in values):
            return (
                f"Each exporter lists only its own part of {some(lists)}. At {at}, export one "
                "resource for each member instead, and have the receiver join them into "
                f"{collision.name}."
            )
    return f"Make {name} unique at {at}: put the certname in it."


def _differing_parameters(collision: Collision) -> list[str]:
    """Return the parameters in which the exports differ, if they share their type and title."""
    exports = collision.clashing_exports or collision.exports
    if any(export.ref != exports[0].ref for export in exports):
        return []
    first, differing = exports[0].parameters, set()
    for export in exports:
        for name in first.keys() | export.parameters.keys():
            if export.parameters.get(name) != first.get(name):
                differing.add(name)
    return sorted(differing)


def _find_receivers_own(fleet: Fleet, collision: Collision) -> tuple[Ref, Location] | None:
    """Return the receiver's own resource in the collision, and its line, if there is one."""
    for node, resources in collision.by_node.items():
        for resource in resources:
            if not isinstance(resource, Export):
                return resource.ref, fleet.locate(resource, node)
    return None


def _describe_first_few(fleet: Fleet, collisions: list[Collision]) -> list[str]:
    """Return a line of evidence for each of the first three collisions."""
    lines = []
    for collision in collisions[:3]:
        exports, name = collision.clashing_exports or collision.exports, collision.name
        how = "is exported by"
        if any(export.type != name.type for export in exports):
            how = "is inside exports of"
        elif any(export.title != name.title for export in exports):
            how = "is the title or alias of exports of"
        line = f"{name} {how} {some(certnames(export.node for export in exports), 20)}"
        if differing := _differing_parameters(collision):
            line += f", which differ in {some(differing, 6)}"
        if own_resource := _find_receivers_own(fleet, collision):
            line += f", and the receiver declares it at {own_resource[1]}"
        lines.append(line)
    if len(collisions) > 3:
        lines.append(f"and {len(collisions) - 3:,} more names")
    return lines


def find_collisions(next_run: NextRun, exports: Iterable[Export]) -> Iterator[Collision]:
    """Yield a collision for each name that one of these exports shares with another resource."""
    fleet = next_run.fleet
    names = set()
    for export in exports:
        names |= fleet.exports.expansion_of(export.ref)
        names.update(Ref(export.type, title) for title in export.names)

    shared_names = []
    for name in names:
        exported, declared = _exports_named(fleet, name), _declared_resources_named(fleet, name)
        if exported and len(exported) + len(declared) > 1:
            is_alias_or_inner = exported[0].ref != name
            shared_names.append((is_alias_or_inner, name, exported, declared))

    # Resources that share several names are one collision. Their title sorts first, and names it.
    seen = set()
    for _, name, exported, declared in sorted(shared_names):
        resources = (*exported, *declared)
        if resources not in seen:
            seen.add(resources)
            yield _predict(next_run, name, exported, declared)


def has_name(resource: Resource, name: Ref) -> bool:
    """Return whether the name is the resource's title or one of its aliases."""
    return resource.type == name.type and name.title in resource.names


def _exports_named(fleet: Fleet, name: Ref) -> list[Export]:
    """Return the active exports that have the name, or expand to a resource that has it."""
    exports = set()
    exporting_code: set[str] = set()
    for export in fleet.exports.known_as(normalise_ref(name)):
        if has_name(export, name):
            exports.add(export)
            exporting_code.update(export.containers)
    for define in fleet.exports.defines_containing(name):
        # A define with an `@@` inside holds that very export, so the two do not collide.
        if define.active and define.type.lower() not in exporting_code:
            exports.add(define)
    return sorted(exports)


def _declared_resources_named(fleet: Fleet, name: Ref) -> dict[Resource, set[Node]]:
    """Return the unexported resources that have the name, with the nodes that declare each."""
    declared = {}
    for resource in fleet.declared.known_as(normalise_ref(name)):
        if not has_name(resource, name):
            continue
        nodes = set(fleet.declared.nodes_with(resource))
        # What a collected define declares looks like the receiver's own resource, and is not.
        for define in fleet.exports.defines_containing(resource.ref):
            nodes.difference_update(fleet.copies.of_export(define).receiver.distinct)
            nodes.difference_update(fleet.copies.undecided_receivers(define))
            if define.expanded:
                nodes.discard(define.node)
        if nodes:
            declared[resource] = nodes
    return declared


def _clashes_by_node(
    next_run: NextRun, name: Ref, exports: list[Export], declared: dict[Resource, set[Node]]
) -> dict[Node, list[Resource]]:
    """Return the nodes whose next catalog will hold several of the resources, and which."""
    copies = next_run.fleet.copies
    # Similar exports have the same receivers, so one received export of each kind is enough.
    samples = {}
    for export in exports:
        if copies.is_received(export):
            samples[next_run.receivers.selection_key(export)] = export
    last_exporter = max((export.node for export in exports), key=lambda node: node.compile_time)

    resources: dict[Node, list[Resource]] = defaultdict(list)
    # What a node holds already has compiled together, so only a node that gains one can fail.
    gaining: set[Node] = set()
    for export in exports:
        held = copies.of_export(export)
        if has_name(export, name):
            # An export is in its own node's catalog, whether that node collects it or not.
            nodes = next_run.nodes_collecting(export, samples.values()) | {export.node}
            # An older copy may lack an alias that the export has now.
            held = held.where(copy=lambda copy: has_name(copy, name))
        else:
            nodes = next_run.nodes_expanding(export, samples.values())
        for node in nodes:
            resources[node].append(export)
        for node in nodes.difference(held.receiver.distinct, [export.node]):
            if not node.compiled_after(last_exporter):
                gaining.add(node)
        gaining |= next_run.change.nodes_gaining(export)

    for resource, nodes in declared.items():
        for node in nodes & gaining:
            resources[node].append(resource)
    return {node: resources[node] for node in sorted(gaining) if len(resources[node]) > 1}


def _predict(
    next_run: NextRun, name: Ref, exports: list[Export], declared: dict[Resource, set[Node]]
) -> Collision:
    """Return the collision, with the nodes, compiled or not, that would hold several resources."""
    by_node = _clashes_by_node(next_run, name, exports, declared)
    clashing: set[Resource] = set()
    for resources in by_node.values():
        clashing.update(resources)
    collected: dict[UncompiledNode, dict[Export, Collector]] = defaultdict(dict)
    for export in exports:
        for node, collector in next_run.uncompiled.collecting(export).items():
            collected[node][export] = collector
    uncompiled = []
    for node, collectors in collected.items():
        if len(collectors) > 1:
            clashing.update(collectors)
            uncompiled += [(node, collector) for collector in collectors.values()]
    fatal = [export for export in exports if export in clashing]
    return Collision(name, exports, fatal, by_node, nodes=set(by_node), uncompiled=uncompiled)


CHECK = Check(find, compares_answers=True, explains=consequences_of_failure, fixed_by_retiring=True)
