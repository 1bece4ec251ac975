"""Flows between nodes that are on different sides of something."""

import json
from collections.abc import Callable
from typing import Any

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.records import Export
from pdbaudit.formats.programs import Purpose, purpose_of
from pdbaudit.puppet.resources import CONCAT_FILE, file_path, strings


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


def purpose_of_export(fleet: Fleet, export: Export) -> Purpose | None:
    """Return what the export does for its exporter, going by its type, its file and its text."""
    paths = fleet.concats.targets(export)
    if export.type in ("File", "File_line", "Concat", CONCAT_FILE):
        paths = {file_path(export)}
    # An exported define has a copy of its fragments for each receiver. One of each will do.
    fragments = {fragment.ref: fragment for fragment in fleet.concats.carried(export)}
    texts = []
    for resource in fragments.values() or [export]:
        texts += strings([resource.parameters.get("content"), resource.parameters.get("line")])
    return purpose_of(export.type, paths, "\n".join(texts))
