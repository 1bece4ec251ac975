"""Predicts which exports a receiver will refuse, so that it fails to compile or applies nothing.

Puppet checks an exported resource only on the node that collects it, against that node's version
of the define. `RejectionReason` lists what is predicted here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from pdbaudit.checks.predict.next_run import Failure, NextRun
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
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


def find_rejections(next_run: NextRun, exports: Iterable[Export]) -> Iterator[Rejection]:
    """Yield a rejection for each defect of these exports that some receiver will fail on."""
    predictor = _RejectionPredictor(next_run)
    for export in exports:
        if may_be_define(export.type) or checked_parameters(export.type):
            yield from predictor.predict(export)


def _is_overridden(export: Export, copy: Resource, defect: Defect) -> bool:
    """Return whether a receiver's copy shows that it replaces the value that a type refuses."""
    return defect.detail == str(export.ref) and find_refused_value(copy) is None


class _RejectionPredictor:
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
            # What only the agent refuses is stored, so an up-to-date catalog has the answer.
            is_up_to_date = node in copy_on and node.compiled_after(export.node)
            if defect.reason is RejectionReason.RELATIVE_PATH:
                if is_up_to_date or node in already_refusing:
                    continue
            elif defect.value and is_up_to_date and _is_overridden(export, copy_on[node], defect):
                continue
            rejection_for(defect).nodes.add(node)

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
            if unknown := [
                name for name in define.unknown_parameters(parameters) if name not in overridden
            ]:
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
