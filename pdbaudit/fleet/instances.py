"""Which nodes run a class, a define or a node block, and with what parameters."""

from collections import defaultdict
from collections.abc import Mapping

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources
from pdbaudit.fleet.exports import Exports
from pdbaudit.puppet.resources import Resource


class Instances:
    def __init__(self, declared: DeclaredResources, exports: Exports, trail: CopyIndex) -> None:
        self._declared, self._exports, self._trail = declared, exports, trail
        self._found: dict[str, Mapping[Node, list[Resource]]] = {}

    def of(self, code_name: str) -> Mapping[Node, list[Resource]]:
        """By node, the resources that it runs as."""
        if code_name not in self._found:
            self._found[code_name] = self._search(code_name)
        return self._found[code_name]

    def _search(self, code_name: str) -> dict[Node, list[Resource]]:
        found: dict[Node, list[Resource]] = defaultdict(list)
        for resource in self._declared.instances_of(code_name):
            for node in self._declared.nodes_with(resource):
                found[node].append(resource)
        flows = self._trail.of_type(code_name)
        for node, copy in flows.receiver.paired_with(flows.copy):
            found[node].append(copy)
        for export in self._exports.of_type(code_name):
            if export.active and export.expanded:
                found[export.node].append(export)
        return dict(found)
