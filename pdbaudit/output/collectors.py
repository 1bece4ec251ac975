"""The list of collectors as a table, CSV or JSON."""

from collections.abc import Sequence
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.common.wrapping import paragraph
from pdbaudit.output import as_csv, as_json, terminal
from pdbaudit.output.layout import labelled
from pdbaudit.output.terminal import paint
from pdbaudit.views.collectors import CollectorUse, ListedCollector

_CODE_COLUMNS = (
    *("collector_at", "type", "collector", "container", "environment"),
    *("conditions", "overrides", "breadth"),
)
_USE_COLUMNS = ("nodes", "may_run_on", "receivers", "exports", "flows", "own", "takes", "unknown")
_BREADTHS = {
    "empty": "the query is empty, so it takes every export of the type",
    "target-only": "it names only a target, so it takes whatever any node exports for that",
    "automatic-tag": "it asks for a tag that exports get from their class or type",
}


def write_collectors(
    stream: TextIO,
    entries: Sequence[ListedCollector],
    output_format: str,
    with_use: bool,
    show_values: bool,
) -> None:
    columns = _CODE_COLUMNS + (_USE_COLUMNS if with_use else ())
    columns += ("resolved",) if with_use and show_values else ()
    records = [_picked(_record(entry), columns) for entry in entries]
    if output_format == "json":
        as_json.write_records(stream, records)
    elif output_format == "csv":
        as_csv.write_csv(stream, columns, map(_csv_row, records))
    else:
        blocks = [_block(stream, entry, show_values) for entry in entries]
        stream.write("\n\n".join([*blocks, summary(entries)]) + "\n")


def _picked(record: dict[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    return {name: record[name] for name in columns}


def _csv_row(record: dict[str, Any]) -> list[object]:
    return ["; ".join(value) if isinstance(value, list) else value for value in record.values()]


def _record(entry: ListedCollector) -> dict[str, Any]:
    collector = entry.collector
    return {
        "collector_at": collector.at,
        "type": collector.type,
        "collector": collector.text,
        "container": str(collector.container),
        "environment": collector.environment or "",
        "conditions": [each.text for each in collector.conditions],
        "overrides": [each.name for each in collector.overrides],
        "breadth": entry.breadth,
        **(vars(entry.use) if entry.use else {}),
    }


def _block(stream: TextIO, entry: ListedCollector, show_values: bool) -> str:
    width, record = terminal.width(stream), _record(entry)
    facts = {
        "in": ", ".join([record["container"], *record["conditions"]]),
        "overrides": ", ".join(record["overrides"]),
        "broad": _BREADTHS.get(entry.breadth, ""),
    }
    if use := entry.use:
        facts |= {"runs on": _runs_on(use), "takes": _takes(use), "unknown": some(use.unknown)}
        facts["asks for"] = some(use.resolved) if show_values else ""
    lines = [paint(printable(record["collector_at"]), "bold", stream)]
    lines.append(paragraph(printable(record["collector"]), width, "  ", "    "))
    lines += (labelled(label, printable(text), width) for label, text in facts.items() if text)
    return "\n".join(lines)


def _runs_on(use: CollectorUse) -> str:
    sure = count(use.nodes, "node") if use.nodes else "no node"
    return f"{sure}, and perhaps {use.may_run_on:,} more" if use.may_run_on else sure


def _takes(use: CollectorUse) -> str:
    parts = []
    if use.flows:
        flows = f"{count(use.flows, 'flow')} to {count(use.receivers, 'node')}"
        parts.append(f"{count(use.exports, 'export')} in {flows}")
    if use.own:
        parts.append(f"{use.own:,} of the nodes' own")
    if not parts:
        return "nothing" if use.nodes or use.may_run_on else ""
    return f"{', and '.join(parts)}: {some(use.takes)}"


def summary(entries: Sequence[ListedCollector]) -> str:
    if not entries:
        return "No exported collectors."
    broad = sum(bool(entry.breadth) for entry in entries)
    return f"{count(len(entries), 'exported collector')}, {broad or 'none'} of them broad."
