"""Flows between nodes that are on different sides of something."""

import json
from collections.abc import Callable
from typing import Any

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.flows import Flows


class Sides:
    def __init__(self, value_of: Callable[[Node], Any]) -> None:
        """A node whose value is None is on no side."""
        self._value_of = value_of

    def of(self, node: Node) -> str | None:
        value = self._value_of(node)
        return (
            value if value is None or isinstance(value, str) else json.dumps(value, sort_keys=True)
        )

    def crossing(self, flows: Flows) -> Flows:
        return flows.where_ends_differ(lambda export: self.of(export.node), self.of)

    def directions(self, flows: Flows) -> str:
        starts = flows.export.mapped(lambda export: self.of(export.node))
        pairs = starts.paired_with(flows.receiver.mapped(self.of))
        return some(f"from {start} to {end}" for start, end in sorted(pairs))

    def unplaced(self, flows: Flows) -> tuple[str, ...]:
        """The nodes on no side that send or receive something."""
        involved = {*flows.exporters, *flows.receivers}
        return tuple(node.name for node in sorted(involved) if self.of(node) is None)
