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
- It is, or declares, a core type with a value that the type refuses, to the
  same effect: an `sshkey` of type `ecdsa`, a `host` whose `ip` is a name, a
  `cron` at minute 60, a `file` whose `mode` is a number. A value that Puppet 7
  or 8 accepts is never reported.

A parameter that the collector overrides, or that a resource default may
supply, is not held against the export.

## Before

    define share::mount (String $mountpoint = $title) { file { $mountpoint: } }
    @@share::mount { "homes from ${host}": }

## After

    @@share::mount { "homes from ${host}": mountpoint => '/mnt/homes' }

If the code is right and the export is old, run the agent on its exporter, or
`puppet node deactivate` an exporter that is retired. If two environments have
different versions of the define, you can also keep the collector to its own.
A required parameter is missing too if it is undef or `Sensitive`, since
PuppetDB drops those.

## How to accept it

    [[allow]]
    check = "rejected-export"
    type = "Backup::Client"
    reason = "the director runs a newer module than --manifests has"

## What it cannot see

A define's data types and its calls of `fail`, the types that modules write in
Ruby, and two values of a core type that exclude each other. Inside a define,
only what it declares under no condition is known, and only with `--manifests`.
A relative path is also seen once a node has collected it.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Results, consequences_of_failure
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import StoppedNodes
from pdbaudit.checks.predict.rejections import Rejection, RejectionReason, find_rejections
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.puppet.resources import may_wrap

# Each of these completes "Exports of a class ...".
_MESSAGES = {
    RejectionReason.UNKNOWN_PARAMETER: "have a parameter that the define lacks",
    RejectionReason.MISSING_PARAMETER: "lack a parameter that the define requires",
    RejectionReason.INVALID_TAG: "have a concat target that makes an invalid tag",
    RejectionReason.INVALID_TAG_PARAMETER: "give a resource an invalid tag",
    RejectionReason.RELATIVE_PATH: "make a File whose path is not absolute",
    RejectionReason.REFUSED_VALUE: "have a value that Puppet refuses",
}


def find(inputs: CheckInputs) -> Results:
    fleet, next_run = inputs.fleet, inputs.next_run
    by_cause = grouped(
        find_rejections(next_run, fleet.exports.active),
        lambda rejection: (rejection.export.family, rejection.defect.reason),
    )
    for rejections in by_cause.values():
        yield _describe_error(fleet, rejections)
    if not fleet.has_manifests and any(may_wrap(type_) for type_ in fleet.exports.types):
        reason = "without --manifests, the parameters that defines take are unknown"
        yield NotChecked("no-manifests", reason, routine=True)


def _describe_error(fleet: Fleet, rejections: list[Rejection]) -> Occurrence:
    """Return the error for the exports of one family that are refused for one reason."""
    family, reason = rejections[0].export.family, rejections[0].defect.reason
    stopped = StoppedNodes(fleet, rejections)
    evidence = [_describe_defect(rejection) for rejection in rejections[:3]]
    if reason.stops_compile:
        outcome = f"will stop {some(stopped.names)} compiling"
        evidence.append(f"these will not compile: {some(stopped.names, 20)}")
    else:
        outcome = f"will stop the agent on {some(stopped.names)}"
        evidence.append(f"these compile, but refuse their catalog: {some(stopped.names, 20)}")
    exports = sorted({rejection.export for rejection in rejections})
    rows = Flows.of_exports(exports)
    if reason is RejectionReason.REFUSED_VALUE:
        held = fleet.copies.of_exports(exports).where(receiver=lambda node: node in stopped.nodes)
        rows = Flows.joined([held, Flows.of_exports(set(exports).difference(held.exports))])
    return Occurrence(
        severity="error",
        message=f"{family.heading} {_MESSAGES[reason]}, and {outcome}",
        fix=_advise(fleet, rejections),
        rows=rows,
        family=family,
        subject=reason.value,
        evidence=tuple(evidence),
        related=stopped.collector_locations,
        stops=frozenset(stopped.nodes),
        fails_in_agent=not reason.stops_compile,
    )


def _describe_defect(rejection: Rejection) -> str:
    export, (reason, detail, value) = rejection.export, rejection.defect
    environments = {node.environment for node in rejection.nodes}
    environments.update(node.scope.environment for node, _ in rejection.uncompiled)
    define = export.type.lower()
    if known_environments := sorted(name for name in environments if name):
        define += f" in {some(known_environments)}"
    if reason is RejectionReason.UNKNOWN_PARAMETER:
        return f"{export} sets {detail}, which {define} does not have"
    if reason is RejectionReason.MISSING_PARAMETER:
        return f"{export} has no {detail}, which {define} requires"

    subject = str(export) if detail == str(export.ref) else f"{export} declares {detail}, which"
    if value:
        given = (
            f"{value.parameter} => {value.shown}"
            if value.shown
            else f"a value in {value.parameter}"
        )
        return f"{subject} has {given}, and its type refuses that"
    if reason is RejectionReason.INVALID_TAG:
        return f"{subject} has a target that concat cannot turn into a valid tag"
    if reason is RejectionReason.INVALID_TAG_PARAMETER:
        return f"{subject} is given a tag that Puppet refuses"
    return f"{subject} has no absolute path"


def _advise(fleet: Fleet, rejections: list[Rejection]) -> str:
    """Return the fix for the first of these rejections, which share their family and reason."""
    export, (reason, detail, value) = rejections[0].export, rejections[0].defect
    at = export.family.location
    if value:
        owner = "" if detail == str(export.ref) else f" of {detail}"
        return f"At {at}, see that the {value.parameter}{owner} is {value.must_be}."
    if reason is RejectionReason.INVALID_TAG:
        return (
            f"At {at}, use a target of letters, digits and / _ . - that starts with neither . "
            "nor -. Give the concat that title, and keep the file's name in its path."
        )
    if reason is RejectionReason.INVALID_TAG_PARAMETER:
        return (
            f"At {at}, keep the title or parameter from which {detail} takes its tag to letters, "
            "digits and _ : . -"
        )

    # This is the exporter's version of the define. The receiver's may differ.
    define = fleet.manifests.define(export.node.environment, export.type)
    if reason is RejectionReason.RELATIVE_PATH:
        if export.type == "File":
            return f"Give the export at {at} an absolute path."
        names = define.defaulting_to_title(export.title, export.parameters) if define else []
        if names and export.title in detail:
            choices = " or ".join(names)
            return f"At {at}, set {choices} to an absolute path. The title is its default."
        return (
            f"At {at}, give an absolute path in the parameter from which {detail} takes its path."
        )

    is_unknown = reason is RejectionReason.UNKNOWN_PARAMETER
    if define:
        find_wrong_parameters = (
            define.unknown_parameters if is_unknown else define.missing_parameters
        )
        if not find_wrong_parameters(export.parameters):
            return (
                f"The export suits {export.type.lower()} in {export.node.environment}. Deploy one "
                "version of the define in both environments."
            )
    exporters = some(certnames(rejection.export.node for rejection in rejections))
    change = "no longer sets" if is_unknown else "sets"
    return f"See that the export at {at} {change} {detail}. Then run the agent on {exporters}."


CHECK = Check(find, compares_answers=True, explains=consequences_of_failure, fixed_by_retiring=True)
