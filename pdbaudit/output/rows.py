"""Exports, flows and findings as rows, made only while they are written."""

import json
from typing import Any

from pdbaudit.checks.findings import Finding, Occurrence
from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import CollectedAt, Copy, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow
from pdbaudit.puppet.resources import Resource

FLOW_COLUMNS = (
    *("type", "title", "exporter", "receiver", "exported_at"),
    *("collected_in", "collector_at", "collector", "provenance", "containment", "via"),
)
FINDING_COLUMNS = (
    *("id", "check", "severity", "type", "title", "exporter", "receiver", "exported_at"),
    *("collected_in", "collector_at", "message", "collector", "evidence", "fix", "containment"),
)
SUMMARY_COLUMNS = (
    *("id", "check", "severity", "type", "message", "location", "rows", "exporters", "receivers"),
    *("stops", "evidence", "fix"),
)
EXPORT_COLUMNS = (
    *("type", "title", "exporter", "environment", "exported_at", "declared_in", "target"),
    *("tags", "receivers", "self_collected"),
)
_MOST_NAMES = 100
_SELF_COLLECTED = {YES: "certain", MAYBE: "presumed", NO: "no"}
NO_ORIGIN = dict.fromkeys(("type", "title", "exporter", "exported_at", "provenance"), "")


def origin_cells(origin: Export | Copy | None) -> dict[str, str]:
    """What a row says of its export; of an untraced copy, what is known."""
    if origin is None:
        return {}
    cells = NO_ORIGIN | {"type": origin.type, "title": origin.title}
    if isinstance(origin, Export):
        provenance = "traced" if origin.active else "the exporter is inactive"
        return cells | {
            "exporter": origin.node.name,
            "exported_at": origin.at,
            "provenance": provenance,
        }
    exporters = ", ".join(certnames(export.node for export in origin.candidates))
    return cells | {
        "provenance": f"undecided between {exporters}" if exporters else "the export is gone"
    }


def site_cells(site: CollectedAt) -> dict[str, str]:
    return {
        "collected_in": str(site.container or ""),
        "collector_at": site.collector_at,
        "collector": site.collector,
        "via": site.via,
        "containment": "inferred" if site.inferred else "",
    }


def flow_record(flow: Flow) -> dict[str, Any]:
    """With the parameters as the receiver has them, overrides and defaults included."""
    held = flow.copy or flow.export
    assert held and flow.receiver
    cells = (
        origin_cells(flow.origin) | site_cells(flow.collected_at) | {"receiver": flow.receiver.name}
    )
    return {column: cells[column] for column in FLOW_COLUMNS} | {"parameters": _sorted(held)}


def _sorted(resource: Resource) -> Any:
    return json.loads(json.dumps(resource.parameters, sort_keys=True))


def fault_cells(fault: Occurrence) -> dict[str, str]:
    return {
        "id": fault.id,
        "check": fault.check,
        "severity": fault.severity,
        "message": fault.message,
        "type": fault.export_type,
    }


def advice_cells(finding: Finding, show_values: bool) -> dict[str, str]:
    return {"evidence": "; ".join(finding.all_evidence(show_values)), "fix": finding.fix}


def summary_record(finding: Finding, show_values: bool) -> dict[str, Any]:
    """A whole finding in one row. A spreadsheet's cell holds only so many names."""
    cells: dict[str, Any] = fault_cells(finding.main) | advice_cells(finding, show_values)
    ends = finding.rows.exporters, finding.rows.receivers, finding.stops
    for column, nodes in zip(("exporters", "receivers", "stops"), ends, strict=True):
        cells[column] = some(certnames(nodes), _MOST_NAMES)
    places = sorted((*finding.advice.start_at, *finding.locations), key=lambda each: each.installed)
    return cells | {"location": str(places[0]) if places else "", "rows": len(finding.rows)}


def export_columns(show_values: bool) -> list[str]:
    return [*EXPORT_COLUMNS, *(["parameters"] if show_values else []), "readers"]


def export_record(fleet: Fleet, export: Export, show_values: bool) -> dict[str, Any]:
    cells: dict[str, Any] = origin_cells(export) | {
        "environment": export.node.environment or "",
        "declared_in": export.family.declared_in,
        "target": export.family.target or min(fleet.concats.targets(export), default=""),
        "tags": sorted(export.explicit_tags),
        "receivers": len(fleet.copies.of_export(export)),
        "readers": fleet.queries.reader_counts[export] if fleet.has_manifests else None,
        "self_collected": _SELF_COLLECTED[fleet.self_collection(export)],
    }
    if show_values:
        cells["parameters"] = _sorted(export)
    return {column: cells[column] for column in export_columns(show_values)}
