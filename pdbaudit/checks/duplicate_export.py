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

## Before

    @@file { '/etc/checks/queue': tag => 'check', ... }

## After

    @@file { "/etc/checks/queue-${trusted['certname']}": tag => 'check', ... }

If one of the exporters is retired, `puppet node deactivate` it instead.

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

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.victims import Victims
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import certnames
from pdbaudit.model.exports import Export
from pdbaudit.model.findings import Fault
from pdbaudit.model.flows import Flows
from pdbaudit.model.location import Location
from pdbaudit.model.policy import Policy
from pdbaudit.predict.collisions import Collision, collisions
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import Ref


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    found = list(collisions(next_run, fleet.exports.active))
    # All of a collision belongs to one fault: that of its first export's family.
    fatal = sorted((each for each in found if each.exports), key=lambda each: each.exports[0])
    for alike in grouped(fatal, lambda each: each.exports[0].family).values():
        yield _error(fleet, alike)

    latent: dict[Export, Collision] = {}
    for collision in found:
        claimants = collision.claimants
        if len(claimants) > 1 and not any(map(fleet.trail.is_received, claimants)):
            latent |= {} if collision.exports else dict.fromkeys(claimants, collision)
    unreported = set(latent).difference(*(collision.exports for collision in fatal))
    for family, rows in Flows.of_exports(unreported).by_family():
        yield Fault(
            severity="info",
            message=f"{family.heading} share a name, but nobody collects them",
            fix="Put the certname in the title before anything collects these.",
            rows=rows,
            family=family,
            subject="uncollected",
            evidence=_first_few(fleet, list(dict.fromkeys(map(latent.__getitem__, rows.exports)))),
        )


def _error(fleet: Fleet, found: list[Collision]) -> Fault:
    rows = Flows.of_exports(set().union(*(collision.exports for collision in found)))
    family, victims = rows.exports[0].family, Victims()
    for collision in found:
        victims.nodes.update(collision.meetings)
        for newcomer, collectors in collision.newcomers.items():
            victims.add_newcomer(newcomer, collectors.values())
    evidence = list(_first_few(fleet, found))
    if victims.nodes:
        evidence.append(f"these will not compile: {some(certnames(victims.nodes), 20)}")
    if never := some(sorted(victims.never_compiled), 20):
        evidence.append(f"by the manifests, these cannot compile a first time: {never}")

    first, related = found[0], victims.collectors(fleet)
    culprit = min(first.exports, key=lambda each: host_name(each.node.name) in first.name.title)
    fix = (
        f"Make the name unique at {culprit.family.location}: put the certname in it, or export it "
        "from one node."
    )
    if own := _receivers_own(fleet, first):
        related += (own[1],)
        fix = (
            f"Remove the receiver's own {own[0]} at {own[1]}, or have its collector leave that "
            "title out."
        )
    elif first.name.type != family.type:
        fix = f"In the define {family.type.lower()}, put $title in the title of {first.name}."
    return Fault(
        severity="error",
        message=f"{family.heading} collide, and will stop {some(victims.names)} compiling",
        fix=fix,
        rows=rows,
        family=family,
        evidence=tuple(evidence),
        related=related,
        stops=frozenset(victims.nodes),
    )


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
    own = _receivers_own(fleet, collision)
    return f"{text}, and the receiver declares it at {own[1]}" if own else text


def _explains(fault: Fault) -> Consequences:
    return Consequences(stopped=set(fault.stops), uncollected=set(fault.rows.exports))


CHECK = Check(find, compares_answers=True, explains=_explains, fixed_by_retiring=True)
