"""Nodes whose own code names a copy, and which so stop compiling if they lose it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests.references import WrittenReference
from pdbaudit.manifests.resolution import queries_sent
from pdbaudit.manifests.syntax import ARROW_FROM, OVERRIDE, REALIZE
from pdbaudit.puppet.resources import Ref, comparable, reference_refs, references
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array

# PuppetDB's terminus refuses any other relationship to an own export that is not collected.
_CONTENT_WITH_UNAPPLIED = (ARROW_FROM, OVERRIDE, REALIZE)


class Naming(NamedTuple):
    """A reference, as one instance of its class or define evaluates it."""

    node: Node
    inside: Ref
    reference: WrittenReference
    reached: Verdict
    title: str | Unknown


class LostReference(NamedTuple):
    node: Node
    export: Export
    reason: str
    certain: bool


class ReferencePredictor:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._namings = cache(self._resolve)

    def broken_by(self, lost: Flows) -> Iterator[LostReference]:
        """Yield every reference that names, or might name, something that a node loses.

        A row within one node is an export of its own that it ceases to apply.
        """
        for export, needed, naming in self._naming_lost(lost):
            yield self._lost_reference(export, needed, naming)

    def predicted(self, lost: Flows) -> Iterator[LostReference]:
        """Yield those references for which something shows that they mean what is lost."""
        for export, needed, naming in self._naming_lost(lost):
            if _is_about(naming, export, needed, lost):
                yield self._lost_reference(export, needed, naming)

    def unresolved(self, lost: Flows) -> Iterator[tuple[Node, Export, str, Location]]:
        """Yield the node, lost export, use and place of the others, whose titles are computed."""
        for export, needed, naming in self._naming_lost(lost):
            if not _is_about(naming, export, needed, lost):
                place = self._fleet.locate.collector(naming.reference.code)
                yield naming.node, export, naming.reference.use, place

    def _naming_lost(self, lost: Flows) -> Iterator[tuple[Export, Ref, Naming]]:
        for export in lost.exports:
            namings = list(self._naming(export))
            losers = set(lost.of_export(export).receivers) if namings else set()
            for needed, naming in namings:
                if naming.node not in losers or self._goes_too(naming.inside, naming.node, lost):
                    continue
                is_still_there = naming.node is export.node and needed.type == export.type
                if not (is_still_there and naming.reference.use in _CONTENT_WITH_UNAPPLIED):
                    yield export, needed, naming

    def _lost_reference(self, export: Export, needed: Ref, naming: Naming) -> LostReference:
        place = self._fleet.locate.collector(naming.reference.code)
        use = f" in {naming.reference.use}" if naming.reference.use else ""
        verb = "names" if naming.reached is YES else "may name"
        reason = f"{place} {verb} {needed}{use}, which the node would lack"
        return LostReference(naming.node, export, reason, naming.reached is YES and bool(use))

    def realizes(self, export: Export) -> Verdict:
        """Whether its own node applies it with `realize()`."""
        verdicts = [NO]
        for needed, (node, _, reference, reached, _) in self._naming(export):
            if node is export.node and reference.use == REALIZE and needed.type == export.type:
                verdicts.append(reached)
        return max(verdicts)

    def dependents(self, export: Export) -> list[Export]:
        """The exports that have a relationship to it, or to what it declares."""
        return [each for name in self._names(export) for each in self._dependents.get(name, ())]

    @cached_property
    def _dependents(self) -> dict[Ref, list[Export]]:
        found = defaultdict(list)
        for export in self._fleet.exports.active:
            for _, needed in references(export):
                found[comparable(needed)].append(export)
        return found

    def _names(self, export: Export) -> list[Ref]:
        inside = map(comparable, self._fleet.exports.expansion_of(export.ref))
        return sorted(reference_refs(export).union(inside))

    def _naming(self, export: Export) -> Iterator[tuple[Ref, Naming]]:
        known, unknown = self._namings(export.type)
        for name in self._names(export) if known or unknown else ():
            for naming in known.get(name, ()):
                yield name, naming
            for (type_, title), namings in unknown.items():
                if type_ == name.type and title.could_be(name.title):
                    yield from ((name, naming) for naming in namings)

    def _goes_too(self, inside: Ref, node: Node, lost: Flows) -> bool:
        """Whether the reference stands in a define that the node loses as well."""
        exports = self._fleet.exports
        suppliers = [*exports.known_as(comparable(inside)), *exports.defines_containing(inside)]
        return any(node in lost.of_export(each).receivers for each in suppliers)

    def _resolve(
        self, type_: str
    ) -> tuple[dict[Ref, list[Naming]], dict[tuple[str, Unknown], list[Naming]]]:
        """The references that bear on an exported type: by what they name, or may."""
        collectors = self._fleet.collectors
        known, unknown = defaultdict(list), defaultdict(list)
        for reference in collectors.manifests.references.to(type_):
            code = reference.code
            for node, inside, scope in collectors.scopes(code):
                for titles, reached in queries_sent(code, scope):
                    for title in _titles(titles):
                        naming = Naming(node, inside, reference, reached, title)
                        if isinstance(title, str):
                            known[comparable(Ref(code.type, title))].append(naming)
                        elif not reference.is_declared_beside:
                            unknown[code.type, title].append(naming._replace(reached=MAYBE))
        return known, unknown


def _is_about(naming: Naming, export: Export, needed: Ref, lost: Flows) -> bool:
    """Return whether the title, or the reference's place, connects it with the lost resource."""
    if isinstance(naming.title, str):
        return True
    # The title is written out as far as the resource's own folder, if it has one.
    beginning = naming.title.pieces[0] if naming.title.pieces else ""
    if beginning and "/" not in needed.title.removeprefix(beginning):
        return True
    if needed.type != export.type:
        return False
    sites = lost.of_export(export).to(naming.node).collected_at.distinct
    return any(site.container == naming.inside for site in sites)


def _titles(value: Value) -> Iterator[str | Unknown]:
    if is_array(value):
        for item in value:
            yield from _titles(item)
    elif value is not None:
        yield value if isinstance(value, str | Unknown) else UNKNOWN
