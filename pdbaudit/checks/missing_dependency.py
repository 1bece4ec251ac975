"""An export needs a resource that its receiver lacks, and stops it compiling.

Severity: error.

## Evidence

The export's `require`, `before`, `notify` or `subscribe` names a resource. The
nodes that will take the export do not have that resource, and would not collect
it either. The manifests say which nodes those are. Without them, they are the
nodes that take other exports with the same tags.

The relationship need not be written in the export. `File <| |> ~> Service['x']`
on the exporter writes it into every exported file there. With `--manifests`
that collector is named as the cause.

## Before

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| |> ~> Service['app']

## After

    @@file { "/etc/checks/${host}": tag => 'check', ... }
    File <| tag == 'app_config' |> ~> Service['app']

## What it cannot see

Code that the receiver has gained since its last good catalog, and the inside
of a define that has never been collected.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.predict.next_run import Failure, NextRun, StoppedNodes, UncompiledNode
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES, Verdict
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests import Collector
from pdbaudit.puppet.resources import Ref, Resource, normalise_ref, relationship_targets, strings
from pdbaudit.puppet.values import as_stored


@dataclass(frozen=True, eq=False)
class UnmetDependency(Failure):
    """An export's relationship to a resource, and the receivers that lack that resource."""

    export: Export
    parameter: str  # such as "require"
    needed: Ref
    # In a simulation, the changed collector, if its override is what adds the relationship.
    override_at: Location | None = None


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
        # Prefer a collector whose code mentions the missing resource to one that computes a name.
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
    needed = dependency.needed
    for exported in (False, True):
        for run in fleet.collectors.self_collectors(dependency.export, exported=exported):
            at, code = run.collected_at.location, run.collector.text
            for link in run.collector.chain:
                if link.writes != dependency.parameter or not _may_name(link.neighbour, needed):
                    continue
                if link.side == "left":
                    yield at, f"{code} {link.arrow} {link.neighbour}"
                else:
                    yield at, f"{link.neighbour} {link.arrow} {code}"
            for override in run.collector.overrides:
                if override.name == dependency.parameter and _may_name(override.text, needed):
                    yield at, f"{code} {{ {override.text} }}"


def _may_name(code: str, needed: Ref) -> bool:
    """Return whether some code has the resource's title, or a variable, call or collector."""
    return needed.title.lower() in code.lower() or bool(re.search(r"[$(]|<\|", code))


def _consequences(error: Occurrence) -> Consequences:
    """Return what this error explains: a `<| |>` that it blames needs no second finding."""
    exports = set(error.rows.exports)
    return Consequences(set(error.stops), uncollected=exports, with_virtual_collector=exports)


class DependencyPredictor:
    """Finds unmet dependencies. Many exports need one resource, so its nodes are cached.

    `_change` is the change of code that `simulate` or `fix` is trying. In an audit it is empty.
    """

    def __init__(self, next_run: NextRun) -> None:
        self._next_run, self._fleet, self._change = next_run, next_run.fleet, next_run.change
        self.nodes_losing = lru_cache(256)(self._find_nodes_losing)
        self._nodes_having = lru_cache(256)(self._find_nodes_having)
        self._possible_receivers = cache(self._find_possible_receivers)
        self._receivers_lacking = lru_cache(256)(
            lambda type_, needed: self._possible_receivers(type_) - self._nodes_having(needed)
        )
        self._seen_overriding = cache(self._find_seen_overriding)

    def find_unmet(self, exports: Iterable[Export]) -> Iterator[UnmetDependency]:
        """Yield each relationship of these exports that will stop some node's compile."""
        for export in exports:
            yield from self._find_unmet_in_new_overrides(export)
            for parameter, needed in relationship_targets(export):
                nodes = set()
                for node in self._nodes_applying_without(export, needed):
                    if not self._is_overridden(node, export, parameter):
                        nodes.add(node)
                uncompiled = list(self._uncompiled_without(export, parameter, needed))
                if nodes or uncompiled:
                    yield UnmetDependency(
                        export, parameter, needed, nodes=nodes, uncompiled=uncompiled
                    )

    def _find_unmet_in_new_overrides(self, export: Export) -> Iterator[UnmetDependency]:
        """Yield the unmet relationships that a changed collector's override gives the export."""
        if not self._new_relationships:
            return
        for node in sorted(self._change.nodes_gaining(export)):
            for run, parameter, needed in self._new_relationships.get(node, ()):
                if _takes(run, export) is YES and node not in self._nodes_having(needed):
                    at = run.collected_at.location
                    yield UnmetDependency(export, parameter, needed, at, nodes={node})

    @cached_property
    def _new_relationships(self) -> dict[Node, list[tuple[CollectorRun, str, Ref]]]:
        """Return the relationships that are written in the changed collectors' overrides."""
        relationships = defaultdict(list)
        for node, runs in self._change.new_collectors.items():
            for run in runs:
                overrides = {key: as_stored(value) for key, value in run.resolved.overrides.items()}
                overridden = Resource(run.collector.type, "", overrides)
                for parameter, needed in relationship_targets(overridden):
                    if needed.code_name in run.collector.names_in_relationships:
                        relationships[node].append((run, parameter, needed))
        return relationships

    def _nodes_applying_without(self, export: Export, needed: Ref) -> set[Node]:
        """Return the nodes that will, for the first time, apply the export without `needed`."""
        suspects = self._change.nodes_gaining(export) | self.nodes_losing(needed)
        for node in self._receivers_lacking(export.type, needed):
            if not node.compiled_after(export.node):
                suspects.add(node)
        if suspects:
            suspects -= self._nodes_having(needed)
        # Predicting the receivers is the slow step, and most exports do not need it.
        if not suspects:
            return set()
        applying = self._next_run.nodes_collecting(export)
        # The exporter fails too, if it goes on applying its export and loses what that needs.
        keeping_export = self.nodes_losing(needed) - self._change.nodes_losing(export)
        if export.node in keeping_export and self._fleet.self_collection(export) is not NO:
            applying.add(export.node)
        return suspects & applying

    def _find_possible_receivers(self, type_: str) -> set[Node]:
        """Return every node that may collect anything of a type."""
        nodes = set(self._fleet.collectors.by_node(type_))
        nodes.update(self._fleet.copies.of_type(type_).receivers)
        nodes.update(self._fleet.copies.untraced.receivers)
        return nodes

    def _exports_supplying(self, needed: Ref) -> list[Export]:
        """Return the active exports that are the resource, or are a define that declares it."""
        exports = self._fleet.exports
        defines = [define for define in exports.defines_containing(needed) if define.active]
        return [*exports.known_as(normalise_ref(needed)), *defines]

    def _find_nodes_losing(self, needed: Ref) -> set[Node]:
        """Return the nodes from which the change takes an export that supplies the resource."""
        nodes = set()
        for export in self._exports_supplying(needed):
            nodes |= self._change.nodes_losing(export)
        return nodes

    def _find_nodes_having(self, needed: Ref) -> set[Node]:
        """Return the nodes whose next catalog will hold the resource, declared or collected."""
        fleet, nodes = self._fleet, set()
        for resource in fleet.declared.known_as(normalise_ref(needed)):
            declaring = set(fleet.declared.nodes_with(resource))
            for define in fleet.exports.defines_containing(resource.ref):
                declaring -= self._change.nodes_losing(define)
            nodes |= declaring
        for export in self._exports_supplying(needed):
            nodes |= self._next_run.nodes_expanding(export)
            nodes |= fleet.copies.undecided_receivers(export)
        # A catalog seldom shows whether a node applies its own export. If unknown, assume it does.
        for export in fleet.exports.known_as(normalise_ref(needed)):
            is_known = fleet.has_manifests or fleet.exports.expands(export.type)
            if is_known and fleet.self_collection(export) is NO:
                continue
            if export.node not in self._change.nodes_losing(export):
                nodes.add(export.node)
        return nodes

    def _is_overridden(self, node: Node, export: Export, parameter: str) -> bool:
        """Return whether the node's collector replaces this relationship of the export."""
        runs = self._fleet.collectors.by_node(export.type).get(node, [])
        new_runs = self._change.new_collectors.get(node, [])
        for run in runs + new_runs:
            if _replaces(run.collector, parameter) and _takes(run, export) is not NO:
                return True
        if any(run.collector.type == export.type for run in new_runs):
            return False  # its stored copies only show what its old collector did
        return node in self._seen_overriding(export.family, parameter)

    def _find_seen_overriding(self, family: Family, parameter: str) -> set[Node]:
        """Return the nodes whose up-to-date copy of an export of the family lacks its relationship.

        Their collector must override the parameter, even if no manifest shows that.
        """
        nodes = set()
        for export in self._fleet.exports.of_family(family):
            written = set(strings(export.parameters.get(parameter)))
            if not written:
                continue
            flows = self._fleet.copies.of_export(export)
            for copy, node in flows.copy.paired_with(flows.receiver):
                is_dropped = written.isdisjoint(strings(copy.parameters.get(parameter)))
                if is_dropped and node.compiled_after(export.node):
                    nodes.add(node)
        return nodes

    def _uncompiled_without(
        self, export: Export, parameter: str, needed: Ref
    ) -> Iterator[tuple[UncompiledNode, Collector]]:
        """Yield the uncompiled nodes that would be first to collect it, and lack `needed`."""
        if self._fleet.copies.is_received(export):
            return
        collecting = self._next_run.uncompiled.collecting
        for node, collector in collecting(export).items():
            collects_it = any(node in collecting(e) for e in self._exports_supplying(needed))
            may_have_it = collects_it or node.outline.may_declare(*needed)
            if not (may_have_it or _replaces(collector, parameter)):
                yield node, collector


def _takes(run: CollectorRun, export: Export) -> Verdict:
    """Return whether a collector takes the export on its node, which may be the exporter."""
    if run.collector.type != export.type:
        return NO
    return match(run.queries, export, own=run.node is export.node)


def _replaces(collector: Collector, parameter: str) -> bool:
    """Return whether a collector's override sets the parameter with `=>`, and not with `+>`."""
    return any(each.name == parameter and not each.appends for each in collector.overrides)


CHECK = Check(find, compares_answers=True, explains=_consequences)
