"""The list of exports."""

import json
from typing import Any

from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.exports import Export
from pdbaudit.views.rows import origin_cells

EXPORT_COLUMNS = (
    *("type", "title", "exporter", "environment", "exported_at", "declared_in", "target"),
    *("tags", "receivers", "self_collected"),
)
_SELF_COLLECTED = {YES: "certain", MAYBE: "presumed", NO: "no"}


def export_columns(show_values: bool) -> list[str]:
    return [*EXPORT_COLUMNS, "parameters"] if show_values else list(EXPORT_COLUMNS)


def export_record(fleet: Fleet, export: Export, show_values: bool) -> dict[str, Any]:
    cells: dict[str, Any] = origin_cells(export) | {
        "environment": export.node.environment or "",
        "declared_in": export.family.declared_in,
        "target": export.family.target or min(fleet.concats.targets(export), default=""),
        "tags": sorted(export.explicit_tags),
        "receivers": len(fleet.trail.of_export(export)),
        "self_collected": _SELF_COLLECTED[fleet.self_collection(export)],
    }
    if show_values:
        cells["parameters"] = json.loads(json.dumps(export.parameters, sort_keys=True))
    return {column: cells[column] for column in export_columns(show_values)}
