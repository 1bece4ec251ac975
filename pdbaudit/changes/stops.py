"""Predicts which nodes would fail to compile after a simulated change, and why.

A node stops if it would collect a duplicate or an invalid resource, or if a relationship or its own
code names a resource that it would lack. Only failures that the change causes are listed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from pdbaudit.changes.difference import MAY_LOSE, Stop
from pdbaudit.changes.prediction import CollectorEdit, PredictedFlows
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.checks.duplicate_export import find_collisions, has_name
from pdbaudit.checks.missing_dependency import DependencyPredictor
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.rejected_export import find_rejections
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.selection import Relationship, Source
from pdbaudit.manifests.syntax import ARROW_FROM, ARROW_TO, OVERRIDE, REALIZE
from pdbaudit.puppet.matching import compile_error
from pdbaudit.puppet.resources import Ref, Resource, normalise_ref, relationship_targets
from pdbaudit.puppet.values import as_stored

# Puppet stores `A -> B` as `before => B` on A, and `A ~> B` as `notify => B`.
_ARROW_PARAMETERS = ("before", "notify")


def stops_after(next_run: NextRun, gained: Sequence[Export]) -> set[Stop]:
    """Return the duplicates, invalid exports and unmet relationships that a change brings.

    `gained` are the exports that the change brings to some node.
    """
    stops, nodes_gaining = set(collision_stops(next_run, gained)), next_run.change.nodes_gaining
    for rejection in find_rejections(next_run, gained):
        export, (ground, about, _) = rejection.export, rejection.defect
        if ground.stops_compile:
            for node in rejection.nodes & nodes_gaining(export):
                stops.add(Stop(node, export, f"{export} is refused: {ground.value} ({about})"))

    predictor = DependencyPredictor(next_run)
    for unmet in predictor.find_unmet(next_run.fleet.exports.active):
        export, needed = unmet.export, unmet.needed
        subject = "the override" if unmet.override_at else export
        reason = f"{subject} names {needed} in {unmet.parameter}, which the node would lack"
        for node in unmet.nodes & (nodes_gaining(export) | predictor.nodes_losing(needed)):
            stops.add(Stop(node, export, reason))
    return stops


def collision_stops(next_run: NextRun, gained: Iterable[Export]) -> Iterator[Stop]:
    """Yield a stop for each node that would collect one of the exports as a duplicate."""
    new_receivers = lru_cache(256)(next_run.change.nodes_gaining)
    for collision in find_collisions(next_run, gained):
        for node, duplicates in collision.by_node.items():
            for export in duplicates:
                if not isinstance(export, Export) or node not in new_receivers(export):
                    continue
                # A node's own export is in its catalog already.
                if export.node is node and has_name(export, collision.name):
                    continue
                other = next(resource for resource in duplicates if resource is not export)
                reason = _describe_duplicate(next_run.fleet, collision.name, export, other, node)
                yield Stop(node, export, reason)


def _describe_duplicate(
    fleet: Fleet, name: Ref, export: Export, other: Resource, node: Node
) -> str:
    what = f"duplicate {name} inside {export.ref}"
    if has_name(export, name):
        what = f"duplicate {export}"
    if not isinstance(other, Export):
        place = str(fleet.locate(other, node))
        return f"{what}: the node declares {other.ref}" + (f" at {place}" if place else "")
    if has_name(other, name):
        return f"{what}: {other.node.name} exports {other.ref} too"
    return f"{what}: it is inside {other.ref} too"


def invalid_query_stops(edit: CollectorEdit) -> Iterator[Stop]:
    """Yield a stop for each node on which Puppet would refuse a new collector's query."""
    reason = "the query compares tag or title with something that is not a string"
    for run in edit.runs:
        if any(compile_error(query) for query in run.resolved.queries):
            yield Stop(run.node, None, reason, run.is_certain)


class LostReferences:
    """Finds the nodes whose own code names a copy that they would lose, and lists their `stops`.

    In `require => File[$seed]` the manifests may not show the title. The node's stored catalog has
    the relationship with the title filled in, so that is read next. `not_checked` names the
    references that neither the manifests nor the catalog settle.
    """

    def __init__(self, source: Source, next_run: NextRun, flows: PredictedFlows) -> None:
        self._fleet, self._flows = next_run.fleet, flows
        self._querying = {run.node for run in self._fleet.queries.runs}
        self.stops: list[Stop] = []
        self._unsettled: set[tuple[Node, Location]] = set()

        # For each node and lost export: the references whose title is unknown and so may name it,
        # by their use, such as "require".
        suspects: dict[tuple[Node, Export], dict[str, set[Location]]] = defaultdict(dict)
        wanted: dict[str, set[Ref]] = defaultdict(set)
        for kind in (LOSES, MAY_LOSE):
            for broken in next_run.references.find_broken(flows.moves[kind]):
                node, export = broken.node, broken.export
                same_name = self._fleet.exports.known_as(normalise_ref(export.ref))
                if self._moves_any(GAINS, node, same_name):
                    continue
                if broken.is_likely:
                    is_certain = broken.certain and kind == LOSES
                    self.stops.append(Stop(node, export, broken.reason, is_certain))
                else:
                    suspects[node, export].setdefault(broken.use, set()).add(broken.at)
                    wanted[node.name].update(self._resources_of(export))

        stored = None
        if wanted and self._fleet.catalogs.has_edges:
            stored = source.read_relationships(wanted)
        by_node = grouped(sorted(stored or ()), lambda relationship: relationship.certname)
        for (node, export), places_by_use in suspects.items():
            for use, places in places_by_use.items():
                # A catalog keeps no trace of `realize()` or of an override.
                is_stored = stored is not None and use not in (REALIZE, OVERRIDE)
                if not (is_stored and self._settle(node, export, use, by_node.get(node.name, []))):
                    self._unsettled.update((node, place) for place in places)

    @property
    def not_checked(self) -> list[NotChecked]:
        if not self._unsettled:
            return []
        nodes = some(certnames(node for node, _ in self._unsettled))
        places = some(sorted({str(place) for _, place in self._unsettled}))
        reason = (
            f"on {nodes}, references with computed titles may name a lost copy, and these catalogs "
            f"do not tell ({places}). A snapshot never does; a server, an export archive or "
            "`preview` may"
        )
        return [NotChecked("computed-references", reason, forbids_exit_0=True)]

    def _resources_of(self, export: Export) -> set[Ref]:
        return {export.ref, *self._fleet.exports.expansion_of(export.ref)}

    def _settle(self, node: Node, export: Export, use: str, stored: list[Relationship]) -> bool:
        """Add the stops that references with this use cause. Return False if that is unknown."""
        if use == ARROW_FROM:
            return not self._has_unexplained_arrow(node, export, stored)
        lost = self._resources_of(export)
        for _, resource, parameter, named in stored:
            may_be_arrow = parameter in _ARROW_PARAMETERS
            # A reference without a use goes into a variable, and from there perhaps anywhere.
            fits_use = use in ("", parameter) or (use == ARROW_TO and may_be_arrow)
            if named not in lost or not fits_use or self._is_lost(node, resource):
                continue
            # The arrow may be a collector's own, which does no harm when it collects nothing.
            if may_be_arrow and any(run.collector.chain for run in self._collectors(node, export)):
                return False
            reason = f"{resource} names {named} in {parameter}, which the node would lack"
            # A title that comes from a puppetdb_query may go together with the export.
            is_lost = self._moves_any(LOSES, node, [export])
            may_query = node in self._querying or node in self._fleet.queries.unseen_readers(export)
            self.stops.append(Stop(node, export, reason, is_lost and not may_query))
        return True

    def _has_unexplained_arrow(
        self, node: Node, export: Export, stored: list[Relationship]
    ) -> bool:
        """Tell whether a copy has a `before` or `notify` from neither its export nor an override.

        That one may come from the node's own `File[$seed] -> ...`, which needs the copy.
        """
        explained = {named for _, named in relationship_targets(export)}
        for run in self._collectors(node, export):
            values = {name: as_stored(value) for name, value in run.resolved.overrides.items()}
            overrides = Resource(export.type, "", values)
            explained.update(named for _, named in relationship_targets(overrides))
        for _, resource, parameter, named in stored:
            if resource == export.ref and parameter in _ARROW_PARAMETERS and named not in explained:
                return True
        return False

    def _collectors(self, node: Node, export: Export) -> Sequence[CollectorRun]:
        return self._fleet.collectors.by_node(export.type).get(node, ())

    def _is_lost(self, node: Node, ref: Ref) -> bool:
        """Tell whether a node would lose a resource, or the define that declares it."""
        exports = self._fleet.exports
        suppliers = [*exports.known_as(normalise_ref(ref)), *exports.defines_containing(ref)]
        return self._moves_any(LOSES, node, suppliers)

    def _moves_any(self, kind: str, node: Node, exports: Iterable[Export]) -> bool:
        """Tell whether a node gains or loses, as `kind` says, any of these exports."""
        flows = self._flows.moves[kind]
        return any(node in flows.of_export(export).receivers for export in exports)


def describe_stop_without(next_run: NextRun, lost: Flows) -> str:
    """Say how a node would stop without these flows, in words that follow "would", or return "".

    The node may name a lost copy in its own code, or in an export that it keeps.
    """
    for node, _, reason, certain, *_ in next_run.references.find_broken(lost):
        return f"{'stop' if certain else 'perhaps stop'} {node.name} compiling ({reason})"
    fleet = next_run.fleet
    for export in lost.exports:
        for dependent in next_run.references.dependents(export):
            applying = set(fleet.copies.of_export(dependent).receivers)
            applying.difference_update(lost.of_export(dependent).receivers)
            if fleet.self_collection(dependent) is not NO:
                applying.add(dependent.node)
            if stopped := applying.intersection(lost.of_export(export).receivers):
                return f"stop {min(stopped).name} compiling ({dependent} depends on {export.ref})"
    return ""


def describe_reliance_on_export(fleet: Fleet, exports: Sequence[Export]) -> str:
    """Say what else removing their `@@` would do, in words that follow "would", or return ""."""
    for export in exports:
        for run in fleet.collectors.self_collectors(export, exported=True):
            collector, place = run.collector, run.collected_at.location
            if names := [override.name for override in collector.overrides]:
                return f"lose what the collector at {place} overrides ({', '.join(names)})"
            if collector.chain:
                return f"lose the arrows of the collector at {place}"
        if fleet.queries.is_read(export):
            return "hide it from a puppetdb_query that may read it"
    return ""
