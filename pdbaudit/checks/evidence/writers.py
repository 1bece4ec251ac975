"""The resources that write to one place, and which of them each node applies."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from pdbaudit.checks.evidence.shared_text import Share
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import Resource


def present(fleet: Fleet, type_: str) -> Iterator[Resource]:
    """The exports of a type, and the nodes' own resources of it, unless they remove something."""
    for resource in (*fleet.exports.of_type(type_), *fleet.declared.of_type(type_)):
        if resource.parameters.get("ensure") != "absent":
            yield resource


class Writers:
    """Each is an export, is inside an exported define, or is a node's own."""

    def __init__(self, fleet: Fleet, texts: Mapping[Resource, str]) -> None:
        self._fleet, self.texts = fleet, texts
        self.by_export: dict[Export, list[str]] = {}
        self.unexported: set[str] = set()
        for resource, text in texts.items():
            carriers = self._carriers(resource)
            for export in carriers:
                self.by_export.setdefault(export, []).append(text)
            if not carriers:
                self.unexported.add(text)

    def _carriers(self, resource: Resource) -> list[Export]:
        if isinstance(resource, Export):
            return [resource]
        return list(self._fleet.exports.defines_containing(resource.ref))

    @cached_property
    def flows(self) -> Flows:
        # A collector that overrides the path moves a file away from the others.
        paths = {export.parameters.get("path") for export in self.by_export}
        flows = self._fleet.copies.of_exports(sorted(self.by_export))
        return flows.where(copy=lambda copy: copy.parameters.get("path") in paths)

    def on(self, node: Node) -> list[Share]:
        received = self.flows.to(node).exports
        shares = self._own_exports(node)
        for export in received:
            if export in self.texts:
                shares.append(Share(self.texts[export], export, foreign=True))
        collected = {export.ref: export for export in received}
        for resource in self._declared_on.get(node, ()):
            carriers = [each.ref for each in self._carriers(resource) if each.ref in collected]
            sender = collected[carriers[0]] if carriers else None
            shares.append(Share(self.texts[resource], sender, foreign=bool(sender)))
        return shares

    def may_have_own(self, node: Node) -> bool:
        return node in self._declared_on or bool(self._own_exports(node))

    def _own_exports(self, node: Node) -> list[Share]:
        shares = []
        for export in self._exported_by.get(node, ()):
            if (applied := self._fleet.self_collection(export)) is not NO:
                shares.append(Share(self.texts[export], export, False, applied is MAYBE))
        return shares

    @cached_property
    def _exported_by(self) -> dict[Node, list[Export]]:
        return grouped(filter(self.texts.__contains__, self.by_export), lambda each: each.node)

    @cached_property
    def _declared_on(self) -> dict[Node, list[Resource]]:
        found: dict[Node, list[Resource]] = {}
        for resource in self.texts:
            if not isinstance(resource, Export):
                for node in self._fleet.declared.nodes_with(resource):
                    found.setdefault(node, []).append(resource)
        return found
