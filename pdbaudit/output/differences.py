"""What `simulate`, `diff` and `preview` print: the difference between two fleets.

A difference has *moves* (flows that are gained, lost or changed), *shifts* (findings that begin,
grow, shrink or end) and *stops* (compiles that fail). This file makes rows, JSON and a table of
them. The `describe_` functions return sentences, which Markdown and SARIF use too.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from pdbaudit.changes.difference import MAY_GAIN, MAY_LOSE, AlteredCopy, FleetDifference, Move, Stop
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.losses import Loss
from pdbaudit.changes.sharing import CHANGES, GAINS, LOSES, OWN
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.output.flows import origin_cells, short_names
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, write_csv, write_json

FORMAT_VERSION = 1
_NODE_COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")
_ITEMS_SHOWN = 12
_PAST_TENSE = {
    GAINS: "gained",
    LOSES: "lost",
    CHANGES: "changed",
    MAY_GAIN: "perhaps gained",
    MAY_LOSE: "perhaps lost",
}
ShortNames = dict[str, str]  # by certname


def write_difference(
    stream: TextIO, difference: FleetDifference, output_format: str, show_values: bool
) -> None:
    """Write the difference as "table", "csv" or "json"."""
    if output_format == "table":
        stream.write(_format_table(Terminal(stream), difference, show_values) + "\n")
        return
    # A simulation changes only collectors, so it has no column `via`.
    via = ["via"] if difference.is_observed else []
    if output_format == "csv":
        columns = [*_NODE_COLUMNS, "id", "check", "severity", *via]
        write_csv(stream, Listing(columns, _csv_rows(difference, show_values)))
    else:
        rows = Listing([*_NODE_COLUMNS, *via], _node_rows(difference, show_values))
        write_json(stream, {**_json_members(difference), "rows": rows})


# Rows and JSON


def _csv_rows(difference: FleetDifference, show_values: bool) -> Iterator[Cells]:
    """Yield a row for each finding that changes, and then the rows of the nodes."""
    for shift in difference.shifts:
        change = f"finding {shift.verb}"
        yield {**_shift_object(shift), "change": change, "reason": shift.finding.message}
    for row in _node_rows(difference, show_values):
        yield {**row, "own": "true" if row["own"] else "false"}


def _node_rows(difference: FleetDifference, show_values: bool) -> Iterator[Cells]:
    """Yield the compiles that fail, the nodes left with nothing, and then each node's moves."""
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
    for _, moves in moves_by_node(difference):
        for change, flows in moves:
            leaks = set(difference.leaks.to(flows.receivers[0]).exports) if change == LOSES else ()
            for flow in flows:
                if flow.export in leaks:
                    reason = "it was a leak"
                elif flow.collected_at.via == "query" and not difference.is_observed:
                    reason = "read by a query"
                else:
                    reason = _describe_alteration(flow.copy, show_values)
                yield _flow_row(flow, change, reason)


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


def moves_by_node(difference: FleetDifference) -> Iterator[tuple[str, list[Move]]]:
    """Yield each certname, in order, with the moves of the flows to that node."""
    # Each fleet has its own Node for a certname, so the moves are matched by name.
    by_certname = defaultdict(list)
    for change, flows in difference.moves:
        for node in flows.receivers:
            by_certname[node.name].append((change, flows, node))
    for certname in sorted(by_certname):
        yield certname, [(change, flows.to(node)) for change, flows, node in by_certname[certname]]


def _json_members(difference: FleetDifference) -> Cells:
    """Return all the members of the JSON object but for `rows`."""
    members: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": difference.after.catalogs.origin,
        "change": difference.description,
        "totals": _count_totals(difference),
        "findings": [_shift_object(shift) for shift in difference.shifts],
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
    if difference.diffs is not None:
        members["diffs"] = [
            {"path": path, "nodes": certnames(nodes), "diff": text}
            for path, nodes, text in difference.diffs
        ]
    return members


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


def _count_totals(difference: FleetDifference) -> Counter[str]:
    """Count the changed nodes, the failing compiles, the ended leaks and each kind of move.

    For each kind, "gains" counts flows between nodes, and "gains_own" a node's own exports.
    """
    totals = Counter(nodes=0)
    if difference.is_observed:
        for change in (GAINS, LOSES, CHANGES):
            totals[change] = totals[f"{change}_own"] = 0
    changed_nodes = {node.name for node in difference.edited}
    for change, flows in difference.moves:
        key = change.replace(" ", "_")
        own = len(flows.within_a_node())
        totals[key] += len(flows) - own
        totals[f"{key}_own"] += own
        changed_nodes.update(node.name for node in flows.receivers)
    totals["nodes"] = len(changed_nodes)
    totals["stops"] = len({stop.node for stop in difference.stops if stop.certain})
    totals["leaks_ended"] = totals[LOSES] + totals[f"{LOSES}_own"] - len(difference.wanted_lost)
    return totals


# Sentences


def worse_findings(difference: FleetDifference) -> list[Finding]:
    """Return the findings that begin or grow, with advice that starts at the site's own code."""
    own_code = OwnCode(difference.after, difference.policy)
    return [own_code.lead_advice(shift.finding) for shift in difference.shifts if shift.is_worse]


def short_names_in(difference: FleetDifference) -> ShortNames:
    """Return the name to show for each node of either fleet."""
    nodes = {node.name: node for node in (*difference.before.nodes, *difference.after.nodes)}
    return {node.name: name for node, name in short_names(list(nodes.values())).items()}


def describe_stops(stops: Sequence[Stop], names: ShortNames) -> list[str]:
    """Return a sentence for each reason why compiles fail, with the nodes that it stops."""
    sentences = []
    for (certain, reason), group in grouped(stops, lambda s: (s.certain, s.reason)).items():
        nodes = some([names[stop.node.name] for stop in group])
        sentences.append(f"{nodes} {'would' if certain else 'may'} stop: {reason.rstrip('.')}.")
    return sentences


def describe_loss(loss: Loss, names: ShortNames) -> str:
    return f"{some([names[certname] for certname in loss.nodes])}: {loss.reason}."


def describe_unchecked_nodes(difference: FleetDifference, names: ShortNames) -> list[str]:
    reasons = difference.unchecked_nodes
    sentences = []
    for reason, nodes in grouped(reasons, lambda certname: reasons[certname]).items():
        sentences.append(f"{some([names[certname] for certname in nodes])}: {reason}.")
    return sentences


def describe_new_senders(difference: FleetDifference, names: ShortNames) -> list[str]:
    return [sender.sentence(lambda certname: names[certname]) for sender in difference.new_senders]


def describe_changed_parameters(difference: FleetDifference, show_values: bool) -> list[str]:
    """Return a line such as "Host[a, b]: ip" for the copies of a type that change in one way."""
    titles = defaultdict(set)
    for change, flows in difference.moves:
        if change == CHANGES:
            for copy in flows.copy.distinct:
                titles[copy.type, _describe_alteration(copy, show_values)].add(copy.title)
    return [f"{type_}[{some(sorted(names))}]: {how}" for (type_, how), names in titles.items()]


def _describe_alteration(copy: Copy | None, show_values: bool) -> str:
    """Return the parameters that change in this copy, or an empty string if none do."""
    if not isinstance(copy, AlteredCopy):
        return ""
    if not show_values:
        return ", ".join(copy.altered)
    changes = []
    for name in copy.altered:
        old, new = _format_value(copy.was.get(name)), _format_value(copy.parameters.get(name))
        changes.append(f"{name}: {old} -> {new}")
    return "; ".join(changes)


def _format_value(value: Any) -> str:
    return "undef" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)


def summarize_moves(moves: list[Move]) -> Iterator[tuple[str, int, str]]:
    """Yield each way in which one node's flows change, how many do, and a few of their titles."""
    for change, flows in _join_by_change(moves).items():
        from_others = flows.between_nodes()
        parts = {
            f"{change} its own": flows.within_a_node(),
            change: from_others.unless(collected_at=lambda at: at.via == "query"),
            f"{change} by query": from_others.where(collected_at=lambda at: at.via == "query"),
        }
        for label, part in parts.items():
            if part:
                yield label, len(part), some([origin.title for origin in part.origin if origin])


def _join_by_change(moves: list[Move]) -> dict[str, Flows]:
    """Return all the gained flows together, all the lost flows, and so on."""
    joined = {}
    for change, group in grouped(moves, lambda move: move[0]).items():
        joined[change] = Flows.joined(flows for _, flows in group)
    return joined


def summarize_difference(difference: FleetDifference) -> str:
    """Return the closing sentences, which count all that changes."""
    totals = _count_totals(difference)
    clauses = []
    for change, verb in _PAST_TENSE.items():
        key = change.replace(" ", "_")
        if change == LOSES:
            clauses.append(count_wanted_losses(difference))
            if totals["leaks_ended"]:
                clauses.append(f"{count(totals['leaks_ended'], 'leaked flow')} ended")
        else:
            clauses.append(_count_moved(totals[key], totals[f"{key}_own"], verb))
    moves = ", ".join(clause for clause in clauses if clause) or "nothing gained or lost"

    sentences = [f"Changed on {count(totals['nodes'], 'node')}: {moves}."]
    if not totals["nodes"] and difference.is_observed:
        sentences = ["No flow changes."]
    if totals["stops"]:
        sentences.append(f"{count(totals['stops'], 'node')} would not compile.")
    if left_with_nothing := count_nodes_left_with_nothing(difference):
        sentences.append(f"{left_with_nothing}.")
    shifts = []
    for verb, number in Counter(shift.verb for shift in difference.shifts).items():
        shifts.append(count(number, f"finding {verb}", f"findings {verb.removesuffix('s')}"))
    sentences.append(f"{', '.join(shifts) or 'No finding ends or begins'}.")
    if difference.unchecked_nodes:
        sentences.append(f"Not checked: {count(len(difference.unchecked_nodes), 'node')}.")
    if difference.is_partial:
        sentences.append("This is partial.")
    return " ".join(sentences)


def _count_moved(flows: int, own: int, verb: str) -> str:
    """Return a clause such as "2 flows and 1 own export lost", or "" if both numbers are 0."""
    counted = []
    if flows:
        counted.append(count(flows, "flow"))
    if own:
        counted.append(count(own, "own export"))
    return f"{' and '.join(counted)} {verb}" if counted else ""


def count_wanted_losses(difference: FleetDifference) -> str:
    """Return a clause that counts the lost flows which were not leaks, or "" if there are none."""
    own = len(difference.wanted_lost.within_a_node())
    return _count_moved(len(difference.wanted_lost) - own, own, "lost")


def count_nodes_left_with_nothing(difference: FleetDifference) -> str:
    """Return a clause such as "2 nodes left with nothing", or "" if no node is."""
    nodes = {certname for loss in difference.left_with_nothing for certname in loss.nodes}
    if not nodes:
        return ""
    clause = f"{count(len(nodes), 'node')} left with nothing"
    if all(loss.is_passing for loss in difference.left_with_nothing):
        return f"{clause} until the exporters have run"
    return clause


# The table. Each function that formats a part of it returns "" if it has nothing to show.


def _format_table(terminal: Terminal, difference: FleetDifference, show_values: bool) -> str:
    names = short_names_in(difference)
    losses = [describe_loss(loss, names) for loss in difference.left_with_nothing]
    changed_parameters = describe_changed_parameters(difference, show_values)
    return join_blocks(
        terminal.paragraph(difference.description),
        _format_list(terminal, "Compiles that fail", describe_stops(difference.stops, names)),
        _format_list(terminal, "Left with nothing", losses),
        _format_moves_by_type(terminal, difference, names),
        _format_moves_by_node(terminal, difference, names),
        _format_list(terminal, "Changed parameters", changed_parameters),
        _format_list(terminal, "New senders", describe_new_senders(difference, names)),
        _format_shifts(terminal, difference.shifts),
        _format_file_diffs(terminal, difference, names),
        format_difference_remarks(terminal, difference),
        terminal.paragraph(summarize_difference(difference)),
    )


def _format_list(terminal: Terminal, heading: str, items: Sequence[str]) -> str:
    text = terminal.bullets(heading, items[:_ITEMS_SHOWN])
    if len(items) > _ITEMS_SHOWN:
        text += f"\n  ... and {len(items) - _ITEMS_SHOWN:,} more; --format json lists them."
    return text


def _format_moves_by_type(
    terminal: Terminal, difference: FleetDifference, names: ShortNames
) -> str:
    """Return a table of the moves of each resource type, if there are several types.

    The rarest come first: among a thousand lost host keys, one lost pool member matters.
    """
    lines = []
    for change, flows in _join_by_change(difference.moves).items():
        for type_, of_type in flows.grouped(flows.origin.mapped(lambda origin: origin.type)):
            receivers = sorted(names[node.name] for node in of_type.receivers)
            lines.append((len(of_type), type_, _PAST_TENSE[change], some(receivers, 6)))
    if len({type_ for _, type_, _, _ in lines}) < 2:
        return ""
    body = [(type_, f"{number:,} {verb}", nodes) for number, type_, verb, nodes in sorted(lines)]
    return terminal.table(["type", "change", "on"], body)


def _format_moves_by_node(
    terminal: Terminal, difference: FleetDifference, names: ShortNames
) -> str:
    body = []
    for certname, moves in islice(moves_by_node(difference), _ITEMS_SHOWN):
        name = names[certname]
        for change, number, titles in summarize_moves(moves):
            body.append([name, change, number, titles])
            name = ""
    text = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    if (more := count_receivers(difference) - _ITEMS_SHOWN) > 0:
        text += f"\n  ... and {count(more, 'more node')}; --format csv lists them."
    return text


def count_receivers(difference: FleetDifference) -> int:
    """Return the number of nodes whose flows change."""
    return len({node.name for _, flows in difference.moves for node in flows.receivers})


def _format_shifts(terminal: Terminal, shifts: list[FindingShift]) -> str:
    """Return the list "Findings", with those that begin or grow first."""
    lines = []
    for shift in sorted(shifts, key=lambda shift: not shift.is_worse):
        finding = shift.finding
        text = f"{finding.severity}  {finding.check}  {finding.message}"
        if shift.before and shift.after and shift.before != shift.after:
            text += f" (from {shift.before:,} rows to {shift.after:,})"
        lines.append(terminal.paragraph(text, f"  {shift.verb}".ljust(11)))
    return "\n".join(["Findings", *lines]) if lines else ""


def _format_file_diffs(terminal: Terminal, difference: FleetDifference, names: ShortNames) -> str:
    """Return how the text of concat files changes, if --diff asked for that."""
    if difference.diffs is None:
        return ""
    blocks = []
    for path, nodes, text in difference.diffs[:_ITEMS_SHOWN]:
        where = some([names[node.name] for node in nodes])
        heading = terminal.paint(printable(f"{path} on {where}"), "bold")
        blocks.append(heading + "\n" + printable(text, keep="\n\t").removesuffix("\n"))
    if (more := len(difference.diffs) - _ITEMS_SHOWN) > 0:
        blocks.append(f"... and {count(more, 'more diff')}; --format json has them all.")
    return join_blocks(*blocks) or "No concat file would change."


def format_difference_remarks(terminal: Terminal, difference: FleetDifference) -> str:
    """Return the lists of passing failures, of nodes that were not checked, and of notices."""
    names = short_names_in(difference)
    pauses = describe_stops(difference.pauses, names)
    return join_blocks(
        _format_list(terminal, "Compiles that fail only until the exporters have run", pauses),
        _format_list(terminal, "Not checked", describe_unchecked_nodes(difference, names)),
        terminal.bullets("Notices", difference.caveats),
    )
