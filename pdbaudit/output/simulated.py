"""A simulation as a table, CSV or JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

import numpy as np

from pdbaudit.change.effects import GAINS, KINDS, LOSES, MAY_GAIN, MAY_LOSE
from pdbaudit.change.simulate import Prediction, Shift, Simulation
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.model.codes import NONE, codes, distinct
from pdbaudit.model.flows import Flows
from pdbaudit.output import as_csv, as_json, terminal
from pdbaudit.output.layout import paragraph, short_names, table
from pdbaudit.output.terminal import paint
from pdbaudit.views.rows import origin_cells

FORMAT_VERSION = 1
COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")
FINDING_COLUMNS = ("id", "check", "severity")
MOST_NODES = 12
MOST_ITEMS = 5


def node_rows(prediction: Prediction) -> Iterator[dict[str, Any]]:
    """What stops a compile, and then each node's gains and losses."""
    fleet = prediction.fleet

    def row(node: int, change: str, export: int, copy: int, reason: str = "") -> dict[str, Any]:
        own = export != NONE and fleet.exports[export].node == node
        cells = {"node": fleet.nodes[node].name, "change": change, "own": own, "reason": reason}
        cells |= origin_cells(fleet, export, copy)
        return {column: cells[column] for column in COLUMNS}

    for stop in prediction.stops:
        yield row(
            stop.node, "stops" if stop.certain else "may stop", stop.export, NONE, stop.reason
        )
    rows, kinds = _all_rows(prediction)
    order = np.argsort(rows.receiver, kind="stable")
    for (export, node, copy, _), kind in zip(rows[order], kinds[order], strict=True):
        yield row(node, KINDS[kind], export, copy)


def _all_rows(prediction: Prediction) -> tuple[Flows, np.ndarray]:
    effect = prediction.effect
    parts = [*map(effect.rows.__getitem__, KINDS), prediction.fleet.untraced[codes(effect.dropped)]]
    kinds = np.array([*range(len(KINDS)), KINDS.index(LOSES)], np.int8)
    return Flows.joined(parts), np.repeat(kinds, [len(part) for part in parts])


def totals(prediction: Prediction) -> dict[str, int]:
    effect = prediction.effect
    found: dict[str, int] = {}
    for kind, rows in effect.rows.items():
        own = int(np.count_nonzero(prediction.fleet.exporter[rows.export] == rows.receiver))
        name = kind.replace(" ", "_")
        found |= {name: len(rows) - own, f"{name}_own": own}
    found[LOSES] += len(effect.dropped)
    nodes = {*effect.nodes, *distinct(_all_rows(prediction)[0].receiver)}
    return {"nodes": len(nodes), **found, "stops": len(prediction.stopped)}


def write_csv(stream: TextIO, simulation: Simulation) -> None:
    def records() -> Iterator[dict[str, Any]]:
        for shift in simulation.shifts:
            cells = {"change": f"finding {shift.verb}", "reason": shift.finding.message}
            yield _shift_record(shift) | cells
        for row in node_rows(simulation.prediction):
            yield row | {"own": str(row["own"]).lower()}

    columns = (*COLUMNS, *FINDING_COLUMNS)
    as_csv.write_csv(stream, columns, ([each.get(c, "") for c in columns] for each in records()))


def write_json(stream: TextIO, simulation: Simulation) -> None:
    prediction = simulation.prediction
    head: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": prediction.fleet.catalogs.origin,
        "change": prediction.change.description,
        "totals": totals(prediction),
        "findings": [_shift_record(shift) for shift in simulation.shifts],
        "notices": simulation.caveats,
    }
    if simulation.diffs is not None:
        head["diffs"] = [
            {"path": path, "nodes": prediction.fleet.names(nodes), "diff": text}
            for path, nodes, text in simulation.diffs
        ]
    stream.write("{\n")
    stream.writelines(f"  {as_json.member(*item)},\n" for item in head.items())
    stream.write('  "rows": ')
    rows = ([as_json.member(*item) for item in row.items()] for row in node_rows(prediction))
    as_json.write_array(stream, rows, indent="  ")
    stream.write("\n}\n")


def _shift_record(shift: Shift) -> dict[str, Any]:
    finding = shift.finding
    return {
        "change": shift.verb,
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "type": finding.export_type,
        "message": finding.message,
        "rows_before": shift.before,
        "rows_after": shift.after,
    }


def write_table(stream: TextIO, simulation: Simulation) -> None:
    width, prediction = terminal.width(stream), simulation.prediction
    parts = [
        paragraph(printable(prediction.change.description), width),
        _stops(prediction, width),
        _nodes(prediction, width),
        _findings(simulation.shifts, width),
        *_diffs(stream, simulation),
        notices(simulation, width),
        paragraph(summary(simulation), width),
    ]
    stream.write("\n\n".join(filter(None, parts)) + "\n")


def _stops(prediction: Prediction, width: int) -> str:
    names, nodes = short_names(prediction.fleet), defaultdict(list)
    for stop in prediction.stops:
        nodes[stop.certain, stop.reason].append(names[stop.node])
    lines = [
        paragraph(
            printable(f"{some(on)} {'would' if sure else 'may'} stop: {reason}."), width, "  - "
        )
        for (sure, reason), on in islice(nodes.items(), MOST_NODES)
    ]
    if len(nodes) > MOST_NODES:
        lines.append(f"  ... and {len(nodes) - MOST_NODES:,} more; --format csv lists them.")
    return "\n".join(["Compiles that fail", *lines]) if lines else ""


def _nodes(prediction: Prediction, width: int) -> str:
    fleet, names = prediction.fleet, short_names(prediction.fleet)
    rows, kinds = _all_rows(prediction)
    nodes, body = distinct(rows.receiver), []
    for node in nodes[:MOST_NODES]:
        name, here = names[node], rows.receiver == node
        for kind in np.unique(kinds[here]).tolist():
            found = rows[here & (kinds == kind)]
            own = fleet.exporter[found.export] == node
            for part, suffix in ((found[own], " its own"), (found[~own], "")):
                if part:
                    titles = (origin_cells(fleet, e, copy)["title"] for e, _, copy, _ in part)
                    body.append(
                        [name, KINDS[kind] + suffix, len(part), some(titles, MOST_ITEMS - 2)]
                    )
                    name = ""
    text = table(["node", "change", "count", "titles"], body, width, indent=2) if body else ""
    if len(nodes) > MOST_NODES:
        text += (
            f"\n  ... and {count(len(nodes) - MOST_NODES, 'more node')}; --format csv lists them."
        )
    return text


def _findings(shifts: list[Shift], width: int) -> str:
    lines = []
    for shift in sorted(shifts, key=lambda each: each.after < each.before):
        finding = shift.finding
        text = f"{finding.severity}  {finding.check}  {finding.message}"
        if shift.before and shift.after:
            text += f" (from {shift.before:,} rows to {shift.after:,})"
        lines.append(paragraph(printable(text), width, f"  {shift.verb}".ljust(11)))
    return "\n".join(["Findings", *lines]) if lines else ""


def _diffs(stream: TextIO, simulation: Simulation) -> Iterator[str]:
    if simulation.diffs == []:
        yield "No concat file would change."
    names = short_names(simulation.prediction.fleet)
    for path, nodes, text in (simulation.diffs or [])[:MOST_NODES]:
        heading = printable(f"{path} on {some(names[node] for node in nodes)}")
        yield (
            paint(heading, "bold", stream) + "\n" + printable(text, keep="\n\t").removesuffix("\n")
        )
    if (more := len(simulation.diffs or []) - MOST_NODES) > 0:
        yield f"... and {count(more, 'more diff')}; --format json has them all."


def notices(simulation: Simulation, width: int) -> str:
    lines = [paragraph(printable(each), width, "  - ") for each in simulation.caveats]
    return "\n".join(["Notices", *lines]) if lines else ""


def summary(simulation: Simulation) -> str:
    found, parts = totals(simulation.prediction), []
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
