"""The way from an export or a collector out to the site's own code, on one node."""

import re
from dataclasses import dataclass
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests.callers import Caller, Callers
from pdbaudit.puppet.resources import Resource

_WORD = re.compile(r"[^\W_]+")
_MOST_WORDS = 20


@dataclass(frozen=True, eq=False)
class Instantiation:
    """A class, or one instance of a define, and the line that declares it."""

    instance: Resource
    caller: Caller
    location: Location


class CallChains:
    """It follows the catalogs. Where they leave a choice of instances, it gives up."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        manifests = fleet.manifests
        self.callers = cache(lambda environment: Callers(manifests.autoloader(environment)))
        self._by_title = cache(self._index_titles)

    def define_around(self, export: Export) -> Resource | None:
        """The instance of the define that made this export."""
        if not (self._fleet.has_manifests and export.containers):
            return None
        instance = self.instance(export.node, export.containers[0], export.title)
        return instance if instance and instance.type not in ("Class", "Node") else None

    def instance(self, node: Node, code_name: str, inner_title: str) -> Resource | None:
        """The only one on the node, or else the one after which something inside it is named."""
        by_title = self._by_title(node, code_name)
        if len(by_title) == 1:
            return next(iter(by_title.values()))
        if inner_title in by_title:
            return by_title[inner_title]
        named = sorted(by_title.keys() & _phrases(inner_title), key=len)
        if named and all(title in named[-1] for title in named):
            return by_title[named[-1]]
        return None

    def declarations(self, node: Node, instance: Resource) -> list[Instantiation]:
        """The line that declares it or, for a class that is included, each that may."""
        callers, name = self.callers(node.environment), instance.ref.code_name
        if instance.file:
            location = self._fleet.locate(instance, node)
            behind = callers.at(name, location.file, location.line or 0)
            return [Instantiation(instance, behind, location)] if behind else []
        found = []
        for caller in sorted(callers.of(name), key=lambda each: not each.declaration.always):
            if caller.declaration.type == instance.type == "Class" and self._runs(caller, node):
                line = caller.declaration.line or 0
                location = Location(caller.file, line, node.environment, caller.installed)
                found.append(Instantiation(instance, caller, location))
        return found

    def outer(self, node: Node, declared: Instantiation) -> Resource | None:
        """The class or instance whose code holds the declaration."""
        return self.instance(node, declared.caller.body.container.name, declared.instance.title)

    def own_line(self, node: Node, instance: Resource) -> Instantiation | None:
        """The nearest declaration in the site's own code that leads to this class or instance."""
        pending, seen = [instance], {instance}
        for inner in pending:
            for declared in self.declarations(node, inner):
                if not declared.location.installed:
                    return declared
                if (outer := self.outer(node, declared)) and outer not in seen:
                    seen.add(outer)
                    pending.append(outer)
        return None

    def _runs(self, caller: Caller, node: Node) -> bool:
        container = caller.body.container
        names = [f"node {title}" for title in container.node_titles] or [container.name]
        return container.kind == "top" or any(node in self._fleet.instances.of(n) for n in names)

    def _index_titles(self, node: Node, code_name: str) -> dict[str, Resource]:
        return {each.title: each for each in self._fleet.instances.of(code_name).get(node, ())}


def _phrases(title: str) -> set[str]:
    """Each run of whole words in it."""
    words = list(_WORD.finditer(title))[:_MOST_WORDS]
    phrases = set()
    for number, first in enumerate(words):
        for last in words[number:]:
            phrases.add(title[first.start() : last.end()])
    return phrases
