"""The lists of exports and of flows."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.choosing import Chosen
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, distinct
from pdbaudit.model.flows import Flows
from pdbaudit.output import as_csv, as_json, terminal
from pdbaudit.output.layout import labelled, paragraph, short_names, table
from pdbaudit.output.terminal import paint
from pdbaudit.puppet.names import short_path
from pdbaudit.views.rows import FLOW_COLUMNS, csv_text, encoded_rows, origin_cells

EXPORT_COLUMNS = (
    *("type", "title", "exporter", "environment", "exported_at", "declared_in", "target"),
    *("tags", "receivers", "self_collected"),
)
MOST_GROUPS = 40
MOST_ROWS = 12


def export_records(fleet: Fleet, chosen: Chosen, show_values: bool) -> Iterator[dict[str, Any]]:
    for code in chosen.listed_exports():
        export, family = fleet.exports[code], fleet.families[fleet.family_of[code]]
        cells = origin_cells(fleet, code, NONE) | {
            "environment": fleet.nodes[export.node].environment or "",
            "declared_in": family.declared_in,
            "target": family.target or min(fleet.concats.targets(code), default=""),
            "tags": sorted(export.explicit_tags),
            "receivers": len(fleet.receivers(code)),
            "self_collected": fleet.self_collection(code).value,
        }
        record = {column: cells[column] for column in EXPORT_COLUMNS}
        yield record | {"parameters": _sorted(export.parameters)} if show_values else record


def _sorted(parameters: dict[str, Any]) -> Any:
    return json.loads(json.dumps(parameters, sort_keys=True))


def write_exports(
    stream: TextIO, fleet: Fleet, chosen: Chosen, output_format: str, show_values: bool
) -> None:
    records = export_records(fleet, chosen, show_values)
    if output_format == "json":
        as_json.write_records(stream, records)
    elif output_format == "csv":
        columns = (*EXPORT_COLUMNS, "parameters") if show_values else EXPORT_COLUMNS
        as_csv.write_csv(stream, columns, ([_flat(v) for v in r.values()] for r in records))
    else:
        _write_exports_table(stream, fleet, chosen, show_values)


def _flat(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return " ".join(value) if isinstance(value, list) else value


def _write_exports_table(stream: TextIO, fleet: Fleet, chosen: Chosen, show_values: bool) -> None:
    listed, names = Flows.of(export=chosen.listed_exports()), short_names(fleet)
    headers = ["title", "from", "tags", "receivers", "self"]
    groups = list(listed.grouped(fleet.family_of[listed.export]))
    for code, members in groups[:MOST_GROUPS]:
        body = [
            [
                *(export.title, names[export.node], " ".join(sorted(export.explicit_tags))),
                *(len(fleet.receivers(number)), fleet.self_collection(number).value),
            ]
            for number in members.export[:MOST_ROWS].tolist()
            for export in [fleet.exports[number]]
        ]
        shown = map(fleet.exports.__getitem__, members.export[:MOST_ROWS] if show_values else ())
        values = [("parameters", f"{e.title}: {_flat(_sorted(e.parameters))}") for e in shown]
        _write_group(stream, fleet, code, values, headers, body, len(members))
    _write_total(stream, count(len(listed), "export"), len(groups))


def write_flows(stream: TextIO, fleet: Fleet, chosen: Chosen, output_format: str) -> None:
    flows = chosen.flows()
    if output_format == "json":
        as_json.write_array(stream, encoded_rows(fleet, flows, FLOW_COLUMNS, as_json.member))
        stream.write("\n")
    elif output_format == "csv":
        as_csv.write_csv(stream, FLOW_COLUMNS, [])
        stream.writelines(csv_text(fleet, flows, FLOW_COLUMNS, as_csv.cell_encoder(stream)))
    else:
        _write_flows_table(stream, fleet, flows)


def _write_flows_table(stream: TextIO, fleet: Fleet, flows: Flows) -> None:
    names = short_names(fleet)
    groups = list(flows.grouped(fleet.family_of[flows.export]))
    for code, members in groups[:MOST_GROUPS]:
        keys = members.copy if code == NONE else members.export
        subjects = list(dict.fromkeys(keys.tolist())) if code == NONE else distinct(keys)
        body = []
        for key in subjects[:MOST_ROWS]:
            cells = origin_cells(fleet, *((NONE, key) if code == NONE else (key, NONE)))
            reached = some(names[node] for node in distinct(members.receiver[keys == key]))
            if code == NONE:
                body.append([f"{cells['type']}[{cells['title']}]", cells["provenance"], reached])
            else:
                body.append([cells["title"], names[fleet.exports[key].node], reached])
        sites = [fleet.sites[site] for site in distinct(members.site)]
        collectors = sorted({f"{s.collector_at}  {s.collector}" for s in sites if s.collector_at})
        containers = sorted({str(s.container) for s in sites if s.container})
        places = [("collected in", some(containers))] if containers else []
        places += (("collected at", each) for each in collectors[:MOST_ROWS])
        _write_group(stream, fleet, code, places, ["title", "from", "reaches"], body, len(subjects))
    _write_total(stream, count(len(flows), "flow"), len(groups))


def _write_group(
    stream: TextIO,
    fleet: Fleet,
    family_code: int,
    details: list[tuple[str, str]],
    headers: list[str],
    body: list[list[Any]],
    total: int,
) -> None:
    width = terminal.width(stream)
    heading = "Copies that cannot be traced to one export"
    if family_code != NONE:
        family = fleet.families[family_code]
        heading = family.heading + (f", for {family.target}" if family.target else "")
        details = [("exported at", short_path(family.at)), *details]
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
