"""A difference between two fleets, as rows, as JSON and as text for people."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.fleets import FleetDifference, Stop
from pdbaudit.changes.flows import CHANGES, GAINS, LOSES, MAY_GAIN, MAY_LOSE, AlteredCopy, Move
from pdbaudit.changes.losses import OWN, Loss
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.output.flows import origin_cells, short_names
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Listing, write_csv, write_json

NODE_COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")


def via_column(difference: FleetDifference) -> tuple[str, ...]:
    """A simulation changes collectors only."""
    return ("via",) if difference.is_observed else ()


def worse_findings(difference: FleetDifference) -> list[Finding]:
    """Those that begin or grow, each led by the site's own code."""
    own_code = OwnCode(difference.after, difference.policy)
    return [own_code.lead_advice(shift.finding) for shift in difference.shifts if shift.is_worse]


def moves_by_node(difference: FleetDifference) -> Iterator[tuple[str, list[Move]]]:
    """In order of certname. The two fleets' nodes are alike in nothing else."""
    reaching = defaultdict(list)
    for kind, rows in difference.moves:
        for node in rows.receivers:
            reaching[node.name].append((kind, rows, node))
    for certname in sorted(reaching):
        yield certname, [(kind, rows.to(node)) for kind, rows, node in reaching[certname]]


def node_rows(difference: FleetDifference, show_values: bool) -> Iterator[dict[str, Any]]:
    """What stops a compile, and then each node's gains, losses and changes."""
    columns = (*NODE_COLUMNS, *via_column(difference))
    for node, export, reason, certain in difference.stops:
        cells = _cells(Flow(export, node), "stops" if certain else "may stop")
        cells |= {"reason": reason, "via": ""}
        yield {column: cells[column] for column in columns}
    nodes = {node.name: node for node in difference.after.nodes}
    for loss in difference.left_with_nothing:
        for certname in loss.nodes:
            cells = _cells(Flow(receiver=nodes[certname]), "left with nothing")
            cells |= {"type": loss.route.type, "reason": loss.reason}
            cells["own"] = loss.route.via == OWN
            cells["via"] = "query" if loss.route.via == "query" else "collector"
            yield {column: cells[column] for column in columns}
    for _, moves in moves_by_node(difference):
        for kind, rows in moves:
            leaks = set()
            if kind == LOSES:
                leaks = set(difference.leaks.to(rows.receivers[0]).exports)
            for flow in rows:
                cells = _cells(flow, kind) | {"reason": alterations(flow.copy, show_values)}
                if flow.export in leaks:
                    cells["reason"] = "it was a leak"
                elif flow.collected_at.via == "query" and "via" not in columns:
                    cells["reason"] = "read by a query"
                yield {column: cells[column] for column in columns}


def _cells(flow: Flow, change: str) -> dict[str, Any]:
    assert flow.receiver
    own = isinstance(flow.export, Export) and flow.export.node is flow.receiver
    cells = {"node": flow.receiver.name, "change": change, "own": own, "via": flow.collected_at.via}
    return (
        cells
        | dict.fromkeys(("type", "title", "exporter", "exported_at"), "")
        | origin_cells(flow.origin)
    )


def alterations(copy: Copy | None, show_values: bool) -> str:
    """The parameters in which a copy changes."""
    if not isinstance(copy, AlteredCopy):
        return ""
    if not show_values:
        return ", ".join(copy.altered)
    parts = []
    for name in copy.altered:
        old, new = (_shown(values.get(name)) for values in (copy.was, copy.parameters))
        parts.append(f"{name}: {old} -> {new}")
    return "; ".join(parts)


def _shown(value: Any) -> str:
    return "undef" if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)


def totals(difference: FleetDifference) -> dict[str, int]:
    nodes = {node.name for node in difference.edited}
    found = Counter(nodes=0)
    for kind in (GAINS, LOSES, CHANGES) if difference.is_observed else ():
        found.update({kind: 0, f"{kind}_own": 0})
    for kind, rows in difference.moves:
        name, own = kind.replace(" ", "_"), len(rows.within_a_node())
        found[name] += len(rows) - own
        found[f"{name}_own"] += own
        nodes.update(node.name for node in rows.receivers)
    stopped = {stop.node for stop in difference.stops if stop.certain}
    leaks_ended = found[LOSES] + found[f"{LOSES}_own"] - len(difference.wanted_lost)
    return {**found, "nodes": len(nodes), "stops": len(stopped), "leaks_ended": leaks_ended}


def shift_record(shift: FindingShift) -> dict[str, Any]:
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


FORMAT_VERSION = 1
FINDING_COLUMNS = ("id", "check", "severity")


def write_difference(
    stream: TextIO, difference: FleetDifference, output_format: str, show_values: bool
) -> None:
    writers = {"table": _write_table, "csv": _write_csv, "json": _write_json}
    writers[output_format](stream, difference, show_values)


def _write_csv(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    def records() -> Iterator[dict[str, Any]]:
        for shift in difference.shifts:
            cells = {"change": f"finding {shift.verb}", "reason": shift.finding.message}
            yield shift_record(shift) | cells
        for row in node_rows(difference, show_values):
            yield row | {"own": str(row["own"]).lower()}

    write_csv(
        stream, Listing((*NODE_COLUMNS, *FINDING_COLUMNS, *via_column(difference)), records())
    )


def _write_json(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    head: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": difference.after.catalogs.origin,
        "change": difference.description,
        "totals": totals(difference),
        "findings": [shift_record(shift) for shift in difference.shifts],
        "notices": difference.caveats,
    }
    if difference.is_observed:
        head |= _observations(difference)
    if difference.diffs is not None:
        head["diffs"] = [
            {"path": path, "nodes": certnames(nodes), "diff": text}
            for path, nodes, text in difference.diffs
        ]
    write_json(stream, head | {"rows": Listing((), node_rows(difference, show_values))})


def _observations(difference: FleetDifference) -> dict[str, Any]:
    return {
        "partial": difference.is_partial,
        "new_senders": [sender.record() for sender in difference.new_senders],
        "passing_failures": [{"node": s.node.name, "reason": s.reason} for s in difference.pauses],
        "not_checked": [
            {"node": name, "reason": why} for name, why in difference.unchecked_nodes.items()
        ],
    }


MOST_NODES = 12
MOST_ITEMS = 3
_WORDS = {
    GAINS: "gained",
    LOSES: "lost",
    CHANGES: "changed",
    MAY_GAIN: "perhaps gained",
    MAY_LOSE: "perhaps lost",
}
Names = dict[str, str]  # the short name of each certname


def _write_table(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    terminal, names = Terminal(stream), names_in(difference)
    left = left_with_nothing(difference.left_with_nothing, names)
    text = join_blocks(
        terminal.paragraph(difference.description),
        _listed(terminal, "Compiles that fail", failures(difference.stops, names)),
        _listed(terminal, "Left with nothing", left),
        _types(terminal, difference, names),
        _nodes(terminal, difference, names),
        _listed(terminal, "Changed parameters", changed_parameters(difference, show_values)),
        _listed(terminal, "New senders", new_senders(difference, names)),
        _findings(terminal, difference.shifts),
        *_diffs(terminal, difference, names),
        format_difference_remarks(terminal, difference),
        terminal.paragraph(summarize_difference(difference)),
    )
    stream.write(text + "\n")


def names_in(difference: FleetDifference) -> Names:
    nodes: dict[str, Node] = {}
    for fleet in (difference.before, difference.after):
        nodes |= {node.name: node for node in fleet.nodes}
    return {node.name: name for node, name in short_names(list(nodes.values())).items()}


def _listed(terminal: Terminal, heading: str, items: Sequence[str]) -> str:
    text = terminal.bullets(heading, items[:MOST_NODES])
    if len(items) > MOST_NODES:
        text += f"\n  ... and {len(items) - MOST_NODES:,} more; --format json lists them."
    return text


def failures(stops: Sequence[Stop], names: Names) -> list[str]:
    causes = []
    for (certain, reason), alike in grouped(stops, lambda s: (s.certain, s.reason)).items():
        nodes = some([names[stop.node.name] for stop in alike])
        causes.append(f"{nodes} {'would' if certain else 'may'} stop: {reason.rstrip('.')}.")
    return causes


def left_with_nothing(losses: Sequence[Loss], names: Names) -> list[str]:
    lines = []
    for loss in losses:
        lines.append(f"{some([names[certname] for certname in loss.nodes])}: {loss.reason}.")
    return lines


def nodes_left_with_nothing(difference: FleetDifference) -> str:
    """Return how many nodes are left with nothing, as a clause, or nothing if none is."""
    nodes = set().union(*(loss.nodes for loss in difference.left_with_nothing))
    if not nodes:
        return ""
    clause = f"{count(len(nodes), 'node')} left with nothing"
    if all(loss.is_passing for loss in difference.left_with_nothing):
        return f"{clause} until the exporters have run"
    return clause


def moved(flows: int, own: int, word: str, noun: str = "flow") -> list[str]:
    """Return a clause such as "2 flows and 1 own export lost", or none if both numbers are 0."""
    counted = []
    if flows:
        counted.append(count(flows, noun))
    if own:
        counted.append(count(own, "own export"))
    return [f"{' and '.join(counted)} {word}"] if counted else []


def losses(difference: FleetDifference) -> list[str]:
    """Return clauses that count the wanted flows that are lost, and the leaks that end."""
    found, wanted = totals(difference), difference.wanted_lost
    own = len(wanted.within_a_node())
    clauses = moved(len(wanted) - own, own, "lost")
    return clauses + moved(found["leaks_ended"], 0, "ended", "leaked flow")


def node_lines(moves: list[Move]) -> Iterator[tuple[str, int, str]]:
    """For one node: what happens, to how many, and some of their titles."""
    for kind, alike in grouped(moves, lambda move: move[0]).items():
        rows = Flows.joined(each for _, each in alike)
        others = rows.between_nodes()
        parts = {
            " its own": rows.within_a_node(),
            "": others.unless(collected_at=lambda site: site.via == "query"),
            " by query": others.where(collected_at=lambda site: site.via == "query"),
        }
        for suffix, part in parts.items():
            if part:
                titles = some(list(part.origin), MOST_ITEMS, shown=lambda each: each.title)
                yield kind + suffix, len(part), titles


def _types(terminal: Terminal, difference: FleetDifference, names: Names) -> str:
    """Where types are mixed, the rarest first: among lost host keys, one pool member matters."""
    lines = []
    for kind, moves in grouped(difference.moves, lambda move: move[0]).items():
        flows = Flows.joined(rows for _, rows in moves)
        for type_, at in flows.origin.mapped(lambda origin: origin.type).groups.items():
            receivers = [names[node.name] for node in flows[at].receivers]
            lines.append((len(flows[at]), type_, _WORDS[kind], some(sorted(receivers), 6)))
    if len({type_ for _, type_, _, _ in lines}) < 2:
        return ""
    body = [(type_, f"{number:,} {word}", nodes) for number, type_, word, nodes in sorted(lines)]
    return terminal.table(["type", "change", "on"], body)


def _nodes(terminal: Terminal, difference: FleetDifference, names: Names) -> str:
    by_node, body = moves_by_node(difference), []
    for certname, moves in islice(by_node, MOST_NODES):
        for number, line in enumerate(node_lines(moves)):
            body.append(["" if number else names[certname], *line])
    text = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    if more := sum(1 for _ in by_node):
        text += f"\n  ... and {count(more, 'more node')}; --format csv lists them."
    return text


def changed_parameters(difference: FleetDifference, show_values: bool) -> list[str]:
    titles: dict[tuple[str, str], dict[str, None]] = {}
    for kind, rows in difference.moves:
        for copy in rows.copy.distinct if kind == CHANGES else ():
            titles.setdefault((copy.type, alterations(copy, show_values)), {})[copy.title] = None
    return [f"{type_}[{some(sorted(each))}]: {what}" for (type_, what), each in titles.items()]


def new_senders(difference: FleetDifference, names: Names) -> list[str]:
    return [sender.sentence(names.__getitem__) for sender in difference.new_senders]


def _findings(terminal: Terminal, shifts: list[FindingShift]) -> str:
    lines = []
    for shift in sorted(shifts, key=lambda each: not each.is_worse):
        finding = shift.finding
        text = f"{finding.severity}  {finding.check}  {finding.message}"
        if shift.before and shift.after and shift.before != shift.after:
            text += f" (from {shift.before:,} rows to {shift.after:,})"
        lines.append(terminal.paragraph(text, f"  {shift.verb}".ljust(11)))
    return "\n".join(["Findings", *lines]) if lines else ""


def _diffs(terminal: Terminal, difference: FleetDifference, names: Names) -> Iterator[str]:
    if difference.diffs == []:
        yield "No concat file would change."
    diffs = difference.diffs or []
    for path, nodes, text in diffs[:MOST_NODES]:
        where = some([names[node.name] for node in nodes])
        heading = terminal.paint(printable(f"{path} on {where}"), "bold")
        yield heading + "\n" + printable(text, keep="\n\t").removesuffix("\n")
    if (more := len(diffs) - MOST_NODES) > 0:
        yield f"... and {count(more, 'more diff')}; --format json has them all."


def not_checked(difference: FleetDifference, names: Names) -> list[str]:
    lines = []
    for reason, nodes in grouped(
        difference.unchecked_nodes, difference.unchecked_nodes.get
    ).items():
        lines.append(f"{some([names[each] for each in nodes])}: {reason}.")
    return lines


def format_difference_remarks(terminal: Terminal, difference: FleetDifference) -> str:
    names = names_in(difference)
    passing = failures(difference.pauses, names)
    return join_blocks(
        _listed(terminal, "Compiles that fail only until the exporters have run", passing),
        _listed(terminal, "Not checked", not_checked(difference, names)),
        terminal.bullets("Notices", difference.caveats),
    )


def summarize_difference(difference: FleetDifference) -> str:
    found, parts = totals(difference), []
    for kind, word in _WORDS.items():
        name = kind.replace(" ", "_")
        if kind == LOSES:
            parts += losses(difference)
        else:
            parts += moved(found.get(name, 0), found.get(f"{name}_own", 0), word)
    moves = ", ".join(parts) or "nothing gained or lost"
    text = f"Changed on {count(found['nodes'], 'node')}: {moves}."
    if not found["nodes"] and difference.is_observed:
        text = "No flow changes."
    if found["stops"]:
        text += f" {count(found['stops'], 'node')} would not compile."
    if clause := nodes_left_with_nothing(difference):
        text += f" {clause}."
    verbs = Counter(shift.verb for shift in difference.shifts)
    shifts = [f"{count(n, 'finding')} {verb if n == 1 else verb[:-1]}" for verb, n in verbs.items()]
    text += f" {', '.join(shifts) or 'No finding ends or begins'}."
    if difference.unchecked_nodes:
        text += f" Not checked: {count(len(difference.unchecked_nodes), 'node')}."
    return f"{text} This is partial." if difference.is_partial else text
