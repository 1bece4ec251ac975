"""Exports that a receiver will refuse: its compile fails, or its agent applies nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from pdbaudit.checks.predict.amendments import Amendments
from pdbaudit.checks.predict.newcomers import Newcomer
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.manifests import Collector
from pdbaudit.puppet.concat import fragment_tags
from pdbaudit.puppet.resources import (
    FRAGMENT,
    Resource,
    comparable,
    may_be_define,
    may_wrap,
    strings,
)
from pdbaudit.puppet.validation import (
    has_invalid_tag,
    has_relative_path,
    is_absolute,
    makes_invalid_tag,
)
from pdbaudit.puppet.values import UNKNOWN


class Ground(Enum):
    UNKNOWN_PARAMETER = "unknown parameter"
    MISSING_PARAMETER = "missing parameter"
    INVALID_TAG = "invalid tag"  # that concat makes of a target
    INVALID_TAG_PARAMETER = "invalid tag parameter"
    RELATIVE_PATH = "relative path"

    @property
    def stops_compile(self) -> bool:
        """Otherwise the catalog compiles and is stored, and it is the agent that refuses it."""
        return self is not Ground.RELATIVE_PATH


class Objection(NamedTuple):
    ground: Ground
    about: str  # the parameters, or the resource


@dataclass(frozen=True, eq=False)
class Rejection:
    export: Export
    objection: Objection
    nodes: set[Node] = field(default_factory=set)
    newcomers: dict[Newcomer, Collector] = field(default_factory=dict)


class RejectionPredictor:
    def __init__(self, next_run: NextRun) -> None:
        self._next_run, self._fleet = next_run, next_run.fleet
        self._manifests = self._fleet.manifests
        self._amendments = Amendments(next_run)
        self._versions = cache(self._find_versions)
        self._objection = lru_cache(256)(self._find_objection)
        self._taking_by_tags = cache(self._find_taking_by_tags)

    def rejections(self, exports: Iterable[Export]) -> Iterator[Rejection]:
        for export in exports:
            if not (export.type == "File" or may_be_define(export.type)):
                continue
            found: dict[Objection, Rejection] = {}
            for objection, node in self._seen(export):
                found.setdefault(objection, Rejection(export, objection)).nodes.add(node)
            # Who takes an export costs far more to tell than whether anyone could object.
            versions = self._versions(export.type)
            if any(self._objection(export, each, frozenset()) for each in versions):
                self._add_predicted(export, found)
            yield from found.values()

    def _add_predicted(self, export: Export, found: dict[Objection, Rejection]) -> None:
        is_refused_already = set().union(*(each.nodes for each in found.values()))
        holders = set(self._fleet.copies.of_export(export).receivers)
        for node in self._takers(export):
            objection = self._objection(export, node.environment, self._amendments.on(node, export))
            if objection is None:
                continue
            is_shown = node in holders and node.compiled_after(export.node)
            if objection.ground.stops_compile or not (is_shown or node in is_refused_already):
                found.setdefault(objection, Rejection(export, objection)).nodes.add(node)
        for newcomer, collector in self._next_run.newcomers.taking(export).items():
            environment = newcomer.scope.environment
            amended = self._amendments.by([collector], environment, export)
            if objection := self._objection(export, environment, amended):
                rejection = found.setdefault(objection, Rejection(export, objection))
                rejection.newcomers[newcomer] = collector

    def _takers(self, export: Export) -> set[Node]:
        nodes = self._next_run.collecting(export)
        if makes_invalid_tag(export) and not self._fleet.has_manifests:
            # No node can hold a fragment of this target, so only its tags show who would take it.
            tags = self._next_run.receivers.likeness(export).tags
            for node in self._taking_by_tags(tags):
                if node is not export.node and not node.compiled_after(export.node):
                    nodes.add(node)
        return nodes

    def _find_taking_by_tags(self, tags: frozenset[str]) -> list[Node]:
        return self._fleet.copies.of_exports(self._fragments_by_tags.get(tags, [])).receivers

    @cached_property
    def _fragments_by_tags(self) -> dict[frozenset[str], list[Export]]:
        found = defaultdict(list)
        for export in self._fleet.exports.of_type(FRAGMENT):
            if tags := self._next_run.receivers.likeness(export).tags:
                found[tags].append(export)
        return found

    def _find_versions(self, type_: str) -> list[str | None]:
        """One environment for each version of the define that is in use."""
        by_body = {}
        for environment in self._environments:
            define = self._manifests.define(environment, type_)
            by_body[define and define.body] = environment
        return list(by_body.values())

    @cached_property
    def _environments(self) -> list[str | None]:
        return sorted({node.environment for node in self._fleet.nodes if node.active}, key=str)

    def _find_objection(
        self, export: Export, environment: str | None, amended: frozenset[str]
    ) -> Objection | None:
        """The first thing that a node in this environment would fail on."""
        if "*" in amended:
            return None
        given = (
            export.parameters | dict.fromkeys(amended, UNKNOWN) if amended else export.parameters
        )
        resources = [Resource(export.type, export.title, given)]
        if define := self._manifests.define(environment, export.type):
            if unknown := [name for name in define.unknown(given) if name not in amended]:
                return Objection(Ground.UNKNOWN_PARAMETER, ", ".join(unknown))
            if missing := define.missing(given):
                return Objection(Ground.MISSING_PARAMETER, ", ".join(missing))
            if may_wrap(export.type):
                resources += define.refusable_resources(export.title, given)
        for resource in resources:
            if makes_invalid_tag(resource) and fragment_tags(resource) not in self._accepted:
                return Objection(Ground.INVALID_TAG, str(resource.ref))
            if has_invalid_tag(resource):
                return Objection(Ground.INVALID_TAG_PARAMETER, str(resource.ref))
        for resource in resources:
            if has_relative_path(resource):
                return Objection(Ground.RELATIVE_PATH, str(resource.ref))
        return None

    @cached_property
    def _accepted(self) -> set[tuple[str, ...]]:
        """The tags that have compiled: versions of concat differ in what they replace."""
        fleet = self._fleet
        compiled: list[Resource] = [*fleet.declared.of_type(FRAGMENT)]
        compiled += fleet.copies.of_type(FRAGMENT).copy.distinct
        compiled += (export for export in fleet.exports.of_type(FRAGMENT) if export.expanded)
        return set(map(fragment_tags, compiled))

    def _seen(self, export: Export) -> Iterator[tuple[Objection, Node]]:
        """The Files with no absolute path that the stored catalogs have from this export."""
        for file, holders in self._relative_files(export):
            objection = Objection(Ground.RELATIVE_PATH, str(file.ref))
            if export.expanded and export.node in holders:
                yield objection, export.node
            flows = self._fleet.copies.of_export(export).where(receiver=holders.__contains__)
            for copy, node in flows.copy.paired_with(flows.receiver):
                # An exporter that has run since may have mended it.
                is_current = all(copy.parameters.get(k) == v for k, v in export.parameters.items())
                is_refused = export.type != "File" or has_relative_path(copy)
                if is_refused and (is_current or node.compiled_after(export.node)):
                    yield objection, node

    def _relative_files(self, export: Export) -> Iterator[tuple[Resource, set[Node]]]:
        if has_relative_path(export):
            yield export, set(self._fleet.copies.of_export(export).receivers)
        if not may_wrap(export.type):
            return
        inside = self._fleet.exports.expansion_of(export.ref)
        for ref in sorted(
            ref for ref in inside if ref.type == "File" and not is_absolute(ref.title)
        ):
            for file in self._fleet.declared.known_as(comparable(ref)):
                # PuppetDB stores a path that differs from the title as an alias.
                names = [*file.names, *strings(file.parameters.get("name"))]
                if file.ref == ref and not any(map(is_absolute, names)):
                    yield file, set(self._fleet.declared.nodes_with(file))
