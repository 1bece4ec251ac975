"""Helpers for the checks that find flows across a boundary: of environment, fact or role."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.formats.programs import Purpose, purpose_of
from pdbaudit.puppet.resources import CONCAT_FILE, file_path, strings

ASK_FOR_TAG = "Once every exporter has run, ask for that tag in the collector."


class Sides:
    """Divides nodes by one value, such as a fact. Nodes with equal values are on one side."""

    def __init__(self, value_of: Callable[[Node], Any]) -> None:
        self._value_of = value_of

    def of(self, node: Node) -> str | None:
        """Return the node's value as text, or None if it has none and so is on no side."""
        value = self._value_of(node)
        if value is None or isinstance(value, str):
            return value
        return json.dumps(value, sort_keys=True)

    def of_exporter(self, export: Export) -> str | None:
        return self.of(export.node)

    def crossing(self, flows: Flows) -> Flows:
        """Return the flows whose exporter and receiver are on different sides."""
        return flows.where_ends_differ(self.of_exporter, self.of)

    def describe_directions(self, flows: Flows) -> str:
        """Return the ways that the flows go, as in "from staging to production"."""
        pairs = flows.export.mapped(self.of_exporter).paired_with(flows.receiver.mapped(self.of))
        return some(f"from {start} to {end}" for start, end in sorted(pairs))

    def nodes_without_value(self, *tables: Flows) -> tuple[str, ...]:
        """Return the certnames of the flows' exporters and receivers that are on no side."""
        involved: set[Node] = set()
        for flows in tables:
            involved.update(flows.exporters, flows.receivers)
        return tuple(node.name for node in sorted(involved) if self.of(node) is None)


def reword_for_query(occurrence: Occurrence) -> Occurrence:
    """If a query returns the rows, make that, and not a collector, the code to change."""
    if occurrence.rows.first.collected_at.via != "query":
        return occurrence
    query_at = occurrence.rows.first.collected_at.location
    return replace(
        occurrence,
        subject=f"{occurrence.subject} by query",
        evidence=(*occurrence.evidence, f"the query at {query_at} returns them"),
        fix=f"Narrow the query at {query_at}, so that it leaves these rows out.",
        edits=(End.COLLECTOR,),
        prerequisites=(*occurrence.prerequisites, Prerequisite("manifests")),
        intent=None,
    )


def purpose_of_export(fleet: Fleet, export: Export) -> Purpose | None:
    """Return what the export does for its exporter, going by its type, its file and its text."""
    paths = fleet.concats.targets(export)
    if export.type in ("File", "File_line", "Concat", CONCAT_FILE):
        paths = {file_path(export)}
    # An exported define has a copy of its fragments for each receiver. One of each will do.
    fragments = {fragment.ref: fragment for fragment in fleet.concats.fragments_in(export)}
    texts = []
    for resource in fragments.values() or [export]:
        texts += strings([resource.parameters.get("content"), resource.parameters.get("line")])
    return purpose_of(export.type, paths, "\n".join(texts))
