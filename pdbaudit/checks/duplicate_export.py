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

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pdbaudit.checks.evidence.grouping import by_family
from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.findings import Finding, Result
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.receivers import Takers
from pdbaudit.puppet.names import host_name, short_path
from pdbaudit.puppet.resources import Ref, Resource


@dataclass(eq=False)
class _Collision:
    name: Ref
    exports: set[int] = field(default_factory=set)
    stops: set[int] = field(default_factory=set)
    never_compiled: set[str] = field(default_factory=set)  # unknown to PuppetDB
    local: Resource | None = None  # the receiver's own resource of that name


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    claimants: dict[Ref, list[int]] = defaultdict(list)
    inner: set[Ref] = set()
    for export in fleet.active_exports():
        resource = fleet.exports[export]
        inside = fleet.inside(resource.ref)
        inner |= inside
        for name in inside.union(Ref(resource.type, each) for each in resource.names):
            claimants[name].append(export)
    local: dict[Ref, list[int]] = defaultdict(list)
    for type_ in {family.type for family in fleet.families}:
        for code in fleet.declared_by_type.get(type_, []):
            for title in fleet.resources[code].names:
                # What a collected define declares looks like the receiver's own, and is not.
                if (name := Ref(type_, title)) not in inner:
                    local[name].append(code)

    takers = Takers(fleet)
    fatal: dict[int, list[_Collision]] = defaultdict(list)
    latent: dict[int, _Collision] = {}
    seen = set()
    contested = [name for name in claimants if len(claimants[name]) > 1 or name in local]
    # Namesakes that share an alias or their insides too are one collision, named by the title.
    for name in sorted(contested, key=lambda n: (fleet.exports[claimants[n][0]].ref != n, n)):
        exports, own = claimants[name], local.get(name, [])
        if (key := (tuple(exports), tuple(own))) in seen:
            continue
        seen.add(key)
        collision = _collision(fleet, takers, name, exports, own)
        if collision.exports:
            # All of a collision belongs to one finding: that of its first export's family.
            fatal[min(collision.exports)].append(collision)
        elif len(exports) > 1 and fleet.received.isdisjoint(exports):
            latent |= dict.fromkeys(exports, _Collision(name, set(exports)))

    reported: set[int] = set()
    for _, members in by_family(fleet, fatal):
        collisions = [each for found in members.values() for each in found]
        yield _error(fleet, collisions)
        reported.update(*(each.exports for each in collisions))
    quiet = {export: each for export, each in latent.items() if export not in reported}
    for family, idle in by_family(fleet, quiet):
        yield Finding(
            severity="info",
            message=f"{family.heading} share a name, but nobody collects them",
            fix="Put the certname in the title before anything collects these.",
            rows=Flows.of(export=list(idle)),
            family=family,
            subject="uncollected",
            evidence=_first_few(fleet, list(dict.fromkeys(idle.values()))),
        )


def _collision(
    fleet: Fleet, takers: Takers, name: Ref, exports: list[int], local: list[int]
) -> _Collision:
    """Who would hold two resources of this name, and through which exports."""
    collision = _Collision(name)
    # Exports of one kind have the same takers, so one of each stands for its namesakes.
    samples = {takers.kind(export): export for export in exports if export in fleet.received}
    present = np.zeros(len(fleet.nodes), np.int32)
    arriving = np.zeros(len(fleet.nodes), np.bool_)
    taken = {}
    for export in exports:
        resource = fleet.exports[export]
        would_take = takers.of(export, samples.values())
        nodes = np.flatnonzero(would_take)
        would_take[fleet.receivers(export)] = False
        arriving |= would_take
        # An export stands in its own node's catalog, but has an inside only if collected there.
        if resource.expanded or (name.type == resource.type and name.title in resource.names):
            nodes = np.append(nodes, resource.node)
        present[nodes] += 1
        taken[export] = nodes
    for code in local:
        holders = fleet.holders[code]
        present[holders] += 1
        if arriving[holders].any():
            collision.local = fleet.resources[code]
    # What a node holds already has compiled together, unless one has changed its name since.
    failing = (present > 1) & takers.will_recompile(*exports)
    failing &= arriving | _renamed(fleet, name, exports)
    collision.stops = set(np.flatnonzero(failing).tolist())
    collision.exports = {export for export, nodes in taken.items() if failing[nodes].any()}

    waiting = defaultdict(list)
    for export in exports if len(exports) > 1 else ():
        for newcomer in takers.newcomers(export):
            waiting[newcomer].append(export)
    for newcomer, wanted in waiting.items():
        if len(wanted) > 1:
            collision.exports.update(wanted)
            if newcomer.node is None:
                collision.never_compiled.add(newcomer.name)
            else:
                collision.stops.add(newcomer.node)
    return collision


def _renamed(fleet: Fleet, name: Ref, exports: list[int]) -> np.ndarray:
    """The nodes whose copy of one of these exports does not have this alias yet."""
    nodes = np.zeros(len(fleet.nodes), np.bool_)
    for export in exports:
        if name.type == fleet.exports[export].type and name.title in fleet.exports[export].names:
            flows = fleet.flows.of_exports(export, export + 1)
            for copy in np.unique(flows.copy).tolist():
                if name.title not in fleet.resources[copy].names:
                    nodes[flows.receiver[flows.copy == copy]] = True
    return nodes


def _error(fleet: Fleet, collisions: list[_Collision]) -> Finding:
    exports = sorted(set().union(*(each.exports for each in collisions)))
    stops = sorted(set().union(*(each.stops for each in collisions)))
    never = sorted(set().union(*(each.never_compiled for each in collisions)))
    family = fleet.families[fleet.family_of[exports[0]]]
    victims = [*fleet.names(stops), *never]
    evidence = [*_first_few(fleet, collisions)]
    if stops:
        evidence.append(f"these will not compile: {some(fleet.names(stops), 20)}")
    if never:
        evidence.append(f"by the manifests, these cannot compile a first time: {some(never, 20)}")
    first = collisions[0]
    culprit = min(first.exports, key=lambda e: (_names_its_host(fleet, e, first.name), e))
    at = fleet.families[fleet.family_of[culprit]].at
    fix = f"Make the name unique at {at}: put the certname in it, or export it from one node."
    if first.local:
        fix = (
            f"Remove the receiver's own {first.local.ref} at {short_path(first.local.at)}, or have "
            "its collector leave that title out."
        )
    elif first.name.type != family.type:
        fix = f"In the define {family.type.lower()}, put $title in the title of {first.name}."
    return Finding(
        severity="error",
        message=f"{family.heading} collide, and will stop {some(victims)} compiling",
        fix=fix,
        rows=Flows.of(export=exports),
        family=family,
        evidence=tuple(evidence),
        stops=tuple(stops),
    )


def _names_its_host(fleet: Fleet, export: int, name: Ref) -> bool:
    return host_name(fleet.nodes[fleet.exports[export].node].name) in name.title


def _first_few(fleet: Fleet, collisions: list[_Collision]) -> tuple[str, ...]:
    def described(collision: _Collision) -> str:
        exports = [fleet.exports[export] for export in collision.exports]
        how = "is exported by"
        if any(each.type != collision.name.type for each in exports):
            how = "is inside exports of"
        elif any(each.title != collision.name.title for each in exports):
            how = "is the title or alias of exports of"
        text = f"{collision.name} {how} {some(fleet.names(each.node for each in exports), 20)}"
        own = collision.local
        return f"{text}, and the receiver declares it at {short_path(own.at)}" if own else text

    more = [f"and {len(collisions) - 3:,} more names"] if len(collisions) > 3 else []
    return (*map(described, collisions[:3]), *more)
