"""The lists of exports and of flows."""

import json
from itertools import islice
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.common.wrapping import paragraph
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selected import SelectedPart
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.flows import Flows
from pdbaudit.output import as_csv, as_json, terminal
from pdbaudit.output.flow_rows import json_objects, write_csv_rows
from pdbaudit.output.layout import labelled, table
from pdbaudit.output.terminal import paint
from pdbaudit.views.excerpts import collectors_by_place, first_spreads, short_names
from pdbaudit.views.exports import export_columns, export_record
from pdbaudit.views.rows import FLOW_COLUMNS, origin_cells

MOST_GROUPS = 40
MOST_ROWS = 12


def write_exports(
    stream: TextIO, fleet: Fleet, exports: list[Export], output_format: str, show_values: bool
) -> None:
    records = (export_record(fleet, export, show_values) for export in exports)
    if output_format == "json":
        as_json.write_records(stream, records)
    elif output_format == "csv":
        rows = (list(map(_flat, record.values())) for record in records)
        as_csv.write_csv(stream, export_columns(show_values), rows)
    else:
        _write_exports_table(stream, fleet, exports, show_values)


def _flat(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return " ".join(value) if isinstance(value, list) else value


def _write_exports_table(
    stream: TextIO, fleet: Fleet, exports: list[Export], show_values: bool
) -> None:
    names, groups = short_names(fleet.nodes), grouped(exports, lambda export: export.family)
    for family, members in islice(groups.items(), MOST_GROUPS):
        body, details = [], []
        for export in members[:MOST_ROWS]:
            record = export_record(fleet, export, show_values)
            tags, receivers = _flat(record["tags"]), record["receivers"]
            body.append(
                [export.title, names[export.node], tags, receivers, record["self_collected"]]
            )
            if show_values:
                details.append(("parameters", f"{export.title}: {_flat(record['parameters'])}"))
        headers = ["title", "from", "tags", "receivers", "self"]
        _write_group(stream, family, details, headers, body, len(members))
    _write_total(stream, count(len(exports), "export"), len(groups))


def write_flows(stream: TextIO, fleet: Fleet, selected: SelectedPart, output_format: str) -> None:
    if output_format == "json":
        as_json.write_array(stream, json_objects(selected.flows(), FLOW_COLUMNS, {}))
        stream.write("\n")
    elif output_format == "csv":
        as_csv.write_csv(stream, FLOW_COLUMNS, [])
        write_csv_rows(stream, selected.flows(), FLOW_COLUMNS, {})
    else:
        _write_flows_table(stream, fleet, selected)


def _write_flows_table(stream: TextIO, fleet: Fleet, selected: SelectedPart) -> None:
    names = short_names(fleet.nodes)
    groups: list[tuple[Family | None, Flows]] = (
        [(None, selected.untraced)] if selected.untraced else []
    )
    groups += selected.traced.by_family()
    for family, flows in groups[:MOST_GROUPS]:
        spreads, total = first_spreads(flows, names, MOST_ROWS)
        body = []
        for origin, exporter, reached in spreads:
            if family:
                body.append([origin.title, exporter, reached])
            else:
                body.append([str(origin.ref), origin_cells(origin)["provenance"], reached])
        containers = sorted({str(site.container) for site in flows.site.distinct if site.container})
        places = [("collected in", some(containers))] if containers else []
        for place, text in collectors_by_place(flows)[:MOST_ROWS]:
            places.append(("collected at", f"{place}  {text}"))
        _write_group(stream, family, places, ["title", "from", "reaches"], body, total)
    _write_total(stream, count(len(selected.traced) + len(selected.untraced), "flow"), len(groups))


def _write_group(
    stream: TextIO,
    family: Family | None,
    details: list[tuple[str, str]],
    headers: list[str],
    body: list[list[Any]],
    total: int,
) -> None:
    width = terminal.width(stream)
    heading = "Copies that cannot be traced to one export"
    if family:
        heading = family.heading + (f", for {family.target}" if family.target else "")
        details = [("exported at", str(family.location)), *details]
    lines = [paint(paragraph(printable(heading), width), "bold", stream)]
    lines += (labelled(label, printable(text), width) for label, text in details)
    lines += ["", table(headers, body, width, indent=2)]
    if total > len(body):
        lines.append(f"  ... and {total - len(body):,} more; --format csv lists them.")
    stream.write("\n".join(lines) + "\n\n")


def _write_total(stream: TextIO, total: str, groups: int) -> None:
    text = f"{total} in {count(groups, 'family', 'families')}."
    if groups > MOST_GROUPS:
        text += f" The first {MOST_GROUPS} are shown; --format csv lists them all."
    stream.write(paragraph(text, terminal.width(stream)) + "\n")
