"""What `pdbaudit collectors` lists: the exported collectors and puppetdb_query calls in the code.

The manifests alone give each one's place, conditions and breadth (why it takes more than its
author may think). With a fleet, the list also says where each one runs and what it takes today.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.selection import Selection, refuse_unknown
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, write_listing
from pdbaudit.puppet.matching import unknown_fields
from pdbaudit.puppet.resources import code_name

# Without a fleet, the command should not wait for numpy to load.
if TYPE_CHECKING:
    from pdbaudit.fleet.exports import Export
    from pdbaudit.fleet.fleet import Fleet
    from pdbaudit.fleet.flows import CollectedAt, Flows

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


class ListedCollector(NamedTuple):
    """A ListedCollector is one entry of the list."""

    collector: Collector
    breadth: str  # a key of _BREADTHS, or empty if it is not broad
    use: Cells  # what it does in the fleet today; empty if no fleet was read


def select_collectors(manifests: Manifests, types: tuple[str, ...], via: str) -> list[Collector]:
    """Return the collectors and query calls that --type and --via select.

    A query call counts as being of every type that its query names.
    """
    collectors = []
    if via != "query":
        collectors = [collector for collector in manifests.collectors if collector.exported]
    calls = [] if via == "collector" else manifests.query_calls
    known_types = {collector.type for collector in collectors}
    for call in calls:
        known_types.update(call.inputs.words)
    refuse_unknown("No collector has the type", types, known_types, code_name)

    is_selected = Selection(types=types).selects_type
    selected = [collector for collector in collectors if is_selected(collector.type)]
    for call in calls:
        if not types or any(is_selected(word) for word in call.inputs.words):
            selected.append(call)
    return selected


def describe_collector(
    manifests: Manifests, collector: Collector, fleet: "Fleet | None"
) -> ListedCollector:
    """Return the entry of a collector or query call, with its use if there is a fleet."""
    if collector.via == "query":
        return ListedCollector(collector, "", _use_of_query(fleet, collector) if fleet else {})
    if fleet is None:
        return ListedCollector(collector, manifests.breadth(collector), {})
    use = _use_of_collector(fleet, collector)
    return ListedCollector(collector, fleet.collectors.breadth(collector), use)


def _use_of_collector(fleet: "Fleet", collector: Collector) -> Cells:
    def is_this_collector(at: "CollectedAt") -> bool:
        return (at.collector_at, at.collector) == (collector.at, collector.text)

    families = fleet.copies.families_collected_by(collector.at)
    candidates = [fleet.copies.untraced, *(fleet.copies.of_family(family) for family in families)]
    collected = [flows.where(collected_at=is_this_collector) for flows in candidates]
    verdicts = fleet.collectors.own_exports(collector)
    own = {export for export, verdict in verdicts.items() if verdict is YES}
    runs = fleet.collectors.runs(collector)
    unknown = unknown_fields([query for run in runs for query in run.queries])
    return _use_cells(runs, collected, own, unknown, [run.resolved.text for run in runs])


def _use_of_query(fleet: "Fleet", call: Collector) -> Cells:
    reads = [run for run in fleet.queries.runs if run.collected_at.collector_at == call.at]
    flows = fleet.queries.flows.where(collected_at=lambda at: at.collector_at == call.at)
    own: set[Export] = set()
    for read in reads:
        if read.is_certain:
            own.update(export for export in read.answer.exports if export.node is read.node)
    unknown = {f"it {read.answer.refusal}" for read in reads if read.answer.refusal}
    return _use_cells(reads, [flows], own, unknown, [read.answer.text for read in reads])


def _use_cells(
    runs: Sequence[Any],
    taken: "list[Flows]",
    own: "set[Export]",
    unknown: Iterable[str],
    queries: list[str],
) -> Cells:
    """Count a collector's or a query's runs, what it takes from other nodes, and their own."""
    certain_nodes = {run.node for run in runs if run.is_certain}
    exports, receivers = set(), set()
    for flows in taken:
        exports.update(flows.exports)
        receivers.update(flows.receivers)
    return {
        "nodes": len(certain_nodes),
        "may_run_on": len({run.node for run in runs} - certain_nodes),
        "receivers": len(receivers),
        "exports": len(exports),
        "flows": sum(len(flows) for flows in taken),
        "own": len(own),
        "takes": sorted({str(export.family) for export in exports | own}),
        "unknown": sorted(unknown),  # what could not be worked out on some node
        "resolved": [text for text, _ in Counter(queries).most_common()],  # with nodes' values
    }


def write_collectors(
    stream: TextIO,
    entries: Sequence[ListedCollector],
    output_format: str,
    with_use: bool,
    show_values: bool,
) -> None:
    """Write the list. `with_use` adds the columns that need a fleet."""
    if output_format == "table":
        terminal = Terminal(stream)
        blocks = [_format_entry(terminal, entry, show_values) for entry in entries]
        stream.write(join_blocks(*blocks, _summarize(entries)) + "\n")
        return
    columns = list(_CODE_COLUMNS)
    if with_use:
        columns += _USE_COLUMNS
    if with_use and show_values:
        columns.append("resolved")
    columns.append("via")
    rows = (_collector_row(entry) for entry in entries)
    write_listing(stream, Listing(columns, rows, list_separator="; "), output_format)


def _collector_row(entry: ListedCollector) -> Cells:
    collector = entry.collector
    return {
        "collector_at": collector.at,
        "type": collector.type,
        "collector": collector.text,
        "container": str(collector.container),
        "environment": collector.environment or "",
        "conditions": [condition.text for condition in collector.conditions],
        "overrides": [override.name for override in collector.overrides],
        "breadth": entry.breadth,
        "via": collector.via,
        **entry.use,
    }


def _format_entry(terminal: Terminal, entry: ListedCollector, show_values: bool) -> str:
    """Return the entry's block for people: its place, its code, and labelled facts about it."""
    row = _collector_row(entry)
    facts = {
        "in": ", ".join([row["container"], *row["conditions"]]),
        "overrides": ", ".join(row["overrides"]),
        "broad": _BREADTHS.get(entry.breadth, ""),
    }
    if entry.use:
        facts["runs on"] = count(row["nodes"], "node") if row["nodes"] else "no node"
        if row["may_run_on"]:
            facts["runs on"] += f", and perhaps {row['may_run_on']:,} more"
        facts["takes"] = _describe_what_is_taken(row)
        facts["unknown"] = some(row["unknown"])
        facts["asks for"] = some(row["resolved"]) if show_values else ""
    heading = terminal.paint(printable(row["collector_at"]), "bold")
    code = terminal.paragraph(row["collector"], "  ", "    ")
    return "\n".join([heading, code, *terminal.facts(facts)])


def _describe_what_is_taken(use: Cells) -> str:
    """Return the counts and families that it takes, or an empty string if it runs nowhere."""
    clauses = []
    if use["flows"]:
        flows = f"{count(use['flows'], 'flow')} to {count(use['receivers'], 'node')}"
        clauses.append(f"{count(use['exports'], 'export')} in {flows}")
    if use["own"]:
        clauses.append(f"{use['own']:,} of the nodes' own")
    if clauses:
        return f"{', and '.join(clauses)}: {some(use['takes'])}"
    return "nothing" if use["nodes"] or use["may_run_on"] else ""


def _summarize(entries: Sequence[ListedCollector]) -> str:
    if not entries:
        return "No exported collectors."
    collectors = [entry for entry in entries if entry.collector.via != "query"]
    broad = [entry for entry in collectors if entry.breadth]
    sentences = []
    if collectors:
        total = count(len(collectors), "exported collector")
        sentences.append(f"{total}, {len(broad) or 'none'} of them broad.")
    if calls := len(entries) - len(collectors):
        sentences.append(f"{count(calls, 'call')} of puppetdb_query.")
    return " ".join(sentences)
