"""The receiver will refuse an export, and with it the whole catalog.

Severity: error.

## Evidence

Puppet checks an exported resource only where it is collected. A failed compile
stores nothing, so this is predicted for the nodes that take the export:

- It has a parameter that the define lacks, or lacks one that the define
  requires, in the receiver's environment. This needs `--manifests`. An export
  stays as it was stored until its node runs again, whatever the code says now.
- It is, or declares, a `concat::fragment` whose target makes an invalid tag.
- Its define makes a `tag` of its title or a parameter, and that holds a space,
  a slash or another mark that no tag may have.
- It is, or declares, a `File` with no absolute path. That compiles, but the
  agent refuses the catalog and applies nothing.

A parameter that the collector overrides, or that a resource default may
supply, is not held against the export.

## Before

    define share::mount (String $mountpoint = $title) { file { $mountpoint: } }
    @@share::mount { "homes from ${host}": }

## After

    @@share::mount { "homes from ${host}": mountpoint => '/mnt/homes' }

If the code is right and the export is old, run the agent on its exporter, or
`puppet node deactivate` an exporter that is retired.

## How to accept it

    [[allow]]
    check = "rejected-export"
    type = "Backup::Client"
    reason = "the director runs a newer module than --manifests has"

## What it cannot see

A value of the wrong data type, the parameters of a type that is written in
Ruby, and a define's own calls of `fail`. Until a node has collected a define,
only what it declares under no condition is known.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.victims import Victims
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.predict.rejections import Ground, Rejection, RejectionPredictor
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import may_wrap

_MOST_DESCRIBED = 3
_WHAT_THEY_DO = {
    Ground.UNKNOWN_PARAMETER: "have a parameter that the define lacks",
    Ground.MISSING_PARAMETER: "lack a parameter that the define requires",
    Ground.INVALID_TAG: "have a concat target that makes an invalid tag",
    Ground.INVALID_TAG_PARAMETER: "give a resource an invalid tag",
    Ground.RELATIVE_PATH: "make a File whose path is not absolute",
}


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    rejections = RejectionPredictor(next_run).rejections(fleet.exports.active)
    by_cause = grouped(rejections, lambda each: (each.export.family, each.objection.ground))
    for (family, ground), found in by_cause.items():
        yield _fault(fleet, family, ground, found)
    if not fleet.has_manifests and any(map(may_wrap, fleet.exports.types)):
        reason = "without --manifests, the parameters that defines take are unknown"
        yield NotChecked("no-manifests", reason, routine=True)


def _fault(fleet: Fleet, family: Family, ground: Ground, found: list[Rejection]) -> Occurrence:
    victims = Victims()
    for rejection in found:
        victims.nodes.update(rejection.nodes)
        for newcomer, collector in rejection.newcomers.items():
            victims.add_newcomer(newcomer, [collector])
    evidence = [_described(rejection) for rejection in found[:_MOST_DESCRIBED]]
    if ground.stops_compile:
        outcome = f"will stop {some(victims.names)} compiling"
        evidence.append(f"these will not compile: {some(victims.names, 20)}")
    else:
        outcome = f"will stop the agent on {some(victims.names)}"
        evidence.append(f"these compile, but refuse their catalog: {some(victims.names, 20)}")
    return Occurrence(
        severity="error",
        message=f"{family.heading} {_WHAT_THEY_DO[ground]}, and {outcome}",
        fix=_fix(fleet, family, ground, found),
        rows=Flows.of_exports({rejection.export for rejection in found}),
        family=family,
        subject=ground.value,
        evidence=tuple(evidence),
        related=victims.collectors(fleet),
        stops=frozenset(victims.nodes),
        fails_in_agent=not ground.stops_compile,
    )


def _described(rejection: Rejection) -> str:
    export, (ground, about) = rejection.export, rejection.objection
    define = export.type.lower()
    if environments := _environments(rejection):
        define += f" in {some(sorted(environments))}"
    if ground is Ground.UNKNOWN_PARAMETER:
        return f"{export} sets {about}, which {define} does not have"
    if ground is Ground.MISSING_PARAMETER:
        return f"{export} has no {about}, which {define} requires"
    subject = str(export) if about == str(export.ref) else f"{export} declares {about}, which"
    if ground is Ground.INVALID_TAG:
        return f"{subject} has a target that concat cannot turn into a valid tag"
    if ground is Ground.INVALID_TAG_PARAMETER:
        return f"{subject} is given a tag that Puppet refuses"
    return f"{subject} has no absolute path"


def _environments(rejection: Rejection) -> set[str]:
    """Those of the nodes that refuse it."""
    names = [node.environment for node in rejection.nodes]
    names += [newcomer.scope.environment for newcomer in rejection.newcomers]
    return set(filter(None, names))


def _fix(fleet: Fleet, family: Family, ground: Ground, found: list[Rejection]) -> str:
    export, about, at = found[0].export, found[0].objection.about, family.location
    own = fleet.manifests.define(export.node.environment, export.type)
    if ground is Ground.INVALID_TAG:
        return (
            f"At {at}, use a target of letters, digits and / _ . - that starts with neither . "
            "nor -. Give the concat that title, and keep the file's name in its path."
        )
    if ground is Ground.INVALID_TAG_PARAMETER:
        return (
            f"At {at}, keep the title or parameter from which {about} takes its tag to letters, "
            "digits and _ : . -"
        )
    if ground is Ground.RELATIVE_PATH:
        if export.type == "File":
            return f"Give the export at {at} an absolute path."
        names = own.defaulting_to_title(export.title, export.parameters) if own else []
        if names and export.title in about:
            return (
                f"At {at}, set {' or '.join(names)} to an absolute path. The title is its default."
            )
        return f"At {at}, give an absolute path in the parameter from which {about} takes its path."

    is_unknown = ground is Ground.UNKNOWN_PARAMETER
    if own and not (own.unknown if is_unknown else own.missing)(export.parameters):
        return (
            f"The export suits {export.type.lower()} in {export.node.environment}. Deploy one "
            "version of the define in both environments, or keep the collector to its own."
        )
    exporters = some(certnames(rejection.export.node for rejection in found))
    rerun = f"run the agent on {exporters}, or deactivate a node that is retired"
    if is_unknown:
        return f"See that the export at {at} no longer sets {about}. Then {rerun}."
    return (
        f"See that the export at {at} sets {about}, and not to undef or a Sensitive value, which "
        f"PuppetDB drops. Then {rerun}."
    )


def _explains(fault: Occurrence) -> Consequences:
    return Consequences(stopped=set(fault.stops_compiling), uncollected=set(fault.rows.exports))


CHECK = Check(find, compares_answers=True, explains=_explains, fixed_by_retiring=True)
