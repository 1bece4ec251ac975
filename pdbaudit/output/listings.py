"""The lists of exports and of flows."""

from itertools import islice
from typing import Any, TextIO

from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.inference import inferred_groups, mark_inferred, notice_of
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.excerpts import collectors_by_place, first_spreads, short_names
from pdbaudit.output.flow_rows import json_objects, write_csv_rows
from pdbaudit.output.rows import (
    FLOW_COLUMNS,
    export_columns,
    export_record,
    flow_record,
    origin_cells,
)
from pdbaudit.output.terminal import Terminal

MOST_GROUPS = 40
MOST_ROWS = 12


def write_exports(
    stream: TextIO, fleet: Fleet, exports: list[Export], output_format: str, show_values: bool
) -> None:
    records = (export_record(fleet, export, show_values) for export in exports)
    if output_format == "json":
        as_json.write_array(stream, map(as_json.dumps, records))
    elif output_format == "csv":
        as_csv.write_csv(stream, export_columns(show_values), records)
    else:
        _write_exports_table(stream, fleet, exports, show_values)


def _write_exports_table(
    stream: TextIO, fleet: Fleet, exports: list[Export], show_values: bool
) -> None:
    names, groups = short_names(fleet.nodes), grouped(exports, lambda export: export.family)
    for family, members in islice(groups.items(), MOST_GROUPS):
        body, details = [], []
        for export in members[:MOST_ROWS]:
            record = export_record(fleet, export, show_values)
            row = [export.title, names[export.node], " ".join(record["tags"])]
            receivers = f"{record['receivers']:,}"
            receivers += f"; {record['readers']:,} by query" if record["readers"] else ""
            body.append([*row, receivers, record["self_collected"]])
            if show_values:
                parameters = as_csv.one_cell(record["parameters"])
                details.append(("parameters", f"{export.title}: {parameters}"))
        headers = ["title", "from", "tags", "receivers", "self"]
        _write_group(stream, family, details, headers, body, len(members))
    _write_total(stream, count(len(exports), "export"), len(groups))


def write_flows(
    stream: TextIO, fleet: Fleet, flows: Flows, output_format: str, show_values: bool
) -> None:
    if output_format == "table":
        _write_flows_table(stream, fleet, flows, show_values)
        return
    flows = mark_inferred(fleet.catalogs, flows)
    if show_values and output_format == "json":
        as_json.write_array(stream, map(as_json.dumps, map(flow_record, flows)))
    elif show_values:
        as_csv.write_csv(stream, (*FLOW_COLUMNS, "parameters"), map(flow_record, flows))
    elif output_format == "json":
        as_json.write_array(stream, json_objects(flows, FLOW_COLUMNS, {}))
    else:
        as_csv.write_csv(stream, FLOW_COLUMNS, [])
        write_csv_rows(stream, flows, FLOW_COLUMNS, {})


def _write_flows_table(stream: TextIO, fleet: Fleet, listed: Flows, show_values: bool) -> None:
    names = short_names(fleet.nodes)
    groups: list[tuple[Family | None, Flows]] = list(listed.by_family())
    if untraced := listed.unless(export=bool):
        groups.insert(0, (None, untraced))
    for family, flows in groups[:MOST_GROUPS]:
        spreads, total = first_spreads(flows, names, MOST_ROWS)
        body = []
        for origin, exporter, reached in spreads:
            if family:
                body.append([origin.title, exporter, reached])
            else:
                body.append([str(origin.ref), origin_cells(origin)["provenance"], reached])
        containers = sorted(
            {str(site.container) for site in flows.collected_at.distinct if site.container}
        )
        places = [("collected in", some(containers))] if containers else []
        for place, text in collectors_by_place(flows)[:MOST_ROWS]:
            places.append(("collected at", f"{place}  {text}"))
        if show_values:
            shown = {spread.origin for spread in spreads}
            held = flows.where(origin=shown.__contains__)
            for each in held.copy.distinct or held.origin.distinct:
                places.append(("parameters", f"{each.title}: {as_csv.one_cell(each.parameters)}"))
        _write_group(stream, family, places, ["title", "from", "reaches"], body, total)
    _write_total(stream, count(len(listed), "flow"), len(groups))
    if inferred := inferred_groups(fleet.catalogs, listed):
        stream.write(Terminal(stream).paragraph(notice_of(inferred).text) + "\n")


def _write_group(
    stream: TextIO,
    family: Family | None,
    details: list[tuple[str, str]],
    headers: list[str],
    body: list[list[Any]],
    total: int,
) -> None:
    terminal = Terminal(stream)
    heading = "Copies that cannot be traced to one export"
    if family:
        heading = family.heading + (f", for {family.target}" if family.target else "")
        details = [("exported at", str(family.location)), *details]
    lines = [terminal.paint(terminal.paragraph(heading), "bold")]
    lines += (terminal.labelled(label, text) for label, text in details)
    lines += ["", terminal.table(headers, body)]
    if total > len(body):
        lines.append(f"  ... and {total - len(body):,} more; --format csv lists them.")
    stream.write("\n".join(lines) + "\n\n")


def _write_total(stream: TextIO, total: str, groups: int) -> None:
    text = f"{total} in {count(groups, 'family', 'families')}."
    if groups > MOST_GROUPS:
        text += f" The first {MOST_GROUPS} are shown; --format csv lists them all."
    stream.write(Terminal(stream).paragraph(text) + "\n")
