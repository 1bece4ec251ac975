"""A difference between two fleets, as CSV and JSON."""

from collections.abc import Iterator
from typing import Any, TextIO

from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.difference_rows import (
    NODE_COLUMNS,
    node_rows,
    shift_record,
    totals,
    via_column,
)

FORMAT_VERSION = 1
FINDING_COLUMNS = ("id", "check", "severity")


def write_csv(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    def records() -> Iterator[dict[str, Any]]:
        for shift in difference.shifts:
            cells = {"change": f"finding {shift.verb}", "reason": shift.finding.message}
            yield shift_record(shift) | cells
        for row in node_rows(difference, show_values):
            yield row | {"own": str(row["own"]).lower()}

    as_csv.write_csv(stream, (*NODE_COLUMNS, *FINDING_COLUMNS, *via_column(difference)), records())


def write_json(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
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
    as_json.write_head(stream, head, "rows")
    as_json.write_array(stream, map(as_json.dumps, node_rows(difference, show_values)), indent="  ")
    stream.write("}\n")


def _observations(difference: FleetDifference) -> dict[str, Any]:
    return {
        "partial": difference.is_partial,
        "new_senders": [sender.record() for sender in difference.new_senders],
        "passing_failures": [{"node": s.node.name, "reason": s.reason} for s in difference.pauses],
        "not_checked": [
            {"node": name, "reason": why} for name, why in difference.unchecked.items()
        ],
    }
