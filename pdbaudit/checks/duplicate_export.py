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

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.victims import Victims
from pdbaudit.checks.findings import Edits, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.collisions import Collision, collisions
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import RELATIONSHIPS, Ref

_METAPARAMETERS = ("tag", "alias", *RELATIONSHIPS)


class _Call(NamedTuple):
    """Instances of a define, and the lines that declare them."""

    refs: tuple[Ref, ...]
    places: tuple[Location, ...]


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    found = list(collisions(next_run, fleet.exports.active))
    # All of a collision belongs to one fault: that of its first export's family.
    fatal = sorted((each for each in found if each.exports), key=lambda each: each.exports[0])
    by_family = grouped(fatal, lambda each: each.exports[0].family)
    chains = CallChains(fleet)
    by_call = grouped(by_family.values(), lambda alike: _call(fleet, chains, alike) or alike[0])
    for cause, families in by_call.items():
        for alike in families:
            fault = _error(fleet, alike)
            # A lone export in a define of the site's own is best mended where it stands.
            is_elsewhere = len(families) > 1 or alike[0].exports[0].location.installed
            if isinstance(cause, _Call) and is_elsewhere:
                fault = _at_the_call(fault, cause, families)
            yield fault

    latent: dict[Export, Collision] = {}
    for collision in found:
        claimants = collision.claimants
        if len(claimants) > 1 and not any(map(fleet.copies.is_received, claimants)):
            latent |= {} if collision.exports else dict.fromkeys(claimants, collision)
    unreported = set(latent).difference(*(collision.exports for collision in fatal))
    for family, rows in Flows.of_exports(unreported).by_family():
        yield Occurrence(
            severity="info",
            message=f"{family.heading} share a name, but nobody collects them",
            fix="Put the certname in the title before anything collects these.",
            rows=rows,
            family=family,
            subject="uncollected",
            evidence=_first_few(fleet, list(dict.fromkeys(map(latent.__getitem__, rows.exports)))),
        )


def _error(fleet: Fleet, found: list[Collision]) -> Occurrence:
    rows = Flows.of_exports(set().union(*(collision.exports for collision in found)))
    family, victims = rows.exports[0].family, _victims(found)
    evidence = list(_first_few(fleet, found))
    if victims.nodes:
        evidence.append(f"these will not compile: {some(certnames(victims.nodes), 20)}")
    if never := some(sorted(victims.never_compiled), 20):
        evidence.append(f"by the manifests, these cannot compile a first time: {never}")

    first, related = found[0], victims.collectors(fleet)
    culprit = min(first.exports, key=lambda each: host_name(each.node.name) in first.name.title)
    fix = _advice("the name", str(culprit.family.location), found)
    edits: Edits = (culprit.family.location,)
    if own := _receivers_own(fleet, first):
        edits = (own[1],)
        related += (own[1],)
        fix = (
            f"Remove the receiver's own {own[0]} at {own[1]}, or have its collector leave that "
            "title out."
        )
    elif first.name.type != family.type:
        fix = f"In the define {family.type.lower()}, put $title in the title of {first.name}."
        edits = (fleet.locate.define(family.type, culprit.node.environment),)
    return Occurrence(
        severity="error",
        message=f"{family.heading} collide, and will stop {some(victims.names)} compiling",
        fix=fix,
        edits=edits,
        rows=rows,
        family=family,
        evidence=tuple(evidence),
        related=related,
        stops=frozenset(victims.nodes),
        parameters=("title",),
    )


def _call(fleet: Fleet, chains: CallChains, found: list[Collision]) -> _Call | None:
    """The declarations of a define whose one title, on several nodes, names all these exports."""
    refs, places = set(), set()
    for collision in found:
        if _receivers_own(fleet, collision):
            return None
        namesakes = set()
        for export in collision.exports:
            instance = chains.define_around(export)
            if not (instance and instance.file and instance.title in export.title):
                return None
            if export.ref != collision.name:
                return None
            namesakes.add(instance.ref)
            places.add(fleet.locate(instance, export.node))
        if len(namesakes) > 1:
            return None
        refs |= namesakes
    # Installed code that calls the define is no better a place than the define.
    if any(place.installed for place in places):
        return None
    return _Call(tuple(sorted(refs)), tuple(sorted(places)))


def _at_the_call(fault: Occurrence, call: _Call, families: list[list[Collision]]) -> Occurrence:
    """One define may export several resources, which all collide for the one reason."""
    found = list(chain.from_iterable(families))
    places = some(dict.fromkeys(map(str, call.places)))
    if len(families) > 1:
        victims = some(_victims(found).names)
        message = f"The exports of {some(call.refs)} collide, and will stop {victims} compiling"
        fault = replace(fault, message=message)
    fix = _advice(f"the title of {some(call.refs)}", places, found)
    return replace(
        fault, fix=fix, edits=call.places, related=(*call.places, *fault.related), cause=call
    )


def _advice(name: str, at: str, found: list[Collision]) -> str:
    """Exports that differ each add something, which a single exporter would drop."""
    differing = list(filter(_differences, found))
    if not differing:
        return f"Make {name} unique at {at}: put the certname in it, or export it from one node."
    if lists := next(filter(None, map(_member_lists, differing)), ()):
        return (
            f"Each exporter lists only its own part of {some(lists)}. At {at}, export one resource "
            f"for each member instead, and have the receiver join them into {differing[0].name}. "
            "A certname in this title would split it, and a single exporter would drop a member."
        )
    return (
        f"Make {name} unique at {at}: put the certname in it. If the name stands for a group, "
        "export one resource for each member instead, and have the receiver join them."
    )


def _differences(collision: Collision) -> list[str]:
    """The parameters in which exports of one type and name differ."""
    exports = collision.exports or collision.claimants
    if any(export.ref != exports[0].ref for export in exports):
        return []
    first, differing = exports[0].parameters, set()
    for export in exports:
        for name in first.keys() | export.parameters.keys():
            if export.parameters.get(name) != first.get(name):
                differing.add(name)
    return sorted(differing)


def _member_lists(collision: Collision) -> list[str]:
    """If the exports differ in nothing but lists, those: they are parts of one thing."""
    names = [name for name in _differences(collision) if name not in _METAPARAMETERS]
    for export in collision.exports:
        if not all(isinstance(export.parameters.get(name), list | dict) for name in names):
            return []
    return names


def _victims(found: list[Collision]) -> Victims:
    victims = Victims()
    for collision in found:
        victims.nodes.update(collision.meetings)
        for newcomer, collectors in collision.newcomers.items():
            victims.add_newcomer(newcomer, collectors.values())
    return victims


def _receivers_own(fleet: Fleet, collision: Collision) -> tuple[Ref, Location] | None:
    for node, resources in collision.meetings.items():
        for resource in resources:
            if not isinstance(resource, Export):
                return resource.ref, fleet.locate(resource, node)
    return None


def _first_few(fleet: Fleet, found: list[Collision]) -> tuple[str, ...]:
    more = [f"and {len(found) - 3:,} more names"] if len(found) > 3 else []
    return (*(_described(fleet, collision) for collision in found[:3]), *more)


def _described(fleet: Fleet, collision: Collision) -> str:
    exports, name = collision.exports or collision.claimants, collision.name
    how = "is exported by"
    if any(export.type != name.type for export in exports):
        how = "is inside exports of"
    elif any(export.title != name.title for export in exports):
        how = "is the title or alias of exports of"
    text = f"{name} {how} {some(certnames(export.node for export in exports), 20)}"
    if differences := _differences(collision):
        text += f", which differ in {some(differences, 6)}"
    own = _receivers_own(fleet, collision)
    return f"{text}, and the receiver declares it at {own[1]}" if own else text


def _explains(fault: Occurrence) -> Consequences:
    return Consequences(stopped=set(fault.stops), uncollected=set(fault.rows.exports))


CHECK = Check(find, compares_answers=True, explains=_explains, fixed_by_retiring=True)
