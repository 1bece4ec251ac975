"""An export needs a resource that its receiver lacks, and stops it compiling.

Severity: error.

## Evidence

The export's `require`, `before`, `notify` or `subscribe` names a resource. The
nodes that take its same-tag siblings, or by the manifests would take it, do
not have that resource and would not collect it along with the export.

The relationship need not be written in the export. `File <| |> ~> Service['x']`
on the exporter writes it into every exported file there. With `--manifests`
that collector is named as the cause.

## Before

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| |> ~> Service['app']

## After

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| tag == 'app_config' |> ~> Service['app']

## How to accept it

    [[allow]]
    check = "missing-dependency"
    tag = "check"
    reason = "the collector overrides notify"

## What it cannot see

Code that the receiver has gained since its last good catalog, and the inside
of a define that has never been collected.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.victims import Victims
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.dependencies import DependencyPredictor, UnmetDependency
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    unmet = DependencyPredictor(next_run).unmet(fleet.exports.active)
    for family, found in grouped(unmet, lambda each: each.export.family).items():
        yield _fault(fleet, family, found)


def _fault(fleet: Fleet, family: Family, found: list[UnmetDependency]) -> Occurrence:
    victims, first = Victims(), found[0]
    for unmet in found:
        victims.nodes.update(unmet.stops)
        for newcomer, collector in unmet.newcomers.items():
            victims.add_newcomer(newcomer, [collector])
    evidence = [
        f"{first.export} has {first.parameter} => {first.needed}",
        f"these lack it, and will not compile: {some(victims.names, 20)}",
    ]
    fix = (
        f"Remove {first.parameter} from the export at {family.location}, or declare {first.needed} "
        "on the receivers."
    )
    related, stopped = victims.collectors(fleet), some(victims.names)
    edited: Location | None = family.location
    if first.override_at:
        edited = first.override_at
        evidence[0] = f"the collector gives {first.export} {first.parameter} => {first.needed}"
        fix = f"Remove the override at {first.override_at}, or declare {first.needed} there."
    elif culprits := list(_chained_collectors(fleet, first)):
        at, text = max(culprits, key=lambda culprit: first.needed.title in culprit[1])
        evidence.append(f"{text} at {at} wrote that into the export")
        fix = f"Narrow the collector at {at}, by a tag or title, so that it misses the exports."
        related += (at,) if at else ()
        edited = at
    elif first.parameter in ("before", "notify") and not fleet.has_manifests:
        fix += " If it is not written there, --manifests finds the chained collector that adds it."
    return Occurrence(
        severity="error",
        message=f"{family.heading} need what is missing, and will stop {stopped} compiling",
        fix=fix,
        edits=(edited,),
        rows=Flows.of_exports({unmet.export for unmet in found}),
        family=family,
        evidence=tuple(evidence),
        related=related,
        stops=frozenset(victims.nodes),
    )


def _chained_collectors(
    fleet: Fleet, unmet: UnmetDependency
) -> Iterator[tuple[Location | None, str]]:
    """The place and text of each of the exporter's own collectors that sets the relationship."""
    for exported in (False, True):
        for run in fleet.collectors.self_collectors(unmet.export, exported=exported):
            text = run.collector.text
            for link in run.collector.chain:
                if link.writes == unmet.parameter:
                    ends = (text, link.neighbour) if link.side == "left" else (link.neighbour, text)
                    yield run.collected_at.location, f" {link.arrow} ".join(ends)
            for override in run.collector.overrides:
                if override.name == unmet.parameter:
                    yield run.collected_at.location, f"{text} {{ {override.text} }}"


def _explains(fault: Occurrence) -> Consequences:
    exports = set(fault.rows.exports)
    return Consequences(set(fault.stops), uncollected=exports, with_stray_relationship=exports)


CHECK = Check(find, compares_answers=True, explains=_explains)
