"""A node's compile of the deployed code, held against its stored catalog.

Unless the two agree, a difference under the proposed code says nothing about the change.
"""

from collections.abc import Iterator
from typing import Any

from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node
from pdbaudit.puppet.resources import Ref, Resource, comparable
from pdbaudit.sources.classifier import Role, keeps_parameters, role_of
from pdbaudit.sources.compiler.worker import Compiled
from pdbaudit.sources.whole_catalogs import WireCatalog, WireResource

Parameter = tuple[Ref, str]


class Baseline:
    def __init__(self, fleet: Fleet, node: Node, compiled: Compiled) -> None:
        self._fleet, self._node, self.compiled = fleet, node, compiled
        # The compiled and the stored value, wherever they differ. None is no value.
        self._differences: dict[Parameter, tuple[Any, Any]] = {}
        self._must_agree: set[Parameter] = set()
        self.unsteady: set[Parameter] = set()  # they differ between two compiles too
        self._objection = compiled.unknown
        if compiled.error:
            self._objection = f"the deployed code fails here: {compiled.error}"
        if not self._objection:
            self._objection = self._compare(compiled.catalog(node))

    def _compare(self, catalog: WireCatalog) -> str:
        fleet, node = self._fleet, self._node
        copies = (
            fleet.trail.flows.to(node).copy.distinct + fleet.trail.untraced.to(node).copy.distinct
        )
        stored: dict[Role, dict[Ref, Resource]] = {
            Role.EXPORT: {each.ref: each for each in fleet.exports.of_node(node)},
            Role.COPY: {each.ref: each for each in copies},
            Role.OWN: {each.ref: each for each in fleet.declared.on(node)},
        }
        made: dict[Role, dict[Ref, WireResource]] = {role: {} for role in Role}
        for each in catalog.resources:
            made[role_of(each.type, each.exported, each.file, each.tags or ())][each.ref] = each

        # What a query returned when the node last ran is not known.
        has_queried = any(question.startswith(b"query") for question in self.compiled.asked)
        for role, by_ref in stored.items():
            for ref in by_ref.keys() & made[role].keys():
                if role is not Role.OWN or keeps_parameters(ref.type):
                    matters = role is Role.EXPORT or (ref.type == "Class" and not has_queried)
                    self._note(ref, made[role][ref].parameters, by_ref[ref].parameters, matters)

        odd = {role: sorted(stored[role].keys() ^ made[role].keys()) for role in stored}
        if classes := [ref.title.lower() for ref in odd[Role.OWN] if ref.type == "Class"]:
            return f"its stored catalog differs in the classes {some(classes)} (see --enc)"
        for export in fleet.exports.of_node(node):
            twin = made[Role.EXPORT].get(export.ref)
            if twin and export.tags != set(map(str.lower, twin.tags or ())):
                odd[Role.EXPORT].append(export.ref)
        if odd[Role.EXPORT]:
            return f"its stored catalog differs in the exports {some(odd[Role.EXPORT], 2)}"
        if unexplained := [ref for ref in odd[Role.COPY] if not self._is_on_its_way(ref)]:
            return f"its stored catalog differs in the copies {some(unexplained, 2)}"
        return ""

    def _note(self, ref: Ref, made: dict[str, Any], stored: dict[str, Any], matters: bool) -> None:
        if made == stored:
            return
        for name in made.keys() | stored.keys():
            if made.get(name) != stored.get(name):
                self._differences[ref, name] = made.get(name), stored.get(name)
                if matters:
                    self._must_agree.add((ref, name))

    def _is_on_its_way(self, copy: Ref) -> bool:
        """Whether the node's next run would bring or drop this copy, with no change to the code."""
        exporters = [export.node for export in self._fleet.exports.known_as(comparable(copy))]
        return not exporters or not all(map(self._node.compiled_after, exporters))

    def needs_another_compile(self, tries: int) -> bool:
        """A random value can come out the same twice, so one that matters gets more tries."""
        unexplained = self._must_agree - self.unsteady if tries else self._differences
        return bool(unexplained) and not self._objection

    def learn_from(self, again: Compiled) -> None:
        if again.packed:
            for parameter, values in self._parameters(again.catalog(self._node)):
                if values.get(parameter[1]) != self._differences[parameter][0]:
                    self.unsteady.add(parameter)

    @property
    def objection(self) -> str:
        """Why the deployed code does not reproduce the node, or nothing."""
        if not self._objection and (odd := sorted(self._must_agree - self.unsteady)):
            named = some([f"{name} of {ref}" for ref, name in odd], 2)
            return f"its stored catalog has another value for {named}"
        return self._objection

    def steadied(self, compiled: Compiled) -> WireCatalog:
        """The catalog, with the stored value wherever the code did not cause the difference."""
        catalog = compiled.catalog(self._node)
        for parameter, values in self._parameters(catalog):
            (_, name), (deployed, stored) = parameter, self._differences[parameter]
            if (name in values and parameter in self.unsteady) or values.get(name) == deployed:
                values.pop(name, None)
                if stored is not None:
                    values[name] = stored
        return catalog

    def _parameters(self, catalog: WireCatalog) -> Iterator[tuple[Parameter, dict[str, Any]]]:
        """Each parameter that differed, with all the parameters of its resource here."""
        if self._differences:
            by_ref = {each.ref: each.parameters for each in catalog.resources}
            for parameter in self._differences:
                if parameter[0] in by_ref:
                    yield parameter, by_ref[parameter[0]]
