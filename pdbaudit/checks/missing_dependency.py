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

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.dependencies import DependencyPredictor, UnmetDependency
from pdbaudit.checks.predict.next_run import StoppedNodes
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location


def find(inputs: CheckInputs) -> Results:
    unmet = DependencyPredictor(inputs.next_run).find_unmet(inputs.fleet.exports.active)
    for family, of_family in grouped(unmet, lambda dependency: dependency.export.family).items():
        yield _describe_error(inputs.fleet, family, of_family)


def _describe_error(fleet: Fleet, family: Family, unmet: list[UnmetDependency]) -> Occurrence:
    """Return the error for one family's unmet dependencies. The first of them decides the fix."""
    stopped = StoppedNodes(fleet, unmet)
    first = unmet[0]
    evidence = [
        f"{first.export} has {first.parameter} => {first.needed}",
        f"these lack it, and will not compile: {some(stopped.names, 20)}",
    ]
    related = stopped.collector_locations
    edited: Location | None
    if first.override_at:
        edited = first.override_at
        evidence[0] = f"the collector gives {first.export} {first.parameter} => {first.needed}"
        fix = f"Remove the override at {edited}, or declare {first.needed} there."
    elif collectors := list(_find_collectors_that_add(fleet, first)):
        # Prefer a collector whose code mentions the missing resource.
        edited, code = max(collectors, key=lambda collector: first.needed.title in collector[1])
        evidence.append(f"{code} at {edited} wrote that into the export")
        fix = f"Narrow the collector at {edited}, by a tag or title, so that it misses the exports."
        if edited:
            related += (edited,)
    else:
        edited = family.location
        fix = (
            f"Remove {first.parameter} from the export at {edited}, or declare {first.needed} "
            "on the receivers."
        )
        if first.parameter in ("before", "notify") and not fleet.has_manifests:
            fix += (
                " If it is not written there, --manifests finds the chained collector that adds it."
            )
    names = some(stopped.names)
    return Occurrence(
        severity="error",
        message=f"{family.heading} need what is missing, and will stop {names} compiling",
        fix=fix,
        edits=(edited,),
        rows=Flows.of_exports({dependency.export for dependency in unmet}),
        family=family,
        evidence=tuple(evidence),
        related=related,
        stops=frozenset(stopped.nodes),
    )


def _find_collectors_that_add(
    fleet: Fleet, dependency: UnmetDependency
) -> Iterator[tuple[Location | None, str]]:
    """Yield the line and the code of each collector on the exporter that sets the relationship.

    A collector sets it with a chaining arrow, or in its override block.
    """
    for exported in (False, True):
        for run in fleet.collectors.self_collectors(dependency.export, exported=exported):
            at, code = run.collected_at.location, run.collector.text
            for link in run.collector.chain:
                if link.writes != dependency.parameter:
                    continue
                if link.side == "left":
                    yield at, f"{code} {link.arrow} {link.neighbour}"
                else:
                    yield at, f"{link.neighbour} {link.arrow} {code}"
            for override in run.collector.overrides:
                if override.name == dependency.parameter:
                    yield at, f"{code} {{ {override.text} }}"


def _consequences(error: Occurrence) -> Consequences:
    exports = set(error.rows.exports)
    return Consequences(set(error.stops), uncollected=exports, with_unmet_dependency=exports)


CHECK = Check(find, compares_answers=True, explains=_consequences)
