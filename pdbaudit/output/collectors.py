"""The list of collectors as a table, CSV or JSON."""

from collections.abc import Sequence
from typing import Any, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.collector_rows import CollectorUse, ListedCollector
from pdbaudit.output.terminal import Terminal, blocks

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
    columns += ("via",)
    records = (_record(entry, columns) for entry in entries)
    if output_format == "json":
        as_json.write_array(stream, map(as_json.dumps, records))
    elif output_format == "csv":
        as_csv.write_csv(stream, columns, records, between="; ")
    else:
        described = [_block(Terminal(stream), entry, show_values) for entry in entries]
        stream.write(blocks(*described, _summary(entries)) + "\n")


def _record(entry: ListedCollector, columns: Sequence[str]) -> dict[str, Any]:
    collector = entry.collector
    cells = {
        "collector_at": collector.at,
        "type": collector.type,
        "collector": collector.text,
        "container": str(collector.container),
        "environment": collector.environment or "",
        "conditions": [each.text for each in collector.conditions],
        "overrides": [each.name for each in collector.overrides],
        "breadth": entry.breadth,
        "via": collector.via,
        **(vars(entry.use) if entry.use else {}),
    }
    return {column: cells[column] for column in columns}


def _block(terminal: Terminal, entry: ListedCollector, show_values: bool) -> str:
    record = _record(entry, _CODE_COLUMNS)
    facts = {
        "in": ", ".join([record["container"], *record["conditions"]]),
        "overrides": ", ".join(record["overrides"]),
        "broad": _BREADTHS.get(entry.breadth, ""),
    }
    if use := entry.use:
        facts |= {"runs on": _runs_on(use), "takes": _takes(use), "unknown": some(use.unknown)}
        facts["asks for"] = some(use.resolved) if show_values else ""
    heading = terminal.paint(printable(record["collector_at"]), "bold")
    code = terminal.paragraph(record["collector"], "  ", "    ")
    return "\n".join([heading, code, *terminal.facts(facts)])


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


def _summary(entries: Sequence[ListedCollector]) -> str:
    if not entries:
        return "No exported collectors."
    readers = sum(entry.collector.via == "query" for entry in entries)
    broad = sum(bool(entry.breadth) for entry in entries)
    sentences = []
    if collectors := len(entries) - readers:
        sentences.append(
            f"{count(collectors, 'exported collector')}, {broad or 'none'} of them broad."
        )
    if readers:
        sentences.append(f"{count(readers, 'call')} of puppetdb_query.")
    return " ".join(sentences)
