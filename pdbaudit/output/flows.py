"""Flows and exports as rows, and as the tables that `pdbaudit flows` and `exports` print.

A flow's *origin* is its export or, where no one export can be found, the collected copy itself.
A *family* is the exports of one type, for one target, from one declaration.
The rows of a finding are flows too, so findings use the cells and the samples that are made here.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.attribution import inferred_groups, mark_inferred, notice_of
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Copy, Flows, is_present
from pdbaudit.fleet.locations import with_environments
from pdbaudit.output.terminal import Terminal
from pdbaudit.output.writer import Cells, Listing, RowGroup, as_one_cell, write_listing
from pdbaudit.puppet.resources import Resource, host_name

FLOW_COLUMNS = (
    *("type", "title", "exporter", "receiver", "exported_at"),
    *("collected_in", "collector_at", "collector", "provenance", "containment", "via"),
)
_FAMILIES_SHOWN = 40
_ROWS_SHOWN = 12  # of each family
_SELF_COLLECTED = {YES: "certain", MAYBE: "presumed", NO: "no"}


def write_flows(
    stream: TextIO, fleet: Fleet, flows: Flows, output_format: str, show_values: bool
) -> None:
    if output_format == "table":
        _write_flow_table(stream, fleet, flows, show_values)
        return
    if show_values:
        listing = Listing((*FLOW_COLUMNS, "parameters"), _rows_with_parameters(fleet, flows))
    else:
        listing = Listing(FLOW_COLUMNS, flow_rows(fleet, flows, {}))
    write_listing(stream, listing, output_format)


def write_exports(
    stream: TextIO, fleet: Fleet, exports: list[Export], output_format: str, show_values: bool
) -> None:
    if output_format == "table":
        _write_export_table(stream, fleet, exports, show_values)
    else:
        write_listing(stream, export_listing(fleet, exports, show_values), output_format)


def export_listing(fleet: Fleet, exports: list[Export], show_values: bool) -> Listing:
    """Return a row for each export. The column `parameters` is there only with `show_values`."""
    columns = ["type", "title", "exporter", "environment", "exported_at", "declared_in", "target"]
    columns += ["tags", "receivers", "self_collected"]
    columns += ["parameters", "readers"] if show_values else ["readers"]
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
        "parameters": _sorted_parameters(export) if show_values else None,
        # Only the manifests can tell how many nodes read the export with puppetdb_query.
        "readers": fleet.queries.reader_counts[export] if fleet.has_manifests else None,
    }


def flow_rows(fleet: Fleet, flows: Flows, common_cells: Mapping[str, str]) -> Iterator[RowGroup]:
    """Yield a row for each flow, in groups. Every row also gets `common_cells`."""
    for flow, receivers in mark_inferred(fleet.catalogs, flows).runs():
        cells = {**common_cells, **origin_cells(flow.origin), **collector_cells(flow.collected_at)}
        yield RowGroup(cells, [node.name if node else "" for node in receivers])


def _rows_with_parameters(fleet: Fleet, flows: Flows) -> Iterator[Cells]:
    """Yield each flow's row with the parameters that the receiver has, overrides included."""
    for flow in mark_inferred(fleet.catalogs, flows):
        resource = flow.copy or flow.export
        assert resource and flow.receiver
        yield {
            **origin_cells(flow.origin),
            **collector_cells(flow.collected_at),
            "receiver": flow.receiver.name,
            "parameters": _sorted_parameters(resource),
        }


def origin_cells(origin: Export | Copy | None) -> dict[str, str]:
    """Return the cells that describe an export, or a copy whose export is unknown."""
    if origin is None:
        return {}
    cells = {"type": origin.type, "title": origin.title}
    if isinstance(origin, Export):
        cells["exporter"] = origin.node.name
        cells["exported_at"] = origin.at
        cells["provenance"] = "traced" if origin.active else "the exporter is inactive"
    elif origin.candidates:
        exporters = certnames(export.node for export in origin.candidates)
        cells["provenance"] = f"undecided between {', '.join(exporters)}"
    else:
        cells["provenance"] = "the export is gone"
    return cells


def collector_cells(collected_at: CollectedAt) -> dict[str, str]:
    """Return the cells that say where and how a copy was collected."""
    return {
        "collected_in": str(collected_at.container or ""),
        "collector_at": collected_at.collector_at,
        "collector": collected_at.collector,
        "via": collected_at.via,
        "containment": "inferred" if collected_at.inferred else "",
    }


def _sorted_parameters(resource: Resource) -> Any:
    """Return the resource's parameters, with the keys of every hash in order."""
    return json.loads(json.dumps(resource.parameters, sort_keys=True))


class SampleExport(NamedTuple):
    """A SampleExport is one line of a table for people: an origin, and the nodes it reaches."""

    origin: Export | Copy
    exporter: str  # empty for a title that a query returned from several exporters
    receivers: str  # the first few, such as "web1, web2, web3 and 9 more"


def sample_exports(
    flows: Flows, names: Mapping[Node, str], limit: int
) -> tuple[list[SampleExport], int]:
    """Return the first `limit` origins of the flows, and how many origins there are in all."""
    origin_column = flows.origin
    origins: list[Export | Copy] = [*flows.exports] or origin_column.distinct
    samples = []
    for origin in origins[:limit]:
        own_flows = flows[origin_column.groups[origin]]
        if isinstance(origin, Export):
            exporter = names[origin.node]
        else:
            exporter = "" if own_flows.first.collected_at.via == "query" else "(unknown)"
        receivers = some([names[node] for node in own_flows.receivers])
        samples.append(SampleExport(origin, exporter, receivers))
    return samples, len(origins)


def short_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """Return each node's host name, or its whole certname if two nodes share the host name."""
    names = {}
    for host, same_name in grouped(nodes, lambda node: host_name(node.name)).items():
        for node in same_name:
            names[node] = host if len(same_name) == 1 else node.name
    return names


def exporters_by_place(flows: Flows) -> dict[str, set[Node]]:
    """Return, for the "file:line" of each declaration, the nodes that export from there."""
    exporters: dict[str, set[Node]] = {}
    for export in sorted(flows.exports, key=lambda export: export.location):
        if export.file:
            exporters.setdefault(str(export.location), set()).add(export.node)
    return exporters


def collectors_by_place(flows: Flows) -> list[tuple[str, str]]:
    """Return the "file:line" and the code of each known collector of the flows."""
    collectors = []
    for code, uses in grouped(flows.collected_at.distinct, lambda at: at.collector).items():
        for place in with_environments(at.location for at in uses if at.location):
            collectors.append((place, code))
    return sorted(collectors)


def unexplained_containers(flows: Flows) -> list[str]:
    """Return the classes and defines that hold copies, but in which no collector was found."""
    containers = {at.container for at in flows.collected_at.distinct if not at.collector}
    return sorted(str(container) for container in containers if container)


def _write_export_table(
    stream: TextIO, fleet: Fleet, exports: list[Export], show_values: bool
) -> None:
    """Write a block for each family, with its first few exports."""
    terminal, names = Terminal(stream), short_names(fleet.nodes)
    families = grouped(exports, lambda export: export.family)
    for family, members in list(families.items())[:_FAMILIES_SHOWN]:
        body, details = [], []
        for export in members[:_ROWS_SHOWN]:
            row = _export_row(fleet, export, show_values)
            receivers = f"{row['receivers']:,}"
            if row["readers"]:
                receivers += f"; {row['readers']:,} by query"
            tags = " ".join(row["tags"])
            body.append([export.title, names[export.node], tags, receivers, row["self_collected"]])
            if show_values:
                details.append(("parameters", f"{export.title}: {as_one_cell(row['parameters'])}"))
        table = terminal.table(["title", "from", "tags", "receivers", "self"], body)
        stream.write(_format_family(terminal, family, details, table, len(members) - len(body)))
    stream.write(_format_total(terminal, count(len(exports), "export"), len(families)))


def _write_flow_table(stream: TextIO, fleet: Fleet, flows: Flows, show_values: bool) -> None:
    """Write a block for each family, after one for the copies whose export is unknown."""
    terminal = Terminal(stream)
    names = short_names(fleet.nodes)
    families: list[tuple[Family | None, Flows]] = list(flows.by_family())
    if untraced := flows.unless(export=is_present):
        families.insert(0, (None, untraced))
    for family, family_flows in families[:_FAMILIES_SHOWN]:
        samples, total = sample_exports(family_flows, names, _ROWS_SHOWN)
        body = []
        for origin, exporter, receivers in samples:
            if family:
                body.append([origin.title, exporter, receivers])
            else:
                body.append([str(origin.ref), origin_cells(origin)["provenance"], receivers])
        details = _describe_collectors(family_flows)
        if show_values:
            details += _describe_parameters(family_flows, samples)
        table = terminal.table(["title", "from", "reaches"], body)
        stream.write(_format_family(terminal, family, details, table, total - len(body)))
    stream.write(_format_total(terminal, count(len(flows), "flow"), len(families)))
    if inferred := inferred_groups(fleet.catalogs, flows):
        stream.write(terminal.paragraph(notice_of(inferred).text) + "\n")


def _describe_collectors(flows: Flows) -> list[tuple[str, str]]:
    """Return labels and texts that name the classes and collectors which take the flows."""
    details = []
    containers = sorted({str(at.container) for at in flows.collected_at.distinct if at.container})
    if containers:
        details.append(("collected in", some(containers)))
    for place, code in collectors_by_place(flows)[:_ROWS_SHOWN]:
        details.append(("collected at", f"{place}  {code}"))
    return details


def _describe_parameters(flows: Flows, samples: list[SampleExport]) -> list[tuple[str, str]]:
    """Return a label and a text with the parameters of each distinct copy of the samples."""
    origins = {sample.origin for sample in samples}
    shown = flows.where(origin=lambda origin: origin in origins)
    resources = shown.copy.distinct or shown.origin.distinct
    return [("parameters", f"{copy.title}: {as_one_cell(copy.parameters)}") for copy in resources]


def _format_family(
    terminal: Terminal,
    family: Family | None,
    details: list[tuple[str, str]],
    table: str,
    rows_left_out: int,
) -> str:
    """Return one block of `flows` or `exports`: a heading, the labelled details, and the table."""
    heading = "Copies that cannot be traced to one export"
    if family:
        heading = family.heading + (f", for {family.target}" if family.target else "")
        if family.location.file:
            details = [("exported at", str(family.location)), *details]
    lines = [terminal.paint(terminal.paragraph(heading), "bold")]
    lines += [terminal.labelled(label, text) for label, text in details]
    lines += ["", table]
    if rows_left_out:
        lines.append(f"  ... and {rows_left_out:,} more; --format csv lists them.")
    return "\n".join(lines) + "\n\n"


def _format_total(terminal: Terminal, total: str, families: int) -> str:
    """Return the last line of `flows` or `exports`, such as "21 flows in 2 families."."""
    text = f"{total} in {count(families, 'family', 'families')}."
    if families > _FAMILIES_SHOWN:
        text += f" The first {_FAMILIES_SHOWN} are shown; --format csv lists them all."
    return terminal.paragraph(text) + "\n"
