"""Exported resources as rows, and as the table that `pdbaudit exports` prints."""

from typing import TextIO

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.common.wording import count
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.output.flows import (
    FAMILIES_SHOWN,
    ROWS_SHOWN_PER_FAMILY,
    format_family,
    format_total,
    origin_cells,
    short_names,
    sorted_parameters,
)
from pdbaudit.output.terminal import Terminal
from pdbaudit.output.writer import Cells, Listing, as_one_cell, write_listing

_SELF_COLLECTED = {YES: "certain", MAYBE: "presumed", NO: "no"}


def write_exports(
    stream: TextIO, fleet: Fleet, exports: list[Export], output_format: str, show_values: bool
) -> None:
    if output_format == "table":
        _write_table(stream, fleet, exports, show_values)
    else:
        write_listing(stream, export_listing(fleet, exports, show_values), output_format)


def export_listing(fleet: Fleet, exports: list[Export], show_values: bool) -> Listing:
    """Return a row for each export. The column `parameters` is there only with `show_values`."""
    columns = ["type", "title", "exporter", "environment", "exported_at", "declared_in", "target"]
    columns += ["tags", "receivers", "self_collected"]
    if show_values:
        columns.append("parameters")
    columns.append("readers")
    return Listing(columns, (_export_row(fleet, export, show_values) for export in exports))


def _export_row(fleet: Fleet, export: Export, show_values: bool) -> Cells:
    return {
        **origin_cells(export),
        "environment": export.node.environment or "",
        "declared_in": export.family.declared_in,
        "target": export.family.target or min(fleet.concats.targets(export), default=""),
        "tags": sorted(export.explicit_tags),
        "receivers": len(fleet.copies.of_export(export)),
        "self_collected": _SELF_COLLECTED[fleet.self_collection(export)],
        "parameters": sorted_parameters(export) if show_values else None,
        # Only the manifests can tell how many nodes read the export with puppetdb_query.
        "readers": fleet.queries.reader_counts[export] if fleet.has_manifests else None,
    }


def _write_table(stream: TextIO, fleet: Fleet, exports: list[Export], show_values: bool) -> None:
    """Write a block for each family, with its first few exports."""
    terminal = Terminal(stream)
    names = short_names(fleet.nodes)
    families = grouped(exports, lambda export: export.family)
    for family, members in list(families.items())[:FAMILIES_SHOWN]:
        body, details = [], []
        for export in members[:ROWS_SHOWN_PER_FAMILY]:
            row = _export_row(fleet, export, show_values)
            receivers = f"{row['receivers']:,}"
            if row["readers"]:
                receivers += f"; {row['readers']:,} by query"
            tags = " ".join(row["tags"])
            body.append([export.title, names[export.node], tags, receivers, row["self_collected"]])
            if show_values:
                details.append(("parameters", f"{export.title}: {as_one_cell(row['parameters'])}"))
        table = terminal.table(["title", "from", "tags", "receivers", "self"], body)
        stream.write(format_family(terminal, family, details, table, len(members) - len(body)))
    stream.write(format_total(terminal, count(len(exports), "export"), len(families)))
