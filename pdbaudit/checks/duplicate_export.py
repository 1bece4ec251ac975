"""Two resources of one name will meet on a node, and stop it compiling.

Severity: error. Duplicates that nobody collects are info.

## Evidence

A failed compile stores nothing, and Puppet's error names no exporter, so this
is predicted from the exports. A node that takes one export would also take
another with the same title or alias, or one that collides with a resource of
its own, or two exported defines that expand to the same inner resource.

With `--manifests` the collectors decide who takes what, also for a node block
or role that has never compiled. Otherwise a node is expected to take exports
tagged like those it holds. A later catalog that proves them apart clears it.

The parameters in which the exports differ are named. With `--manifests`, the
exports of a define that has one title on several nodes are one finding, and
the fix names the line that declares the define.

## Before

    @@file { '/etc/checks/queue': tag => 'check', ... }

## After

    @@file { "/etc/checks/queue-${trusted['certname']}": tag => 'check', ... }

If one of the exporters is retired, `puppet node deactivate` it instead.
If the name stands for a group, such as a zone, and each exporter lists only
itself, export one resource for each member and join them on the receiver.
A certname in its title would split the group, and a single exporter would drop
a member. Exports that are identical can instead come from just one node. If the
receiver declares the name itself, its collector can leave that title out.

## How to accept it

    [[allow]]
    check = "duplicate-export"
    title = "leader"
    reason = "each collector picks one by its side"

## What it cannot see

A collision with code that the receiver has gained since its last good catalog,
and the inside of a define that has never been collected. Without manifests, a
collector that selects by an unusual parameter may be misjudged.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results, consequences_of_failure
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.collisions import Collision, find_collisions
from pdbaudit.checks.predict.next_run import StoppedNodes
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.resources import RELATIONSHIPS, Ref, host_name

_METAPARAMETERS = ("tag", "alias", *RELATIONSHIPS)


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
            # A lone export in one of the site's own defines is best mended where it stands.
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
    collisions = []
    for of_family in by_family:
        collisions += of_family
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
        cause=calls,
    )


def _advise_unique_name(name: str, at: str, collisions: list[Collision]) -> str:
    """Return the fix: a certname in the name, unless each exporter has a part of one group."""
    for collision in collisions:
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
    lines = [_describe_collision(fleet, collision) for collision in collisions[:3]]
    if len(collisions) > 3:
        lines.append(f"and {len(collisions) - 3:,} more names")
    return lines


def _describe_collision(fleet: Fleet, collision: Collision) -> str:
    exports, name = collision.clashing_exports or collision.exports, collision.name
    how = "is exported by"
    if any(export.type != name.type for export in exports):
        how = "is inside exports of"
    elif any(export.title != name.title for export in exports):
        how = "is the title or alias of exports of"
    text = f"{name} {how} {some(certnames(export.node for export in exports), 20)}"
    if differing := _differing_parameters(collision):
        text += f", which differ in {some(differing, 6)}"
    if own_resource := _find_receivers_own(fleet, collision):
        text += f", and the receiver declares it at {own_resource[1]}"
    return text


CHECK = Check(find, compares_answers=True, explains=consequences_of_failure, fixed_by_retiring=True)
