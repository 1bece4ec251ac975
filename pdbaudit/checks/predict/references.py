"""Predicts which nodes will fail to compile if they stop collecting an export.

A node's own code may refer to a resource that it collects, as in `require => File['x']`. Without
that copy, Puppet cannot find the resource. The references are read from the manifests, and
evaluated for each node that runs their class or define.

In this file, the parameter `lost` holds the flows that will end. A row from a node to itself means
that the node will no longer apply its own export.
"""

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
from pdbaudit.manifests.collectors import queries_sent
from pdbaudit.manifests.references import WrittenReference
from pdbaudit.manifests.syntax import ARROW_FROM, OVERRIDE, REALIZE
from pdbaudit.puppet.resources import Ref, normalise_ref, refs_to, relationship_targets
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array

# These uses work on a node's own export even if the node does not collect it. PuppetDB's terminus
# refuses any other relationship to such an export.
_USES_THAT_NEED_NO_COLLECTING = (ARROW_FROM, OVERRIDE, REALIZE)


class BrokenReference(NamedTuple):
    """A node whose code refers to a resource that it gets from an export that it loses."""

    node: Node
    export: Export
    reason: str
    certain: bool  # the compile surely fails
    is_likely: bool  # False: its title could be anything, and nothing ties it to the export
    use: str  # such as "require"; "" if the reference is only a value, as in a variable
    at: Location


class _Reference(NamedTuple):
    """A reference in a manifest, as one node evaluates it."""

    node: Node
    container: Ref  # the class or instance of a define in which it is evaluated
    written: WrittenReference
    applies: Verdict  # MAYBE if a condition around it, or its title, is unknown
    title: str | Unknown


class _References(NamedTuple):
    """The references that may be to the exports of one type, or to what those declare."""

    by_name: dict[Ref, list[_Reference]]
    by_partial_name: dict[tuple[str, Unknown], list[_Reference]]  # the title is computed


class ReferencePredictor:
    """Finds what refers to an export: the manifests of its receivers, and other exports."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._references = cache(self._evaluate_references)

    def find_broken(self, lost: Flows) -> Iterator[BrokenReference]:
        """Yield every reference that names, or might name, a resource that its node loses."""
        for export in lost.exports:
            losing = set(lost.of_export(export).receiver.distinct)
            for name, reference in self._find_references_to(export):
                node, use = reference.node, reference.written.use
                if node not in losing or self._is_in_a_lost_define(reference, lost):
                    continue
                is_to_own_export = node is export.node and name.type == export.type
                if is_to_own_export and use in _USES_THAT_NEED_NO_COLLECTING:
                    continue
                at = self._fleet.locate.collector(reference.written.code)
                verb = "names" if reference.applies is YES else "may name"
                in_use = f" in {use}" if use else ""
                reason = f"{at} {verb} {name}{in_use}, which the node would lack"
                is_certain = reference.applies is YES and bool(use)
                is_likely = _is_likely_about(reference, export, name, lost)
                yield BrokenReference(node, export, reason, is_certain, is_likely, use, at)

    def realizes(self, export: Export) -> Verdict:
        """Return whether the export's own node applies it with `realize()`."""
        verdict = NO
        for name, reference in self._find_references_to(export):
            is_to_own_export = reference.node is export.node and name.type == export.type
            if is_to_own_export and reference.written.use == REALIZE:
                verdict = max(verdict, reference.applies)
        return verdict

    def dependents(self, export: Export) -> list[Export]:
        """Return the exports that have a relationship to this one, or to what it declares."""
        dependents = []
        for name in self._names_of(export):
            dependents += self._exports_by_dependency.get(name, [])
        return dependents

    @cached_property
    def _exports_by_dependency(self) -> dict[Ref, list[Export]]:
        exports = defaultdict(list)
        for export in self._fleet.exports.active:
            for _, needed in relationship_targets(export):
                exports[normalise_ref(needed)].append(export)
        return exports

    def _names_of(self, export: Export) -> list[Ref]:
        """Return the names by which a reference finds the export, or a resource inside it."""
        inner = {normalise_ref(ref) for ref in self._fleet.exports.expansion_of(export.ref)}
        return sorted(inner.union(refs_to(export)))

    def _find_references_to(self, export: Export) -> Iterator[tuple[Ref, _Reference]]:
        """Yield each of the export's names with each reference, on any node, that may mean it."""
        by_name, by_partial_name = self._references(export.type)
        for name in self._names_of(export):
            for reference in by_name.get(name, ()):
                yield name, reference
            for (type_, title), with_this_title in by_partial_name.items():
                if type_ == name.type and title.could_be(name.title):
                    for reference in with_this_title:
                        yield name, reference

    def _is_in_a_lost_define(self, reference: _Reference, lost: Flows) -> bool:
        """Return whether the reference stands in a collected define that its node loses too."""
        exports, container = self._fleet.exports, reference.container
        defines = [
            *exports.known_as(normalise_ref(container)),
            *exports.defines_containing(container),
        ]
        return any(reference.node in lost.of_export(define).receivers for define in defines)

    def _evaluate_references(self, type_: str) -> _References:
        """Return the manifests' references that concern an exported type, for every node."""
        index = _References(defaultdict(list), defaultdict(list))
        for written in self._fleet.manifests.references.to(type_):
            for reference in self._evaluate(written):
                if isinstance(reference.title, str):
                    name = normalise_ref(Ref(written.code.type, reference.title))
                    index.by_name[name].append(reference)
                elif not written.is_declared_beside:
                    uncertain = reference._replace(applies=MAYBE)
                    index.by_partial_name[written.code.type, reference.title].append(uncertain)
        return index

    def _evaluate(self, written: WrittenReference) -> Iterator[_Reference]:
        """Yield the reference once for each of its titles, wherever its class or define runs."""
        for node, container, scope in self._fleet.collectors.scopes(written.code):
            # A reference is evaluated as a query call is, with its titles in place of the query.
            for titles, applies in queries_sent(written.code, scope):
                for title in _flatten_titles(titles):
                    yield _Reference(node, container, written, applies, title)


def _is_likely_about(reference: _Reference, export: Export, name: Ref, lost: Flows) -> bool:
    """Return whether the reference's title or place connects it with the lost resource `name`."""
    if isinstance(reference.title, str):
        return True
    # A computed path counts if its folder is written out, as in "/etc/jobs/${name}".
    beginning = reference.title.pieces[0] if reference.title.pieces else ""
    if beginning and "/" not in name.title.removeprefix(beginning):
        return True
    # So does one that stands in the very class that collects the export.
    if name.type != export.type:
        return False
    collectors = lost.of_export(export).to(reference.node).collected_at.distinct
    return any(collected_at.container == reference.container for collected_at in collectors)


def _flatten_titles(value: Value) -> Iterator[str | Unknown]:
    """Yield the titles in a value, which may be a nested array."""
    if is_array(value):
        for item in value:
            yield from _flatten_titles(item)
    elif value is not None:
        yield value if isinstance(value, str | Unknown) else UNKNOWN
