"""What `simulate`, `diff` and `preview` print as a table, as CSV or as JSON.

The sentences and totals come from `difference_text`, which also explains moves, shifts and stops.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, TextIO

from pdbaudit.changes.difference import (
    ResourceChange,
)
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.sharing import LOSES, OWN
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.output.difference_text import (
    LOSSES,
    NOT_CHECKED,
    PARAMETERS,
    PAST_TENSE,
    PAUSES,
    RESOURCES,
    SENDERS,
    STOPS,
    DifferenceText,
    describe_alteration,
    describe_causes,
    describe_parameters,
    format_shift,
)
from pdbaudit.output.findings import BLIND_SPOTS, describe_not_checked
from pdbaudit.output.flows import origin_cells
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, write_csv, write_json

FORMAT_VERSION = 1
_NODE_COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")
_ITEMS_SHOWN = 12


def write_difference(stream: TextIO, text: DifferenceText, output_format: str) -> None:
    """Write the difference as "table", "csv" or "json"."""
    # A simulation changes only collectors, so it has no column `via`.
    via = ["via"] if text.difference.is_observed else []
    if output_format == "table":
        stream.write(_format_table(Terminal(stream), text) + "\n")
    elif output_format == "csv":
        columns = [*_NODE_COLUMNS, "id", "check", "severity", *via]
        write_csv(stream, Listing(columns, _csv_rows(text)))
    else:
        rows = Listing([*_NODE_COLUMNS, *via], _node_rows(text))
        write_json(stream, {**_json_members(text), "rows": rows})


# Rows and JSON


def _csv_rows(text: DifferenceText) -> Iterator[Cells]:
    """Yield a row for each finding that changes, and then the rows of the nodes."""
    for shift in text.difference.shifts:
        change = f"finding {shift.verb}"
        yield {**_shift_object(shift), "change": change, "reason": shift.finding.message}
    for row in _node_rows(text):
        yield {**row, "own": "true" if row["own"] else "false"}


def _node_rows(text: DifferenceText) -> Iterator[Cells]:
    """Yield the compiles that fail, the nodes left with nothing, the moves and the resources."""
    difference = text.difference
    for stop in difference.stops:
        change = "stops" if stop.certain else "may stop"
        yield _flow_row(Flow(stop.export, stop.node), change, stop.reason) | {"via": ""}
    for loss in difference.left_with_nothing:
        for certname in loss.nodes:
            yield {
                "node": certname,
                "change": "left with nothing",
                "type": loss.route.type,
                "own": loss.route.via == OWN,
                "reason": loss.reason,
                "via": "query" if loss.route.via == "query" else "collector",
            }
    leaks_to = cache(lambda node: set(difference.leaks.to(node).exports))
    flows = Flows.joined(flows for _, flows in difference.moves)
    # The DataFrame `text.moves` has a row for each of these flows, and its position as the index.
    moves = text.moves.sort_values("node", kind="stable")
    for change, flow in zip(moves["change"], flows[moves.index.to_numpy()], strict=True):
        if change == LOSES and flow.export in leaks_to(flow.receiver):
            reason = "it was a leak"
        elif flow.collected_at.via == "query" and not difference.is_observed:
            reason = "read by a query"
        else:
            reason = describe_alteration(flow.copy, text.show_values)
        yield _flow_row(flow, change, reason)
    for resource in text.resources:
        reasons = [*describe_parameters(resource), describe_causes(resource, str)]
        for certname in resource.nodes:
            yield {
                **_resource_object(resource),
                "node": certname,
                "change": f"resource {resource.kind}",
                "own": False,
                "reason": "; ".join(filter(None, reasons)),
            }


def _flow_row(flow: Flow, change: str, reason: str) -> dict[str, Any]:
    assert flow.receiver
    return {
        **origin_cells(flow.origin),
        "node": flow.receiver.name,
        "change": change,
        "own": flow.export is not None and flow.export.node is flow.receiver,
        "reason": reason,
        "via": flow.collected_at.via,
    }


def _json_members(text: DifferenceText) -> Cells:
    """Return all the members of the JSON object but for `rows`."""
    difference = text.difference
    members: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": difference.after.catalogs.origin,
        "change": difference.description,
        "totals": text.totals,
        "findings": [_shift_object(shift) for shift in difference.shifts],
        "blind_spots": difference.blind_spots,
        "unchecked": describe_not_checked(difference.unchecked),
        "notices": difference.caveats,
    }
    if difference.is_observed:
        members["partial"] = difference.is_partial
        members["new_senders"] = [sender.record() for sender in difference.new_senders]
        members["passing_failures"] = [
            {"node": stop.node.name, "reason": stop.reason} for stop in difference.pauses
        ]
        members["not_checked"] = [
            {"node": name, "reason": reason} for name, reason in difference.unchecked_nodes.items()
        ]
    if difference.work:
        members["compiled"] = difference.work._asdict()
    if difference.resources:
        keys = "change", "type", "title", "nodes", "via", "because", "parameters"
        members["resources"] = Listing(keys, map(_resource_object, text.resources))
    if difference.diffs is not None:
        members["diffs"] = [
            {"path": path, "nodes": certnames(nodes), "diff": diff}
            for path, nodes, diff in difference.diffs
        ]
    return members


def _resource_object(resource: ResourceChange) -> Cells:
    parameters = []
    for parameter in resource.parameters:
        members = {"name": parameter.name, "sensitive": parameter.is_sensitive}
        if parameter.values:
            members["old"], members["new"] = parameter.values
        if parameter.diff:
            members["diff"] = parameter.diff
        parameters.append(members)
    return {
        "change": resource.kind,
        "type": resource.ref.type,
        "title": resource.ref.title,
        "nodes": resource.nodes,
        "via": "query" if resource.has_new_answer else "",
        "because": [" ".join(cause) for cause in resource.because or ()],
        "parameters": parameters,
    }


def _shift_object(shift: FindingShift) -> Cells:
    finding = shift.finding
    return {
        "change": shift.verb,
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "type": finding.main.export_type,
        "message": finding.message,
        "rows_before": shift.before,
        "rows_after": shift.after,
    }


# The table. Each function that formats a part of it returns "" if it has nothing to show.


def _format_table(terminal: Terminal, text: DifferenceText) -> str:
    return join_blocks(
        terminal.paragraph(text.difference.description),
        _format_lists(terminal, text, STOPS, LOSSES),
        _format_moves_by_type(terminal, text),
        _format_moves_by_node(terminal, text),
        _format_lists(terminal, text, PARAMETERS, SENDERS),
        _format_shifts(terminal, text.difference.shifts),
        _format_resources(terminal, text),
        _format_file_diffs(terminal, text),
        format_difference_remarks(terminal, text),
        terminal.paragraph(text.summary()),
    )


def _and_more(more: int, option: str = "--format json") -> str:
    """Return a last line for a list that leaves out `more` items, or "" if it has them all."""
    return f"\n  ... and {more:,} more; {option} lists them." if more > 0 else ""


def _format_lists(terminal: Terminal, text: DifferenceText, *headings: str) -> str:
    blocks = []
    for heading in headings:
        shown, rest = text.lists[heading][:_ITEMS_SHOWN], text.lists[heading][_ITEMS_SHOWN:]
        blocks.append(terminal.bullets(heading, shown) + _and_more(len(rest)))
    return join_blocks(*blocks)


def _format_moves_by_type(terminal: Terminal, text: DifferenceText) -> str:
    """Return a table of the moves of each resource type, if there are several types.

    The rarest come first: among a thousand lost host keys, one lost pool member matters.
    """
    if text.moves["type"].nunique() < 2:
        return ""
    lines = []
    for (type_, change), nodes in text.moves.groupby(["type", "change"], observed=True)["node"]:
        receivers = sorted(map(text.short_name, nodes.unique()))
        lines.append((len(nodes), type_, PAST_TENSE[str(change)], some(receivers, 6)))
    body = [(type_, f"{number:,} {verb}", nodes) for number, type_, verb, nodes in sorted(lines)]
    return terminal.table(["type", "change", "on"], body)


def _format_moves_by_node(terminal: Terminal, text: DifferenceText) -> str:
    body = []
    for certname in text.moved_nodes[:_ITEMS_SHOWN]:
        first, *others = text.moves_of(certname)
        body += [(text.short_name(certname), *first), *(("", *way) for way in others)]
    table = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    return table + _and_more(len(text.moved_nodes) - _ITEMS_SHOWN, "--format csv")


def _format_shifts(terminal: Terminal, shifts: list[FindingShift]) -> str:
    """Return the list "Findings", with those that begin or grow first."""
    in_order = sorted(shifts, key=lambda shift: not shift.is_worse)
    lines = [format_shift(terminal, shift) for shift in in_order]
    return "\n".join(["Findings", *lines]) if lines else ""


def _format_resources(terminal: Terminal, text: DifferenceText) -> str:
    if not (text.resources and text.difference.resources):
        return ""
    shown = text.resources if text.difference.resources.lists_all else text.resources[:_ITEMS_SHOWN]
    blocks = [RESOURCES, *(text.format_resource(terminal, resource) for resource in shown)]
    return "\n".join(blocks) + _and_more(len(text.resources) - len(shown), "--resources")


def _format_file_diffs(terminal: Terminal, text: DifferenceText) -> str:
    """Return how the text of concat files changes, if --diff asked for that."""
    if text.difference.diffs == [] and not text.resources:
        is_preview = text.difference.resources is not None
        return "--diff has no text to show." if is_preview else "No concat file would change."
    diffs = text.difference.diffs or []
    blocks = [text.format_file_diff(terminal, diff) for diff in diffs[:_ITEMS_SHOWN]]
    return join_blocks(*blocks) + _and_more(len(diffs) - len(blocks))


def format_difference_remarks(terminal: Terminal, text: DifferenceText) -> str:
    """Return the lists of temporary failures, of what was not checked, and of notices."""
    return join_blocks(
        _format_lists(terminal, text, PAUSES, NOT_CHECKED),
        terminal.bullets(BLIND_SPOTS, text.difference.blind_spots),
        terminal.bullets("Notices", text.difference.caveats),
    )
