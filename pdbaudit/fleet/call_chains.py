"""Follows declarations outwards on one node: which line declared this class, and which that one?

An export or a collector often stands in a third-party module, where an edit would not last. The
chain leads out to the line of the site's own code that uses the module. It follows what the node's
catalog holds, and gives up (None) where that leaves a choice of instances.
"""

import re
from dataclasses import dataclass
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests.outline import Caller, Callers
from pdbaudit.puppet.resources import Resource


@dataclass(frozen=True, eq=False)
class Instantiation:
    """A class, or one instance of a define, with the line that declares it."""

    instance: Resource
    caller: Caller  # the declaration, and the body of code that holds it
    location: Location


class CallChains:
    """The steps from a resource to the instance around it, and on to the line that declares it."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._callers = cache(lambda environment: Callers(fleet.manifests.autoloader(environment)))

    def define_around(self, export: Export) -> Resource | None:
        """Return the instance of the define that declares an export, or None if no define does."""
        if not (self._fleet.has_manifests and export.containers):
            return None
        instance = self.instance(export.node, export.containers[0], export.title)
        return instance if instance and instance.type not in ("Class", "Node") else None

    def instance(self, node: Node, code_name: str, inner_title: str) -> Resource | None:
        """Return the instance of a class or define that declares the resource `inner_title`.

        That is the node's only instance, or else the one whose title is part of `inner_title`.
        """
        instances = self._fleet.instances.of(code_name).get(node, [])
        by_title = {instance.title: instance for instance in instances}
        if len(by_title) == 1:
            return instances[-1]
        if inner_title in by_title:
            return by_title[inner_title]
        titles = [title for title in by_title if _is_phrase_of(title, inner_title)]
        longest = max(titles, key=len, default="")
        # "web 1" beats "web", but "web" and "db" leave a choice.
        if titles and all(title in longest for title in titles):
            return by_title[longest]
        return None

    def declarations(self, node: Node, instance: Resource) -> list[Instantiation]:
        """Return the line that declares an instance or, for an included class, each that may."""
        callers = self._callers(node.environment)
        code_name = instance.ref.code_name
        if instance.file:
            location = self._fleet.locate(instance, node)
            caller = callers.at(code_name, location.file, location.line or 0)
            return [Instantiation(instance, caller, location)] if caller else []

        # `include` leaves no line in the catalog. Those under no condition come first.
        includes = []
        for caller in sorted(callers.of(code_name), key=lambda c: not c.declaration.always):
            if caller.declaration.type == instance.type == "Class" and self._runs_on(caller, node):
                line = caller.declaration.line or 0
                location = Location(caller.file, line, node.environment, caller.installed)
                includes.append(Instantiation(instance, caller, location))
        return includes

    def _runs_on(self, caller: Caller, node: Node) -> bool:
        """Return whether a node runs the code that holds a declaration."""
        container = caller.body.container
        if container.kind == "top":
            return True
        code_names = [f"node {title}" for title in container.node_titles] or [container.name]
        return any(node in self._fleet.instances.of(name) for name in code_names)

    def outer(self, node: Node, declared: Instantiation) -> Resource | None:
        """Return the class or define instance whose code holds a declaration."""
        return self.instance(node, declared.caller.body.container.name, declared.instance.title)

    def own_line(self, node: Node, instance: Resource) -> Instantiation | None:
        """Return the nearest declaration in the site's own code that leads to an instance."""
        pending = [instance]
        for inner in pending:  # the list grows as the loop goes
            for declared in self.declarations(node, inner):
                if not declared.location.installed:
                    return declared
                outer = self.outer(node, declared)
                if outer and outer not in pending:
                    pending.append(outer)
        return None


def _is_phrase_of(part: str, title: str) -> bool:
    """Return whether `part` is whole words of a title, as "a-b" is of "a-b-c" but not of "a-bc"."""
    if not (part in title and part[:1].isalnum() and part[-1:].isalnum()):
        return False
    return bool(re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", title))
