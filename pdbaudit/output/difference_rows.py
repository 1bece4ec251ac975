"""A difference between two fleets, as rows and totals."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.changes.flows import CHANGES, GAINS, LOSES, AlteredCopy, Move
from pdbaudit.changes.losses import OWN
from pdbaudit.checks.findings import Finding
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fleet.exports import Copy, Export
from pdbaudit.fleet.flows import Flow
from pdbaudit.output.rows import NO_ORIGIN, origin_cells

NODE_COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")


def via_column(difference: FleetDifference) -> tuple[str, ...]:
    """A simulation changes collectors only."""
    return ("via",) if difference.is_observed else ()


def worse_findings(difference: FleetDifference) -> list[Finding]:
    """Those that begin or grow, each led by the site's own code."""
    own_code = OwnCode(difference.after, difference.policy)
    return [own_code.leading(shift.finding) for shift in difference.shifts if shift.is_worse]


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
    return cells | NO_ORIGIN | origin_cells(flow.origin)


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
