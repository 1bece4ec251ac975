"""A simulation as a table, CSV or JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from pdbaudit.change.effects import GAINS, LOSES, MAY_GAIN, MAY_LOSE
from pdbaudit.change.simulate import Simulation
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.compare.findings import FindingShift
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.model.exports import Copy, Export
from pdbaudit.model.flows import Flows
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.terminal import Terminal, blocks
from pdbaudit.views.excerpts import short_names
from pdbaudit.views.rows import NO_ORIGIN, origin_cells

FORMAT_VERSION = 1
COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")
FINDING_COLUMNS = ("id", "check", "severity")
MOST_NODES = 12
MOST_ITEMS = 3


def node_rows(simulation: Simulation) -> Iterator[dict[str, Any]]:
    """What stops a compile, and then each node's gains and losses."""
    for node, export, reason, certain in simulation.stops:
        yield _row(node, "stops" if certain else "may stop", export, reason)
    for node in _receivers(simulation):
        for kind, rows in _changes(simulation):
            for origin in rows.to(node).origin:
                yield _row(node, kind, origin)


def _row(node: Node, change: str, origin: Export | Copy | None, reason: str = "") -> dict[str, Any]:
    own = isinstance(origin, Export) and origin.node is node
    cells = {"node": node.name, "change": change, "own": own, "reason": reason}
    cells |= NO_ORIGIN | origin_cells(origin)
    return {column: cells[column] for column in COLUMNS}


def _changes(simulation: Simulation) -> list[tuple[str, Flows]]:
    return [*simulation.effect.rows.items(), (LOSES, simulation.effect.dropped)]


def _receivers(simulation: Simulation) -> list[Node]:
    return sorted(set().union(*(rows.receivers for _, rows in _changes(simulation))))


def totals(simulation: Simulation) -> dict[str, int]:
    found = Counter(nodes=len(simulation.effect.touched_nodes))
    for kind, rows in _changes(simulation):
        name, own = kind.replace(" ", "_"), len(rows.within_a_node())
        found[name] += len(rows) - own
        found[f"{name}_own"] += own
    return {**found, "stops": len({stop.node for stop in simulation.stops if stop.certain})}


def write_csv(stream: TextIO, simulation: Simulation) -> None:
    def records() -> Iterator[dict[str, Any]]:
        for shift in simulation.shifts:
            cells = {"change": f"finding {shift.verb}", "reason": shift.finding.message}
            yield _shift_record(shift) | cells
        for row in node_rows(simulation):
            yield row | {"own": str(row["own"]).lower()}

    as_csv.write_csv(stream, (*COLUMNS, *FINDING_COLUMNS), records())


def write_json(stream: TextIO, simulation: Simulation) -> None:
    head: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": simulation.fleet.catalogs.origin,
        "change": simulation.description,
        "totals": totals(simulation),
        "findings": [_shift_record(shift) for shift in simulation.shifts],
        "notices": simulation.caveats,
    }
    if simulation.diffs is not None:
        head["diffs"] = [
            {"path": path, "nodes": certnames(nodes), "diff": text}
            for path, nodes, text in simulation.diffs
        ]
    as_json.write_head(stream, head, "rows")
    as_json.write_array(stream, map(as_json.dumps, node_rows(simulation)), indent="  ")
    stream.write("}\n")


def _shift_record(shift: FindingShift) -> dict[str, Any]:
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


def write_table(stream: TextIO, simulation: Simulation) -> None:
    terminal, names = Terminal(stream), short_names(simulation.fleet.nodes)
    text = blocks(
        terminal.paragraph(simulation.description),
        _stops(terminal, simulation, names),
        _nodes(terminal, simulation, names),
        _findings(terminal, simulation.shifts),
        *_diffs(terminal, simulation, names),
        terminal.bullets("Notices", simulation.caveats),
        terminal.paragraph(summary(simulation)),
    )
    stream.write(text + "\n")


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}


def _stops(terminal: Terminal, simulation: Simulation, names: dict[Node, str]) -> str:
    alike = grouped(simulation.stops, lambda stop: (stop.certain, stop.reason))
    causes = []
    for (certain, reason), stops in alike.items():
        nodes = some(stops, shown=lambda stop: names[stop.node])
        causes.append(f"{nodes} {'would' if certain else 'may'} stop: {reason}.")
    text = terminal.bullets("Compiles that fail", causes[:MOST_NODES])
    if len(causes) > MOST_NODES:
        text += f"\n  ... and {len(causes) - MOST_NODES:,} more; --format csv lists them."
    return text


def _nodes(terminal: Terminal, simulation: Simulation, names: dict[Node, str]) -> str:
    nodes, body = _receivers(simulation), []
    for node in nodes[:MOST_NODES]:
        name = names[node]
        for kind, alike in grouped(_changes(simulation), lambda change: change[0]).items():
            rows = Flows.joined(each.to(node) for _, each in alike)
            for part, suffix in ((rows.within_a_node(), " its own"), (rows.between_nodes(), "")):
                if part:
                    titles = some(list(part.origin), MOST_ITEMS, shown=lambda each: each.title)
                    body.append([name, kind + suffix, len(part), titles])
                    name = ""
    text = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    if (more := len(nodes) - MOST_NODES) > 0:
        text += f"\n  ... and {count(more, 'more node')}; --format csv lists them."
    return text


def _findings(terminal: Terminal, shifts: list[FindingShift]) -> str:
    lines = []
    for shift in sorted(shifts, key=lambda each: not each.is_worse):
        finding = shift.finding
        text = f"{finding.severity}  {finding.check}  {finding.message}"
        if shift.before and shift.after and shift.before != shift.after:
            text += f" (from {shift.before:,} rows to {shift.after:,})"
        lines.append(terminal.paragraph(text, f"  {shift.verb}".ljust(11)))
    return "\n".join(["Findings", *lines]) if lines else ""


def _diffs(terminal: Terminal, simulation: Simulation, names: dict[Node, str]) -> Iterator[str]:
    if simulation.diffs == []:
        yield "No concat file would change."
    diffs = simulation.diffs or []
    for path, nodes, text in diffs[:MOST_NODES]:
        heading = terminal.paint(printable(f"{path} on {some(map(names.get, nodes))}"), "bold")
        yield heading + "\n" + printable(text, keep="\n\t").removesuffix("\n")
    if (more := len(diffs) - MOST_NODES) > 0:
        yield f"... and {count(more, 'more diff')}; --format json has them all."


def summary(simulation: Simulation) -> str:
    found, parts = totals(simulation), []
    words = {GAINS: "gained", LOSES: "lost", MAY_GAIN: "perhaps gained", MAY_LOSE: "perhaps lost"}
    for kind, word in words.items():
        flows, own = (found[kind.replace(" ", "_") + end] for end in ("", "_own"))
        counted = [count(flows, "flow")] * bool(flows) + [count(own, "own export")] * bool(own)
        parts += [f"{' and '.join(counted)} {word}"] if counted else []
    moves = ", ".join(parts) or "nothing gained or lost"
    text = f"Changed on {count(found['nodes'], 'node')}: {moves}."
    if found["stops"]:
        text += f" {count(found['stops'], 'node')} would not compile."
    verbs = Counter(shift.verb for shift in simulation.shifts)
    moved = [f"{count(n, 'finding')} {verb if n == 1 else verb[:-1]}" for verb, n in verbs.items()]
    return f"{text} {', '.join(moved) or 'No finding ends or begins'}."
