"""Why a node would not compile after a change: the predicted failures that the change causes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from pdbaudit.changes.effects import PredictedFlows
from pdbaudit.changes.fleets import Stop
from pdbaudit.changes.flows import GAINS, LOSES, MAY_LOSE
from pdbaudit.changes.swap import CollectorEdit
from pdbaudit.checks.predict.collisions import find_collisions, has_name
from pdbaudit.checks.predict.dependencies import DependencyPredictor
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.predict.rejections import find_rejections
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.matching import compile_error
from pdbaudit.puppet.resources import Ref, Resource, comparable


def stops_after(next_run: NextRun, taken: Sequence[Export]) -> set[Stop]:
    """`taken` are the exports that the change brings to some node."""
    stops = {*collision_stops(next_run, taken), *_dependency_stops(next_run)}
    return stops.union(_rejection_stops(next_run, taken))


def reference_stops(next_run: NextRun, effect: PredictedFlows) -> Iterator[Stop]:
    """Where a node's own code names a copy that it loses, and gains from no other exporter."""
    gained, exports = effect.rows[GAINS], next_run.fleet.exports
    for kind in (LOSES, MAY_LOSE):
        for node, export, reason, certain in next_run.references.predicted(effect.rows[kind]):
            namesakes = exports.known_as(comparable(export.ref))
            if not any(node in gained.of_export(each).receivers for each in namesakes):
                yield Stop(node, export, reason, certain and kind == LOSES)


def unresolved_references(next_run: NextRun, effect: PredictedFlows) -> list[str]:
    """Return a notice of the references that could name a lost copy, though nothing says so."""
    found: set[tuple[Node, Location]] = set()
    for kind in (LOSES, MAY_LOSE):
        found.update(next_run.references.unresolved(effect.rows[kind]))
    if not found:
        return []
    nodes = some(certnames(node for node, _ in found))
    places = some(sorted({str(place) for _, place in found}))
    return [f"On {nodes}, references with computed titles were not followed: {places}."]


def refused_queries(swap: CollectorEdit) -> Iterator[Stop]:
    for run in chain(*swap.new.values()):
        if any(map(compile_error, run.resolved.queries)):
            reason = "the query compares tag or title with something that is not a string"
            yield Stop(run.node, None, reason, run.is_certain)


def collision_stops(next_run: NextRun, taken: Iterable[Export]) -> Iterator[Stop]:
    takers = lru_cache(256)(next_run.change.nodes_gaining)
    for collision in find_collisions(next_run, taken):
        for node, meeting in collision.by_node.items():
            for export in meeting:
                if not isinstance(export, Export) or node not in takers(export):
                    continue
                # Its own export is in a node's catalog already.
                if export.node is not node or not has_name(export, collision.name):
                    rival = next(each for each in meeting if each is not export)
                    yield Stop(
                        node,
                        export,
                        _duplicate(next_run.fleet, collision.name, export, rival, node),
                    )


def _duplicate(fleet: Fleet, name: Ref, export: Export, rival: Resource, node: Node) -> str:
    what = (
        f"duplicate {export}" if has_name(export, name) else f"duplicate {name} inside {export.ref}"
    )
    if not isinstance(rival, Export):
        place = str(fleet.locate(rival, node))
        return f"{what}: the node declares {rival.ref}" + (f" at {place}" if place else "")
    if has_name(rival, name):
        return f"{what}: {rival.node.name} exports {rival.ref} too"
    return f"{what}: it is inside {rival.ref} too"


def _rejection_stops(next_run: NextRun, taken: Iterable[Export]) -> Iterator[Stop]:
    for rejection in find_rejections(next_run, taken):
        export, (ground, about) = rejection.export, rejection.defect
        if ground.stops_compile:
            for node in rejection.nodes & next_run.change.nodes_gaining(export):
                yield Stop(node, export, f"{export} is refused: {ground.value} ({about})")


def _dependency_stops(next_run: NextRun) -> Iterator[Stop]:
    predictor = DependencyPredictor(next_run)
    for unmet in predictor.find_unmet(next_run.fleet.exports.active):
        export, needed = unmet.export, unmet.needed
        subject = "the override" if unmet.override_at else export
        reason = f"{subject} names {needed} in {unmet.parameter}, which the node would lack"
        for node in unmet.nodes & (
            next_run.change.nodes_gaining(export) | predictor.nodes_losing(needed)
        ):
            yield Stop(node, export, reason)
