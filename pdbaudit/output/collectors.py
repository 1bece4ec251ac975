"""What `pdbaudit collectors` lists: the exported collectors and the queries in the code.

The manifests alone give each one's place, conditions and breadth (why it takes more than its
author may think). With a fleet, the list also says where each one runs and what it takes today.
With --compile it also has what only the compiler saw, such as a query sent through a function.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.selection import Selection, refuse_unknown
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, write_listing
from pdbaudit.puppet.matching import unknown_fields
from pdbaudit.puppet.resources import code_name, hide_regex_node_titles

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


@dataclass
class Use:
    """What a collector or a query does in the fleet today."""

    nodes: set[Node] = field(default_factory=set)  # where it surely runs
    possible_nodes: set[Node] = field(default_factory=set)  # where it runs, or may
    receivers: set[Node] = field(default_factory=set)
    exports: set[Export] = field(default_factory=set)  # what it takes from other nodes
    own: set[Export] = field(default_factory=set)  # what it takes from the node where it runs
    flows: int = 0
    uncounted: set[str] = field(default_factory=set)  # what else a query returns, such as "a count"
    unknown: set[str] = field(default_factory=set)  # what could not be worked out on some node
    resolved: Counter[str] = field(default_factory=Counter)  # its text, with variables filled in
    wrappers: set[str] = field(default_factory=set)  # the functions and templates it goes through

    def add_flows(self, flows: Flows) -> None:
        self.receivers.update(flows.receivers)
        self.exports.update(flows.exports)
        self.flows += len(flows)

    def add(self, other: "Use") -> None:
        self.flows += other.flows
        for name, members in vars(other).items():
            if name != "flows":
                getattr(self, name).update(members)

    def cells(self) -> Cells:
        return {
            "nodes": len(self.nodes),
            "may_run_on": len(self.possible_nodes - self.nodes),
            "receivers": len(self.receivers),
            "exports": len(self.exports),
            "flows": self.flows,
            "own": len(self.own),
            "takes": sorted({str(export.family) for export in self.exports | self.own}),
            "unknown": sorted(self.unknown),
            "resolved": [text for text, _ in self.resolved.most_common()],
            "wrappers": sorted(self.wrappers),
        }


class ListedCollector(NamedTuple):
    """A ListedCollector is a collector or a query in the code of one environment."""

    collector: Collector | None  # None for a query that only the compiler saw
    file: str  # the path from its module down, which is the same in every environment
    cells: Cells  # what the code says of it
    breadth: str  # a key of _BREADTHS, or empty if it is not broad
    use: Use | None  # None if no fleet was read


def list_collectors(
    manifests: Manifests, fleet: Fleet | None, types: tuple[str, ...], via: str
) -> list[ListedCollector]:
    """Return the collectors and queries that --type and --via select.

    A query counts as being of every type that it names or returns.
    """
    manifests = fleet.manifests if fleet else manifests
    is_selected = Selection(types=types).selects_type
    entries, known_types = [], set()
    for collector in manifests.collectors if via != "query" else ():
        if collector.exported:
            known_types.add(collector.type)
        if collector.exported and is_selected(collector.type):
            breadth = (fleet.collectors if fleet else manifests).breadth(collector)
            use = _use_of_collector(fleet, collector) if fleet else None
            cells = _code_cells(collector)
            entries.append(ListedCollector(collector, collector.short_path, cells, breadth, use))
    for entry, its_types in _list_queries(manifests, fleet) if via != "collector" else ():
        known_types.update(its_types)
        if not types or any(is_selected(type_) for type_ in its_types):
            entries.append(entry)
    refuse_unknown("No collector has the type", types, known_types, code_name)
    return entries


def _code_cells(collector: Collector) -> Cells:
    return {
        "collector_at": collector.at,
        "type": collector.type,
        "collector": collector.text,
        "container": str(collector.container),
        "environment": collector.environment or "",
        "conditions": [condition.text for condition in collector.conditions],
        "overrides": [override.name for override in collector.overrides],
        "via": collector.via,
    }


def _use_of_collector(fleet: Fleet, collector: Collector) -> Use:
    def is_this_collector(at: CollectedAt) -> bool:
        return (at.collector_at, at.collector) == (collector.at, collector.text)

    use = Use()
    use.add_flows(fleet.copies.untraced.where(collected_at=is_this_collector))
    for family in fleet.copies.families_collected_by(collector.at):
        use.add_flows(fleet.copies.of_family(family).where(collected_at=is_this_collector))
    verdicts = fleet.collectors.own_exports(collector)
    use.own = {export for export, verdict in verdicts.items() if verdict is YES}
    runs = fleet.collectors.runs(collector)
    use.nodes = {run.node for run in runs if run.is_certain}
    use.possible_nodes = {run.node for run in runs}
    use.unknown.update(unknown_fields([query for run in runs for query in run.queries]))
    use.resolved.update(run.resolved.text for run in runs)
    return use


def _list_queries(
    manifests: Manifests, fleet: Fleet | None
) -> Iterator[tuple[ListedCollector, set[str]]]:
    """Yield each query with the resource types that it names or returns.

    The calls in the manifests come first, and then those that only --compile saw.
    """
    runs_at = grouped(fleet.queries.runs if fleet else (), lambda r: r.collected_at.collector_at)
    for call in manifests.query_calls:
        runs = runs_at.get(call.at, [])
        use = _use_of_query(fleet, call.at, runs) if fleet else None
        entry = ListedCollector(call, call.short_path, _code_cells(call), "", use)
        yield entry, _types_of(runs).union(call.inputs.words)
    for at in sorted(runs_at.keys() - {call.at for call in manifests.query_calls}):
        runs = runs_at[at]
        place = runs[0].collected_at
        assert fleet and place.container and place.location
        # The name of a node block already begins with "node".
        kind = {"Class": "class ", "Node": ""}.get(place.container.type, "define ")
        cells: Cells = {
            "collector_at": at,
            "type": "",
            "collector": place.collector,
            "container": kind + hide_regex_node_titles(place.code_name),
            "environment": place.location.environment or "",
            "conditions": [],
            "overrides": [],
            "via": "query",
        }
        use = _use_of_query(fleet, at, runs)
        yield ListedCollector(None, place.location.file, cells, "", use), _types_of(runs)


def _types_of(runs: Sequence[QueryRun]) -> set[str]:
    types: set[str] = set()
    for answer in {run.answer for run in runs}:
        types.update(export.type for export in answer.exports)
        if answer.select:
            types.update(str(type_) for type_ in answer.select.allowed_values("type") or ())
    return types


def _use_of_query(fleet: Fleet, at: str, runs: Sequence[QueryRun]) -> Use:
    use = Use()
    use.add_flows(fleet.queries.flows.where(collected_at=lambda place: place.collector_at == at))
    for answer, same_answer in grouped(runs, lambda run: run.answer).items():
        senders = {run.node for run in same_answer if run.is_certain}
        use.nodes |= senders
        use.own.update(export for export in answer.exports if export.node in senders)
        if answer.refusal:
            use.unknown.add(f"it {answer.refusal}")
        if answer.select and answer.select.only_counts:
            use.uncounted.add("a count")
        elif answer.refusal or (answer.exports and not senders):
            use.uncounted.add("perhaps rows that are not counted here")
    for run in runs:
        use.possible_nodes.add(run.node)
        use.resolved[run.answer.text] += 1
        use.wrappers.update(str(wrapper) for wrapper in run.wrappers)
    return use


def write_collectors(
    stream: TextIO,
    entries: Sequence[ListedCollector],
    output_format: str,
    fleet: Fleet | None,
    show_values: bool,
) -> None:
    """Write the list. Only the table joins what is the same in several environments."""
    if output_format == "table":
        terminal, joined = Terminal(stream), _join_environments(entries)
        blocks = [_format_entry(terminal, alike, show_values) for alike in joined]
        stream.write(join_blocks(*blocks, _summarize(joined)) + "\n")
        return
    columns = list(_CODE_COLUMNS)
    if fleet:
        columns += _USE_COLUMNS
    if fleet and show_values:
        columns.append("resolved")
    columns.append("via")
    if fleet and fleet.catalogs.recordings:
        columns.append("wrappers")
    rows = []
    for entry in entries:
        use = entry.use.cells() if entry.use else {}
        rows.append({**entry.cells, "breadth": entry.breadth, **use})
    write_listing(stream, Listing(columns, rows, list_separator="; "), output_format)


def _join_environments(entries: Sequence[ListedCollector]) -> list[list[ListedCollector]]:
    """Group the entries that have the same code in the same file, though their lines may differ."""
    groups: dict[object, list[ListedCollector]] = {}
    seen = Counter[object]()
    for entry in entries:
        cells = entry.cells
        details = tuple(cells["conditions"]), tuple(cells["overrides"])
        code = entry.file, cells["collector"], cells["container"], details
        # If a file has the same code twice, the second joins the second of other environments.
        seen[code, cells["environment"]] += 1
        groups.setdefault((code, seen[code, cells["environment"]]), []).append(entry)
    return list(groups.values())


def _format_entry(terminal: Terminal, alike: list[ListedCollector], show_values: bool) -> str:
    """Return one block for people: a place, its code, and labelled facts about it."""
    code, use = alike[0].cells, Use()
    for entry in alike:
        use.add(entry.use or Use())
    environments = [entry.cells["environment"] or "shared code" for entry in alike]
    facts = {
        "in": ", ".join([code["container"], *code["conditions"]]),
        "environments": some(environments, 8) if len(alike) > 1 else "",
        "overrides": ", ".join(code["overrides"]),
        "broad": _BREADTHS.get(max(entry.breadth for entry in alike), ""),
    }
    if alike[0].use:
        counts = use.cells()
        facts["through"] = some(counts["wrappers"], 8)
        facts["runs on"] = count(len(use.nodes), "node") if use.nodes else "no node"
        if counts["may_run_on"]:
            facts["runs on"] += f", and perhaps {counts['may_run_on']:,} more"
        facts["takes"] = _describe_what_is_taken(use, "row" if code["via"] == "query" else "export")
        facts["unknown"] = some(counts["unknown"])
        facts["asks for"] = some(counts["resolved"]) if show_values else ""
    heading = terminal.paint(printable(code["collector_at"]), "bold")
    text = terminal.paragraph(code["collector"], "  ", "    ")
    return "\n".join([heading, text, *terminal.facts(facts)])


def _describe_what_is_taken(use: Use, noun: str) -> str:
    """Return the counts and families that it takes, or an empty string if it runs nowhere."""
    clauses = []
    if use.flows:
        flows = f"{count(use.flows, 'flow')} to {count(len(use.receivers), 'node')}"
        clauses.append(f"{count(len(use.exports), noun)} in {flows}")
    if use.own:
        clauses.append(f"{len(use.own):,} of the nodes' own")
    taken = [f"{', and '.join(clauses)}: {some(use.cells()['takes'])}"] if clauses else []
    if taken or use.uncounted:
        return "; ".join([*taken, *sorted(use.uncounted)])
    return "nothing" if use.possible_nodes else ""


def _summarize(joined: Sequence[list[ListedCollector]]) -> str:
    collectors = [alike for alike in joined if alike[0].cells["via"] != "query"]
    broad = [alike for alike in collectors if any(entry.breadth for entry in alike)]
    sentences = []
    if collectors:
        total = count(len(collectors), "exported collector")
        sentences.append(f"{total}, {len(broad) or 'none'} of them broad.")
    if queries := len(joined) - len(collectors):
        sentences.append(f"{count(queries, 'place sends', 'places send')} a query.")
    return " ".join(sentences) or "No exported collectors."
