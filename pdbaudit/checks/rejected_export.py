"""The receiver will refuse an export, and with it the whole catalog.

Severity: error.

## Evidence

Puppet checks an exported resource only where it is collected. A failed compile
stores nothing, so this is predicted for the nodes that take the export:

- It has a parameter that the define lacks, or lacks one that the define
  requires, in the receiver's environment. This needs `--manifests`. An export
  stays as it was stored until its node runs again, whatever the code says now.
- It, or a resource in its define, has an invalid tag. concat makes a tag of a
  fragment's target, so that counts too.
- It is, or declares, a `File` with no absolute path, or a core type with a
  value that Puppet 7 and 8 refuse, such as a `cron` at minute 60. That
  compiles, but the agent refuses the catalog and applies nothing.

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

## What it cannot see

A define's data types and its calls of `fail`, the types that modules write in
Ruby, and two values of a core type that exclude each other. Inside a define,
only what it declares under no condition is known, and only with `--manifests`.
A relative path is also seen once a node has collected it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results, consequences_of_failure
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import Failure, NextRun, StoppedNodes
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.puppet.concat import fragment_tags, makes_invalid_tag
from pdbaudit.puppet.core_types import RefusedValue, checked_parameters, find_refused_value
from pdbaudit.puppet.resources import (
    FRAGMENT,
    Resource,
    has_invalid_tag,
    has_relative_path,
    is_absolute,
    may_be_define,
    may_wrap,
    normalise_ref,
    strings,
)
from pdbaudit.puppet.values import UNKNOWN


class RejectionReason(Enum):
    UNKNOWN_PARAMETER = "unknown parameter"
    MISSING_PARAMETER = "missing parameter"
    INVALID_TAG = "invalid tag"  # which concat makes of a fragment's target
    INVALID_TAG_PARAMETER = "invalid tag parameter"
    RELATIVE_PATH = "relative path"
    REFUSED_VALUE = "refused value"  # by a core type

    @property
    def stops_compile(self) -> bool:
        """Return False if the catalog compiles and is stored, and only the agent refuses it."""
        return self not in (RejectionReason.RELATIVE_PATH, RejectionReason.REFUSED_VALUE)


# Each of these completes "Exports of a class ...".
_MESSAGES = {
    RejectionReason.UNKNOWN_PARAMETER: "have a parameter that the define lacks",
    RejectionReason.MISSING_PARAMETER: "lack a parameter that the define requires",
    RejectionReason.INVALID_TAG: "have a concat target that makes an invalid tag",
    RejectionReason.INVALID_TAG_PARAMETER: "give a resource an invalid tag",
    RejectionReason.RELATIVE_PATH: "make a File whose path is not absolute",
    RejectionReason.REFUSED_VALUE: "have a value that Puppet refuses",
}


class Defect(NamedTuple):
    """What is wrong with an export."""

    reason: RejectionReason
    detail: str  # the names of the parameters at fault, or else the resource at fault
    value: RefusedValue | None = None


@dataclass(frozen=True, eq=False)
class Rejection(Failure):
    """One defect of an export, and the receivers that will refuse the export for it."""

    export: Export
    defect: Defect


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
        given = f"a value in {value.parameter}"
        if value.shown:
            given = f"{value.parameter} => {value.shown}"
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
        find_wrong = define.unknown_parameters if is_unknown else define.missing_parameters
        if not find_wrong(export.parameters):
            return (
                f"The export suits {export.type.lower()} in {export.node.environment}. Deploy one "
                "version of the define in both environments."
            )
    exporters = some(certnames(rejection.export.node for rejection in rejections))
    change = f"no longer sets {detail}" if is_unknown else f"sets {detail}, not undef or Sensitive"
    return f"See that the export at {at} {change}. Then run the agent on {exporters}."


def find_rejections(next_run: NextRun, exports: Iterable[Export]) -> Iterator[Rejection]:
    """Yield a rejection for each defect of these exports that some receiver will fail on."""
    predictor = _RejectionPredictor(next_run)
    for export in exports:
        if may_be_define(export.type) or checked_parameters(export.type):
            yield from predictor.predict(export)


class _RejectionPredictor:
    """Tries each export on its receivers, with the version of the define that each has."""

    def __init__(self, next_run: NextRun) -> None:
        self._next_run, self._fleet = next_run, next_run.fleet
        self._environments = {node.environment for node in self._fleet.nodes if node.active}
        self._defect = lru_cache(256)(self._find_defect)
        self._fragment_receivers = cache(self._find_fragment_receivers)

    def predict(self, export: Export) -> list[Rejection]:
        """Return the export's rejections: those that catalogs show, and those still to come."""
        rejections: dict[Defect, Rejection] = {}

        def rejection_for(defect: Defect) -> Rejection:
            return rejections.setdefault(defect, Rejection(export, defect))

        already_refusing = set()
        for file, node in self._find_stored_relative_files(export):
            rejection_for(Defect(RejectionReason.RELATIVE_PATH, str(file.ref))).nodes.add(node)
            already_refusing.add(node)

        # Predicting the receivers is the slow step, so first see whether any could refuse it.
        if not any(self._defect(export, name, frozenset()) for name in self._environments):
            return list(rejections.values())

        flows = self._fleet.copies.of_export(export)
        copy_on = dict(flows.receiver.paired_with(flows.copy))
        for node in self._receivers(export):
            overridden = self._next_run.overridden_on(node, export)
            defect = self._defect(export, node.environment, overridden)
            if defect is None:
                continue
            # A catalog that only the agent refuses is stored, so a fresh one needs no prediction.
            is_up_to_date = node in copy_on and node.compiled_after(export.node)
            is_answered = is_up_to_date or node in already_refusing
            if defect.reason is RejectionReason.RELATIVE_PATH and is_answered:
                continue
            is_in_the_copy = defect.value and is_up_to_date and defect.detail == str(export.ref)
            if is_in_the_copy and find_refused_value(copy_on[node]) is None:
                continue  # The receiver replaces the value.
            rejection_for(defect).nodes.add(node)

        # The exporter has compiled its own export, but its agent may still refuse a value.
        if export.expanded or self._fleet.self_collection(export) is YES:
            overridden = self._next_run.overridden_on(export.node, export)
            defect = self._defect(export, export.node.environment, overridden)
            if defect and defect.value:
                rejection_for(defect).nodes.add(export.node)

        for uncompiled, collector in self._next_run.uncompiled.collecting(export).items():
            environment = uncompiled.scope.environment
            overridden = self._next_run.overridden_by([collector], environment, export)
            if defect := self._defect(export, environment, overridden):
                rejection_for(defect).uncompiled.append((uncompiled, collector))
        return list(rejections.values())

    def _find_defect(
        self, export: Export, environment: str | None, overridden: frozenset[str]
    ) -> Defect | None:
        """Return the first defect that a receiver in this environment would fail on, if any.

        `overridden` names the parameters that the receiver sets for itself.
        """
        if "*" in overridden:
            return None
        parameters = export.parameters | dict.fromkeys(overridden, UNKNOWN)
        resources = [Resource(export.type, export.title, parameters)]
        if define := self._fleet.manifests.define(environment, export.type):
            # A parameter that only the receiver sets is no fault of the export.
            unknown = define.unknown_parameters(parameters)
            if unknown := [name for name in unknown if name not in overridden]:
                return Defect(RejectionReason.UNKNOWN_PARAMETER, ", ".join(unknown))
            if missing := define.missing_parameters(parameters):
                return Defect(RejectionReason.MISSING_PARAMETER, ", ".join(missing))
            if may_wrap(export.type):
                resources += define.refusable_resources(export.title, parameters)
        for resource in resources:
            if makes_invalid_tag(resource) and fragment_tags(resource) not in self._compiled_tags:
                return Defect(RejectionReason.INVALID_TAG, str(resource.ref))
            if has_invalid_tag(resource):
                return Defect(RejectionReason.INVALID_TAG_PARAMETER, str(resource.ref))
        for resource in resources:
            if has_relative_path(resource):
                return Defect(RejectionReason.RELATIVE_PATH, str(resource.ref))
            if value := find_refused_value(resource):
                return Defect(RejectionReason.REFUSED_VALUE, str(resource.ref), value)
        return None

    @cached_property
    def _compiled_tags(self) -> set[tuple[str, ...]]:
        """Return the fragment tags that have compiled: versions of concat accept different ones."""
        fleet = self._fleet
        compiled: list[Resource] = [*fleet.declared.of_type(FRAGMENT)]
        compiled += fleet.copies.of_type(FRAGMENT).copy.distinct
        compiled += [export for export in fleet.exports.of_type(FRAGMENT) if export.expanded]
        return {fragment_tags(fragment) for fragment in compiled}

    def _receivers(self, export: Export) -> set[Node]:
        """Return the nodes that will try to collect the export."""
        nodes = self._next_run.nodes_collecting(export)
        if makes_invalid_tag(export) and not self._fleet.has_manifests:
            # No node can hold a fragment of this target, so only its tags show who collects it.
            for node in self._fragment_receivers(self._tags(export)):
                if node is not export.node and not node.compiled_after(export.node):
                    nodes.add(node)
        return nodes

    def _tags(self, export: Export) -> frozenset[str]:
        return self._next_run.receivers.selection_key(export).tags

    def _find_fragment_receivers(self, tags: frozenset[str]) -> list[Node]:
        """Return the nodes that hold a fragment with just these tags, whatever its target."""
        fragments = self._fleet.exports.of_type(FRAGMENT) if tags else ()
        tagged = [fragment for fragment in fragments if self._tags(fragment) == tags]
        return self._fleet.copies.of_exports(tagged).receivers

    def _find_stored_relative_files(self, export: Export) -> Iterator[tuple[Resource, Node]]:
        """Yield each File with no absolute path that a node's catalog has from the export."""
        for file, nodes in self._find_relative_files(export):
            if export.expanded and export.node in nodes:
                yield file, export.node
            flows = self._fleet.copies.of_export(export)
            for copy, node in flows.copy.paired_with(flows.receiver):
                if node not in nodes or (export.type == "File" and not has_relative_path(copy)):
                    continue
                # If the export has changed since the copy was made, it may have been mended.
                is_unchanged = export.parameters.items() <= copy.parameters.items()
                if is_unchanged or node.compiled_after(export.node):
                    yield file, node

    def _find_relative_files(self, export: Export) -> Iterator[tuple[Resource, set[Node]]]:
        """Yield the Files with no absolute path that the export is or declares, and their nodes."""
        fleet = self._fleet
        if has_relative_path(export):
            yield export, set(fleet.copies.of_export(export).receivers)
        if not may_wrap(export.type):
            return
        for ref in sorted(fleet.exports.expansion_of(export.ref)):
            if ref.type != "File" or is_absolute(ref.title):
                continue
            for file in fleet.declared.known_as(normalise_ref(ref)):
                # PuppetDB stores a path that differs from the title as an alias.
                paths = [*file.names, *strings(file.parameters.get("name"))]
                if file.ref == ref and not any(is_absolute(path) for path in paths):
                    yield file, set(fleet.declared.nodes_with(file))


CHECK = Check(
    find,
    compares_answers=True,
    explains=consequences_of_failure,
    fixed_by_retiring=True,
    cured_by_a_value=True,
)
